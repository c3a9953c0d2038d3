#include "compute_service/checkpoint/quantization_config.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "compute_service/checkpoint/config_reader.h"

namespace lockstep::compute {
namespace {

using Packing = QuantizationConfig::Packing;

// Adds what one scheme states. Without a size, or with -1, a scale is for a row or for the tensor.
void AddScheme(const json::value& scheme, QuantizationConfig& config) {
  const auto add = [](const json::value& value, std::vector<int>& sizes) {
    const int64_t size = IntegerOf(value).value_or(0);
    const bool is_stated = size > 0 && size <= 1 << 20;
    if (is_stated) sizes.push_back(static_cast<int>(size));
    return is_stated;
  };
  for (const char* key : {"weight_block_size", "block_structure"}) {
    const std::span<const json::value> block = ItemsOf(Member(scheme, key));
    if (block.size() == 2 && add(block[0], config.block_heights) &&
        add(block[1], config.group_sizes))
      return;
  }
  config.allows_whole_rows |= !add(Member(scheme, "group_size"), config.group_sizes);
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
  const std::vector<std::string> formats = {"pack-quantized",
                                            "int-quantized",
                                            "float-quantized",
                                            "naive-quantized",
                                            "nvfp4-pack-quantized",
                                            "mixed-precision",
                                            "dense"};
  ReadLayout(reader, "format", formats);
  config.allows_whole_rows = MembersOf(reader["config_groups"]).empty();
  for (const json::key_value_pair& group : MembersOf(reader["config_groups"])) {
    ConfigReader scheme = reader.Within("config_groups").Within(group.key());
    ReadLayout(scheme, "format", formats);
    AddScheme(scheme["weights"], config);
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
  absl::Status status;
  ConfigReader reader(settings, status);
  std::string_view method = StringOf(reader["quant_method"]);
  // ModelOpt may keep its settings in another file. They state no size: its blocks have 128 by 128.
  if (settings.is_null() || method == "modelopt" ||
      (method.empty() && !reader["quant_algo"].is_null())) {
    return QuantizationConfig{
        .group_sizes = {128}, .block_heights = {128}, .allows_whole_rows = true};
  }
  if (method != "compressed-tensors") AddScheme(settings, read);
  if (method == "awq") {
    ReadLayout(reader, "version", {"gemm"});
    read.packing = Packing::kAwq;
  } else if (method == "gptq") {
    const bool is_v2 = ReadLayout(reader, "checkpoint_format", {"gptq", "gptq_v2"}) == "gptq_v2";
    read.packing = is_v2 ? Packing::kGptqV2 : Packing::kGptq;
    read.is_symmetric = reader.Flag("sym", true);
    // GPTQModel's settings for single layers.
    for (const json::key_value_pair& layers : MembersOf(reader["dynamic"])) {
      if (!Member(layers.value(), "group_size").is_null()) AddScheme(layers.value(), read);
    }
  } else if (method == "compressed-tensors") {
    ReadCompressedTensors(reader, read);
  } else if (method != "fp8" && method != "fbgemm_fp8" && method != "mxfp4") {
    return InvalidArgument(
        "quantization_config ({}) is not supported; use the model's original safetensors, a GGUF "
        "file, or a checkpoint whose quant_method is awq, gptq, compressed-tensors, fp8, modelopt "
        "or mxfp4",
        method.empty() ? WriteJson(settings) : std::string(method));
  }
  // The default of AWQ and GPTQ.
  if (read.packing != Packing::kOther && reader["group_size"].is_null())
    read.group_sizes.push_back(128);
  RETURN_IF_ERROR(At("quantization_config", status));
  return read;
}

}  // namespace lockstep::compute
