// The values that a server uses for fields that a request leaves out. The fingerprint covers none
// of them, so a receipt records them and a replay takes them from the receipt.

#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/json.h"
#include "compute_service/numerics/sampling.h"

namespace lockstep::compute {

struct RequestDefaults {
  std::string date;  // YYYY-MM-DD.
  bool forces_end = false;
  // Applies to unconstrained text and thinking. The seed is fixed, so that a repeated request gives
  // the same output.
  SamplingSpec sampling;
  bool strips_leading_space = false;  // Applies to the reply to a chat.
};

// Reads `temperature`, which is 1 if it is absent, `top_k`, `top_p` and `min_p`.
absl::StatusOr<SamplingSpec> ReadSampling(const json::object& fields);

// Reads the sampling settings of generation_config.json in a model's folder, if it sets
// `do_sample`, or those that a GGUF file has. Otherwise decoding is greedy.
absl::StatusOr<SamplingSpec> ReadModelSampling(const std::filesystem::path& model);

}  // namespace lockstep::compute
