// What the CPU computes for the jobs that find a digest. `gpu-check --on-cpu` confirms them.

#pragma once

#include <array>
#include <string_view>

namespace lockstep::compute {

struct ExpectedDigests {
  std::string_view job;
  std::string_view real;
  std::string_view small;
};

inline constexpr auto kExpectedDigests = std::to_array<ExpectedDigests>({
    {"models/gpt-oss/fp32", "1bf16bd3206b2293", "3aca0c0c4d3e8052"},
    {"models/gpt-oss/int8", "cd330eca6032d8ea", "538e4601eb682d47"},
    {"models/gpt-oss/bf16-hopper", "53acfd3ab0df626c", "2a747487345aa9e3"},
    {"models/gpt-oss/bf16-ampere", "737253715311a704", "2a747487345aa9e3"},
    {"models/qwen/fp32", "e3319d7bf0e41626", "1f9f8d4ebe9efc94"},
    {"models/qwen/bf16-hopper", "cdebe37c83471d42", "e2c082835220b356"},
    {"models/qwen/bf16-ampere", "3bb29b9d24b41b87", "e2c082835220b356"},
    {"models/q4-k-m/fp32", "51460e4627993d2b", "aeae5f0bd05b61eb"},
    {"models/q4-k-m/int8", "5702bb048f083be9", "8a5f91c228af3982"},
    {"long/fp32", "7dbc9cf69c624dce", "225f872992997e2b"},
    {"long/bf16-hopper", "6f524292747b7ce4", "6e04a2a0a17da3e8"},
    {"long/bf16-ampere", "c20f3f4a92cbd329", "819ddfc3ebe0b0ed"},
});

}  // namespace lockstep::compute
