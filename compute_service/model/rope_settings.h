// Reads the settings of the rotary embedding from a config.json.

#pragma once

#include "compute_service/checkpoint/config_reader.h"
#include "compute_service/numerics/rope.h"

namespace lockstep::compute {

// Past this, FP32 cannot tell positions apart.
inline constexpr int kMaxContextTokenCount = 1 << 24;

// `context_token_count` is the model's max_position_embeddings.
RopeSpec ReadRope(ConfigReader& config, int context_token_count);

}  // namespace lockstep::compute
