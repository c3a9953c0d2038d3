#include "compute_service/api/request_defaults.h"

#include <algorithm>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "common/gguf/gguf_file.h"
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

namespace {

// The converter copies these from generation_config.json.
absl::StatusOr<SamplingSpec> ReadGgufSampling(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  json::object fields;
  for (const auto& [key, field] : {std::pair{"temp", "temperature"},
                                   {"top_k", "top_k"},
                                   {"top_p", "top_p"},
                                   {"min_p", "min_p"}}) {
    json::value value = file.Value(fmt::format("general.sampling.{}", key));
    if (!value.is_null()) fields[field] = std::move(value);
  }
  if (fields.empty()) return SamplingSpec();
  return At(fmt::format("{}: general.sampling", path.string()), ReadSampling(fields));
}

}  // namespace

absl::StatusOr<SamplingSpec> ReadModelSampling(const std::filesystem::path& model) {
  if (IsGgufFile(model)) return ReadGgufSampling(model);
  const std::filesystem::path path = model / "generation_config.json";
  ASSIGN_OR_RETURN(const json::value config, ReadOptionalJsonObject(path));
  if (Member(config, "do_sample") != true) return SamplingSpec();
  return At(path.string(), ReadSampling(config.get_object()));
}

}  // namespace lockstep::compute
