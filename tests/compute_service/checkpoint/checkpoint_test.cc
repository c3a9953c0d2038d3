#include "compute_service/model/family.h"
#include "tests/support/random.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"

namespace lockstep::compute {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CheckpointTest : public testing::Test {
 protected:
  std::string Open() const { return ErrorOf(OpenCheckpoint(folder_.path())); }

  std::string OpenWithFile(std::string_view bytes) const {
    model_.WriteTo(folder_);
    folder_.Write("model.safetensors", bytes);
    return Open();
  }

  absl::StatusOr<ModelSpec> ParseWith(std::string_view changes) const {
    json::object config = model_.config;
    const json::value parsed = *ParseJson(changes);
    for (const auto& change : parsed.as_object()) config[change.key()] = change.value();
    return ParseModelSpec(config);
  }

  TinyModel model_;
  TemporaryFolder folder_;
};

TEST_F(CheckpointTest, BadSettingsAreRefusedByName) {
  for (const auto& [changes, error] : std::vector<std::pair<std::string, std::string>>{
           {R"({"model_type": "gpt2"})",
            "\"gpt2\") is not supported; use a model that is one of Llama"},
           {R"({"architectures": ["Qwen3Model"]})", "the architecture \"Qwen3Model\""},
           {R"({"quantization_config": {"quant_method": "bitsandbytes"}})",
            "quantization_config (bitsandbytes) is not supported; use"},
           {R"({"quantization_config": {"quant_method": "awq", "version": "GEMV"}})",
            "quantization_config: \"version\" is \"GEMV\", but must be gemm"},
           {R"({"quantization_config": {"quant_method": "gptq", "checkpoint_format": "marlin"}})",
            "must be gptq or gptq_v2"},
           {R"({"quantization_config": {"quant_method": "compressed-tensors",
                                        "transform_config": {"config_groups": {"R4": {}}}}})",
            "rotates the activations"},
           {R"({"quantization_config": {"quant_method": "compressed-tensors",
                                        "sparsity_config": {"format": "sparse-24-bitmask"}}})",
            "must be dense"},
           {R"({"num_attention_heads": 0})",
            "\"num_attention_heads\" is 0, but must be a whole number"},
           {R"({"num_key_value_heads": 4})",
            "\"num_key_value_heads\" is 4, but must be a divisor of 6"},
           {R"({"hidden_size": null})", "\"hidden_size\" is missing"},
           {R"({"vocab_size": "many"})", "\"vocab_size\" is \"many\""},
           {R"({"num_hidden_layers": 99999999999})", "from 1 to 1024"},
           {R"({"head_dim": 7})", "an even number"},
           {R"({"hidden_act": "gelu"})", "\"hidden_act\" is \"gelu\", but must be silu"},
           {R"({"rms_norm_eps": -1})", "a positive number"},
           {R"({"rope_theta": 1})", "more than 1"},
           {R"({"rope_scaling": {"type": "dynamic"}})", "\"type\" is \"dynamic\""},
           {R"({"rope_scaling": {"rope_type": "llama3", "factor": 8}})",
            "\"low_freq_factor\" is missing"},
           {R"({"rope_scaling": "yarn"})", "\"rope_scaling\" is \"yarn\""},
           {R"({"partial_rotary_factor": 0.5})", "\"partial_rotary_factor\" is 0.5"},
           {R"({"layer_types": ["full_attention", "mamba"]})", "\"layer_types\""}}) {
    EXPECT_THAT(ErrorOf(ParseWith(changes)), HasSubstr(error));
  }
}

std::vector<int> WindowsOf(const ModelSpec& spec) {
  std::vector<int> windows(spec.layers.size());
  std::ranges::transform(spec.layers, windows.begin(), &LayerSpec::window_token_count);
  return windows;
}

TEST_F(CheckpointTest, WindowsFollowEachArchitecturesRule) {
  EXPECT_THAT(WindowsOf(*ParseWith("{}")), ElementsAre(0, 128));
  EXPECT_THAT(WindowsOf(*ParseWith(R"({"use_sliding_window": false})")), ElementsAre(0, 0));
  EXPECT_THAT(WindowsOf(*ParseWith(R"({"layer_types": ["sliding_attention", "full_attention"]})")),
              ElementsAre(128, 0));
  EXPECT_THAT(WindowsOf(*ParseWith(R"({"model_type": "mistral"})")), ElementsAre(128, 128));
  EXPECT_THAT(WindowsOf(*ParseWith(R"({"model_type": "mistral", "sliding_window": null})")),
              ElementsAre(0, 0));
}

TEST_F(CheckpointTest, TensorsThatDisagreeWithTheConfigurationAreNamed) {
  const std::string name = "model.layers.1.mlp.up_proj.weight";
  const auto open_spoiled = [&](auto spoil) {
    auto tensors = model_.tensors;
    spoil(tensors);
    return OpenWithFile(SafetensorsBytes(tensors));
  };
  const auto says = [&](std::string_view what) {
    return AllOf(HasSubstr("model.safetensors: tensor \"" + name), HasSubstr(what));
  };
  EXPECT_THAT(open_spoiled([&](auto& all) { all.erase(name); }), says("is missing"));
  EXPECT_THAT(open_spoiled([&](auto& all) { all[name].shape = {44, 270}; }),
              says("is [44, 270], but config.json calls for [270, 44]"));
  EXPECT_THAT(open_spoiled([&](auto& all) { all[name].shape = {270, 45}; }), says("data_offsets"));
  EXPECT_THAT(open_spoiled([&](auto& all) { all[name].shape = {0, 44}; }),
              says("empty or invalid"));
  EXPECT_THAT(open_spoiled([&](auto& all) { all[name].shape = {1LL << 40, 1LL << 40}; }),
              says("empty or invalid"));
  EXPECT_THAT(open_spoiled([&](auto& all) { all[name].type = "F8_E5M2"; }),
              says("\"F8_E5M2\" is not supported"));
  EXPECT_THAT(open_spoiled([&](auto& all) { all[name].type = "F16"; }), "(no error)");
  EXPECT_THAT(open_spoiled([&](auto& all) { all[name + "_scale"] = all[name]; }),
              says("no such tensor"));
  EXPECT_EQ(open_spoiled([&](auto& all) { all["model.rotary_emb.inv_freq"] = all[name]; }),
            "(no error)");
}

TEST_F(CheckpointTest, GptOssHasItsOwnDefaultsAndLimits) {
  model_ = TinyModel::GptOss();
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, ParseWith(R"({"hidden_act": "gelu"})"));
  EXPECT_THAT(WindowsOf(spec), ElementsAre(40, 0));
  EXPECT_EQ(spec.layers[0].rope.theta, 150000);
  EXPECT_EQ(spec.norm_epsilon, 1e-5f);
  EXPECT_THAT(ErrorOf(ParseWith(R"({"num_experts_per_tok": 6})")),
              HasSubstr("\"num_experts_per_tok\" is 6, but must be a whole number from 1 to 5"));
  EXPECT_THAT(ErrorOf(ParseWith(R"({"num_local_experts": 0})")),
              HasSubstr("\"num_local_experts\" is 0"));
}

TEST_F(CheckpointTest, Mxfp4TensorsThatDoNotGoTogetherAreNamed) {
  model_ = TinyModel::GptOss();
  const std::string name = "model.layers.0.mlp.experts.down_proj";
  const auto open_spoiled = [&](auto spoil) {
    auto tensors = model_.tensors;
    spoil(tensors);
    return OpenWithFile(SafetensorsBytes(tensors));
  };
  EXPECT_THAT(open_spoiled([&](auto& all) { all.erase(name + "_scales"); }),
              HasSubstr(name + "_scales\" is missing"));
  EXPECT_THAT(open_spoiled([&](auto& all) { all[name + "_blocks"].shape = {5, 64, 16}; }),
              HasSubstr("calls for [5, 64, 1, 16]"));
  EXPECT_THAT(open_spoiled([&](auto& all) {
                all[name + "_scales"] = all[name + "_bias"];
                all[name + "_scales"].shape = {5, 64, 1};
              }),
              HasSubstr("_scales\": its type is BF16, but must be U8"));
  EXPECT_THAT(open_spoiled([&](auto& all) {
                all[name + "_bias"] = all[name + "_scales"];
                all[name + "_bias"].shape = {5, 64};
              }),
              HasSubstr("_bias\": its type is U8"));
}

TEST_F(CheckpointTest, DamagedFilesAreNamed) {
  const std::string bytes = SafetensorsBytes(model_.tensors);
  EXPECT_THAT(
      OpenWithFile(bytes.substr(0, bytes.size() - 5)),
      HasSubstr("model.safetensors: tensor \"model.norm.weight\": it ends 5 bytes past the end"));
  EXPECT_THAT(OpenWithFile(bytes.substr(0, 100)), HasSubstr("truncated within its header"));
  EXPECT_THAT(OpenWithFile(""), HasSubstr("truncated within its header"));
  EXPECT_THAT(OpenWithFile("<!DOCTYPE html>"), HasSubstr("not a safetensors file"));
  EXPECT_THAT(OpenWithFile("GGUF\3"), HasSubstr("GGUF file; use"));
  EXPECT_THAT(OpenWithFile("version https://git-lfs.github.com/spec/v1"),
              HasSubstr("git lfs pull"));
  std::filesystem::rename(folder_.path() / "model.safetensors", folder_.path() / "model.bin");
  EXPECT_THAT(Open(), HasSubstr("PyTorch weights are not supported; use"));
}

TEST_F(CheckpointTest, AChangedDigitInTheHeaderNeverPassesUnnoticed) {
  const std::string bytes = SafetensorsBytes(model_.tensors);
  Random random(3);
  for (int changed_count = 0; changed_count < 200;) {
    const int at = random.Between(8, static_cast<int>(bytes.find("}}")));
    std::string changed = bytes;
    changed[at] = static_cast<char>(random.Between('0', '9'));
    if (changed == bytes) continue;
    ++changed_count;
    EXPECT_THAT(OpenWithFile(changed), HasSubstr("model.safetensors")) << "byte " << at;
  }
}

TEST_F(CheckpointTest, AShardMustHoldWhatTheIndexSays) {
  folder_.Write("config.json", WriteJson(model_.config));
  json::object map;
  for (const auto& [name, tensor] : model_.tensors) map[name] = name < "model.layers.1" ? "a" : "b";
  folder_.Write("model.safetensors.index.json", WriteJson({{"weight_map", map}}));
  const auto middle = model_.tensors.lower_bound("model.layers.1");
  folder_.Write("a", SafetensorsBytes({model_.tensors.begin(), middle}));
  EXPECT_THAT(Open(), AllOf(HasSubstr("tensor \"model.layers.1."), HasSubstr("/b: No such file")));
  folder_.Write("b", SafetensorsBytes({std::next(middle), model_.tensors.end()}));
  EXPECT_THAT(Open(), HasSubstr("input_layernorm.weight\": b lacks it"));
  folder_.Write("b", SafetensorsBytes({std::prev(middle), model_.tensors.end()}));
  EXPECT_THAT(Open(), HasSubstr("it stands twice, also at"));
  folder_.Write("b", SafetensorsBytes({middle, model_.tensors.end()}));
  EXPECT_OK(OpenCheckpoint(folder_.path()));
}

}  // namespace
}  // namespace lockstep::compute
