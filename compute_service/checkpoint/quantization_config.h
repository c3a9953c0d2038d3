// What a config.json's `quantization_config` says that the tensors do not. Which matrices are
// quantized, and to how many bits, is read from the tensors themselves.

#pragma once

#include <vector>

#include "common/base/json.h"
#include "common/base/status.h"

namespace lockstep::compute {

struct QuantizationConfig {
  // AWQ and GPTQ give their tensors the same names. GPTQ's first version stores each zero point
  // less 1.
  enum class Packing { kOther, kAwq, kGptq, kGptqV2 };

  Packing packing = Packing::kOther;
  bool is_symmetric = false;  // For GPTQ alone.
  // What the schemes allow to share a scale: so many inputs, so many outputs, or whole rows. A
  // matrix's last group may be cut short, and then the shape of its scales does not give the size.
  std::vector<int> group_sizes;
  std::vector<int> block_heights;
  bool allows_whole_rows = false;
};

// `config` is the whole of config.json. A method or a setting that is not supported is an error.
absl::StatusOr<QuantizationConfig> ReadQuantizationConfig(const json::value& config);

}  // namespace lockstep::compute
