#include "compute_service/checkpoint/quantization_config.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "compute_service/checkpoint/config_reader.h"

namespace lockstep::compute {
namespace {

using Packing = QuantizationConfig::Packing;

// Adds the sizes that one scheme states. A size of -1 stands for a whole row.
void AddGroupSizes(const json::value& scheme, std::vector<int>& sizes) {
  const auto add = [&](const json::value& value) {
    const int64_t size = IntegerOf(value).value_or(0);
    if (size > 0 && size <= 1 << 20) sizes.push_back(static_cast<int>(size));
  };
  add(Member(scheme, "group_size"));
  for (const char* key : {"weight_block_size", "block_structure"}) {
    std::ranges::for_each(ItemsOf(Member(scheme, key)), add);
  }
}

// Newer writers name the layout `format`, and older ones `older_key`.
std::string ReadLayout(ConfigReader& reader, std::string_view older_key,
                       const std::vector<std::string>& supported) {
  const std::string_view key = reader[older_key].is_null() ? "format" : older_key;
  if (reader[key].is_null()) return supported[0];
  std::string layout = absl::AsciiStrToLower(std::string(StringOf(reader[key])));
  if (std::ranges::count(supported, layout) == 0) {
    reader.Refuse(key, fmt::format("{}", fmt::join(supported, " or ")));
  }
  return layout;
}

void ReadCompressedTensors(ConfigReader& reader, QuantizationConfig& config) {
  for (const json::key_value_pair& group : MembersOf(reader["config_groups"])) {
    AddGroupSizes(Member(group.value(), "weights"), config.group_sizes);
  }
  if (!MembersOf(Member(reader["transform_config"], "config_groups")).empty()) {
    reader.Fail(
        InvalidArgument("\"transform_config\" rotates the activations, which is not supported"));
  }
  if (const json::value& sparsity = Member(reader["sparsity_config"], "format");
      !sparsity.is_null() && sparsity != "dense") {
    reader.Within("sparsity_config").Refuse("format", "dense");
  }
}

}  // namespace

absl::StatusOr<QuantizationConfig> ReadQuantizationConfig(const json::value& config) {
  const json::value& settings = Member(config, "quantization_config");
  QuantizationConfig read;
  if (settings.is_null()) return read;
  absl::Status status;
  ConfigReader reader(settings, status);
  AddGroupSizes(settings, read.group_sizes);
  std::string_view method = StringOf(reader["quant_method"]);
  if (method.empty() && !reader["quant_algo"].is_null()) method = "modelopt";
  if (method == "awq") {
    ReadLayout(reader, "version", {"gemm"});
    read.packing = Packing::kAwq;
  } else if (method == "gptq") {
    const bool is_v2 = ReadLayout(reader, "checkpoint_format", {"gptq", "gptq_v2"}) == "gptq_v2";
    read.packing = is_v2 ? Packing::kGptqV2 : Packing::kGptq;
    read.is_symmetric = reader.Flag("sym", true);
  } else if (method == "compressed-tensors") {
    ReadCompressedTensors(reader, read);
  } else if (method != "fp8" && method != "fbgemm_fp8" && method != "modelopt" &&
             method != "mxfp4") {
    return InvalidArgument(
        "quantization_config ({}) is not supported; use the model's original safetensors, a GGUF "
        "file, or a checkpoint whose quant_method is awq, gptq, compressed-tensors, fp8, modelopt "
        "or mxfp4",
        method.empty() ? WriteJson(settings) : std::string(method));
  }
  RETURN_IF_ERROR(At("quantization_config", status));
  return read;
}

}  // namespace lockstep::compute
