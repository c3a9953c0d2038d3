#include "compute_service/model/gguf_settings.h"

#include <algorithm>
#include <array>

#include "compute_service/model/decoder_settings.h"

namespace lockstep::compute {
namespace {

struct SettingName {
  std::string_view gguf;  // After the architecture and a dot.
  std::string_view config;
  bool is_required = false;
};

constexpr auto kDecoderSettingNames = std::to_array<SettingName>({
    {"block_count", "num_hidden_layers", true},
    {"embedding_length", "hidden_size", true},
    {"context_length", "max_position_embeddings", true},
    {"attention.head_count", "num_attention_heads", true},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps", true},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.sliding_window", "sliding_window"},
    {"expert_feed_forward_length", "intermediate_size"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"feed_forward_length", "intermediate_size"},
    {"expert_count", "num_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"rope.freq_base", "rope_theta"},
});

// yarn_attn_factor is left out, as in llama.cpp: the converter also writes it for a setting that
// transformers ignores.
constexpr auto kRopeSettingNames = std::to_array<SettingName>({
    {"rope.scaling.type", "rope_type"},
    {"rope.scale_linear", "factor"},
    {"rope.scaling.factor", "factor"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
    {"rope.scaling.yarn_beta_fast", "beta_fast"},
    {"rope.scaling.yarn_beta_slow", "beta_slow"},
    {"rope.scaling.yarn_truncate", "truncate"},
});

// Each would change the results in a way that is not implemented.
constexpr std::array kRefusedGgufKeys = {"rope.scaling.yarn_log_multiplier", "attention.scale",
                                         "attention.temperature_scale", "attn_logit_softcapping",
                                         "final_logit_softcapping"};

bool DiffersByLayer(const json::value& value) {
  return std::ranges::adjacent_find(ItemsOf(value), std::not_equal_to()) != ItemsOf(value).end();
}

}  // namespace

std::string GgufSettings::Key(std::string_view name) const {
  return fmt::format("{}.{}", family_.gguf.architecture, name);
}

json::value GgufSettings::operator[](std::string_view name) {
  read_.insert(name);
  return Peek(name);
}

json::value GgufSettings::OfLayer(std::string_view name, int index) {
  const json::value value = (*this)[name];
  return index < std::ssize(ItemsOf(value)) ? ItemsOf(value)[index] : value;
}

void GgufSettings::CopyRotaryShare(json::object& config) {
  const auto size_of = [&](std::string_view name) {
    return static_cast<double>(IntegerOf((*this)[name]).value_or(0));
  };
  double head_size = size_of("attention.key_length");
  if (head_size <= 0)
    head_size = size_of("embedding_length") / std::max(1.0, size_of("attention.head_count"));
  // The half keeps the product with the head size from falling just short of a whole number.
  const double size = size_of("rope.dimension_count");
  config["partial_rotary_factor"] =
      size == 0 || size == head_size ? 1 : (size + 0.5) / std::max(1.0, head_size);
}

int64_t GgufSettings::RowCountOf(std::string_view tensor) const {
  const auto found = tensors_.by_name.find(tensor);
  return found == tensors_.by_name.end() ? 0 : found->second.shape[0];
}

json::array GgufSettings::TakeNumbers(const std::string& tensor) {
  const auto found = tensors_.by_name.find(tensor);
  if (found == tensors_.by_name.end()) return {};
  const StoredTensor& stored = found->second;
  if (!FormatOf(stored.type).is_float || stored.shape.size() != 1 || stored.shape[0] > kMaxHeadSize)
    return {};
  const std::vector<float> numbers = DecodeWeights(stored.type, stored.bytes);
  tensors_.by_name.erase(found);
  json::array list;
  for (const float number : numbers) list.emplace_back(number);
  return list;
}

// The layers that predict further tokens come last, and the count of blocks includes them.
void GgufSettings::SetAsideDraftingLayers() {
  const auto count_of = [&](std::string_view name) {
    return static_cast<int>(
        std::clamp<int64_t>(IntegerOf(Peek(name)).value_or(0), 0, kMaxLayerCount));
  };
  layer_count_ = std::max(0, count_of("block_count") - count_of("nextn_predict_layers"));
  for (int index = layer_count_; index < count_of("block_count"); ++index)
    tensors_.SetAsideForDrafting(fmt::format("blk.{}.", index));
}

absl::StatusOr<json::object> GgufSettings::MakeConfig() {
  const auto copy = [&](std::span<const SettingName> names, json::object& to) -> absl::Status {
    for (const SettingName& name : names) {
      const json::value value = Peek(name.gguf);
      if (value.is_null() && name.is_required)
        return InvalidArgument("{} is missing", Key(name.gguf));
      if (value.is_null() || DiffersByLayer(value)) continue;
      to[name.config] = ItemsOf(value).empty() ? value : ItemsOf(value)[0];
    }
    return absl::OkStatus();
  };
  json::object config = ParseJson(family_.gguf.settings).value().as_object();
  RETURN_IF_ERROR(copy(kDecoderSettingNames, config));
  if (!Peek("nextn_predict_layers").is_null()) config["num_hidden_layers"] = layer_count_;
  json::value& rope = config["rope_scaling"];
  if (rope.is_null()) rope.emplace_object();
  RETURN_IF_ERROR(copy(kRopeSettingNames, rope.get_object()));
  // As in llama.cpp, a factor of 0 is none, and a factor without a type means linear scaling.
  if (Member(rope, "factor") == 0.0) rope.get_object().erase("factor");
  if (Member(rope, "rope_type").is_null() && !Member(rope, "factor").is_null()) {
    rope.get_object()["rope_type"] = "linear";
  }
  if (const json::value& type = Member(rope, "rope_type"); type.is_null() || type == "none") {
    config.erase("rope_scaling");
  }

  if (!HasTensor("token_embd.weight"))
    return InvalidArgument("tensor \"token_embd.weight\" is missing");
  config["model_type"] = family_.model_type;
  config["vocab_size"] = RowCountOf("token_embd.weight");
  config["tie_word_embeddings"] = !HasTensor("output.weight");
  if (family_.gguf.complete_config != nullptr) family_.gguf.complete_config(*this, config);
  for (const SettingName& name : kDecoderSettingNames) {
    if (read_.contains(name.gguf) || !DiffersByLayer(Peek(name.gguf))) continue;
    return InvalidArgument("{} differs by layer, which is not supported", Key(name.gguf));
  }
  return config;
}

absl::Status GgufSettings::CheckUnreadSettings(const ModelSpec& spec) const {
  const auto unread = [&](std::string_view name) {
    return read_.contains(name) ? json::value() : Peek(name);
  };
  for (const char* name : kRefusedGgufKeys) {
    if (!unread(name).is_null()) return InvalidArgument("{} is not supported", Key(name));
  }
  for (const auto& [name, usual] : {std::pair<const char*, json::value>("attention.causal", true),
                                    {"rope.scaling.attn_factor", 1.0}}) {
    if (const json::value value = unread(name); !value.is_null() && value != usual) {
      return InvalidArgument("{} is supported only if it is {}", Key(name), WriteJson(usual));
    }
  }
  const int head_size = spec.MaxOverLayers(&LayerSpec::head_size);
  for (const char* name : {"attention.value_length", "rope.dimension_count"}) {
    if (const json::value value = unread(name);
        !value.is_null() && value != head_size && head_size > 0) {
      return InvalidArgument("{} must equal the size of a key head, {}", Key(name), head_size);
    }
  }
  if (spec.routing.expert_count == 0 && IntegerOf(Peek("expert_count")) > 0) {
    return InvalidArgument("{} is set, but this architecture is supported only without experts",
                           Key("expert_count"));
  }
  return absl::OkStatus();
}

absl::Status GgufSettings::TakeRopeDivisors(ModelSpec& spec) {
  const auto node = tensors_.by_name.extract("rope_freqs.weight");
  if (node.empty()) return absl::OkStatus();
  const StoredTensor& tensor = node.mapped();
  const int64_t pair_count = spec.MaxOverLayers(&LayerSpec::rotary_size) / 2;
  const auto is_scaled = [](const LayerSpec& layer) {
    return layer.rope.scaling != RopeSpec::Scaling::kNone;
  };
  if (std::ranges::any_of(spec.layers, is_scaled)) {
    return InvalidArgument("{}: it cannot be combined with {}", tensor.place, Key("rope.scaling"));
  }
  std::vector<float> divisors;
  if (tensor.shape == std::vector{pair_count} && FormatOf(tensor.type).is_float) {
    divisors = DecodeWeights(tensor.type, tensor.bytes);
  }
  if (divisors.empty() || !std::ranges::all_of(divisors, [](float each) { return each > 0; })) {
    return InvalidArgument("{}: it must hold {} positive floats", tensor.place, pair_count);
  }
  for (LayerSpec& layer : spec.layers) {
    layer.rope.scaling = RopeSpec::Scaling::kDivisors;
    layer.rope.divisors = divisors;
  }
  return absl::OkStatus();
}

absl::StatusOr<ModelSpec> GgufSettings::ReadSpec() {
  const std::string path = tensors_.listing.string();
  SetAsideDraftingLayers();
  ASSIGN_OR_RETURN(json::object config, At(path, MakeConfig()));
  ASSIGN_OR_RETURN(ModelSpec spec,
                   At(path + ": the metadata, under the names that a config.json has",
                      ParseModelSpec(std::move(config))));
  for (int index = 0; index < spec.layer_count(); ++index) {
    LayerSpec& layer = spec.layers[index];
    const auto has_bias = [&](std::string_view name) {
      return HasTensor(fmt::format("blk.{}.{}.bias", index, name));
    };
    layer.mlp_bias = has_bias("ffn_down");
    if (layer.recurrence) continue;
    layer.qkv_bias = has_bias("attn_q") || has_bias("attn_qkv");
    layer.attention_output_bias = has_bias("attn_output");
  }
  RETURN_IF_ERROR(At(path, CheckUnreadSettings(spec)));
  RETURN_IF_ERROR(TakeRopeDivisors(spec));
  return spec;
}

}  // namespace lockstep::compute
