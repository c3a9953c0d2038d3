#include "compute_service/api/request_defaults.h"

#include <algorithm>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "compute_service/engine/request.h"

namespace lockstep::compute {

absl::StatusOr<SamplingSpec> ReadSampling(const json::object& fields) {
  SamplingSpec sampling = {.temperature = 1};
  RETURN_IF_ERROR(ReadInto(fields, "temperature", sampling.temperature));
  RETURN_IF_ERROR(ReadInto(fields, "top_k", sampling.top_k));
  RETURN_IF_ERROR(ReadInto(fields, "top_p", sampling.top_p));
  RETURN_IF_ERROR(ReadInto(fields, "min_p", sampling.min_p));
  sampling.top_k = std::max(0, sampling.top_k);  // Files for vLLM turn it off with -1.
  RETURN_IF_ERROR(CheckSampling(sampling));
  return sampling;
}

absl::StatusOr<SamplingSpec> ReadModelSampling(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "generation_config.json";
  ASSIGN_OR_RETURN(const json::value config, ReadOptionalJsonObject(path));
  if (Member(config, "do_sample") != true) return SamplingSpec();
  return At(path.string(), ReadSampling(config.get_object()));
}

}  // namespace lockstep::compute
