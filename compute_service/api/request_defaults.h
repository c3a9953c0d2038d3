// What a server fills in where a request is silent. No fingerprint covers any of it, so a receipt
// records it, and a replay takes it from there.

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
  // For free text and thinking. Its seed is fixed, so that a request repeats.
  SamplingSpec sampling;
  bool strips_leading_space = false;  // Of a chat's reply.
};

// Reads `temperature`, which is 1 if it is absent, `top_k`, `top_p` and `min_p`.
absl::StatusOr<SamplingSpec> ReadSampling(const json::object& fields);

// That of generation_config.json in a model's folder, if it has `do_sample`. Otherwise the best
// token is taken.
absl::StatusOr<SamplingSpec> ReadModelSampling(const std::filesystem::path& folder);

}  // namespace lockstep::compute
