#include "compute_service/engine/plan.h"

#include <fmt/ranges.h>

#include <set>

#include "compute_service/model/activations.h"
#include "compute_service/model/family.h"
#include "tests/compute_service/engine/harness.h"

namespace lockstep::compute {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;

constexpr int64_t kMebibyte = 1 << 20;

// A token's KV takes 1 MiB in FP32.
ModelSpec SpecWithWindows(int count) {
  ModelSpec spec = {.context_token_count = 1024};
  spec.layers.assign(64, {.kv_head_count = 16, .head_size = 128});
  for (int index = 0; index < count; ++index) spec.layers[index].window_token_count = 63;
  return spec;
}

// All but the cache takes 1000 MiB.
absl::StatusOr<Plan> Resolve(const EngineOptions& options, int64_t available_mebibytes,
                             const ModelSpec& spec = SpecWithWindows(0)) {
  const int64_t activations =
      Activations::RowSizeBytes(spec, Precision::kFp32) *
      (options.prefill_chunk_token_count.value_or(512) + options.max_batch_count.value_or(32));
  return ResolvePlan(options, {.spec = spec, .weight_size_bytes = 872 * kMebibyte - activations},
                     {.isas = {"avx2", "scalar"},
                      .cpu_count = 3,
                      .available_memory_bytes = available_mebibytes * kMebibyte});
}

TEST(Plan, TakesHalfOfTheSpareMemoryOrWhatTheBatchCanUse) {
  ASSERT_OK_AND_ASSIGN(const Plan plan, Resolve({}, 9000));
  EXPECT_EQ(plan.isa, "avx2");
  EXPECT_EQ(plan.thread_count, 3);
  EXPECT_EQ(plan.context_token_count, 1024);
  EXPECT_EQ(plan.kv_token_count(), 4000);
  EXPECT_THAT(plan.downgrades, IsEmpty());
  EXPECT_EQ(Resolve({.max_batch_count = 2}, 9000)->kv_token_count(), 2048);
  EXPECT_EQ(Resolve({}, 2100)->kv_token_count(), 1024);
}

TEST(Plan, ADraftModelsWeightsAndCacheComeOutOfTheSameMemory) {
  const ModelSpec spec = SpecWithWindows(0);
  const ModelNeeds draft = {.spec = spec, .weight_size_bytes = 2000 * kMebibyte};
  const auto token_count = [&](const ModelNeeds* own) {
    const ModelNeeds needs = {
        .spec = spec,
        .draft_kind = own == nullptr ? DraftModelKind::kNone : DraftModelKind::kSeparate,
        .draft = own};
    return ResolvePlan({}, needs, {{"avx2"}, 2, 10'000 * kMebibyte})->kv_token_count();
  };
  EXPECT_NEAR(token_count(&draft), (token_count(nullptr) - 1000) / 2.0, 64);
}

TEST(Plan, OnACpuTheCertifiedHeadIsKeptOnlyIfItSavesEnoughBytes) {
  const auto plan_for = [](int hidden_size, int64_t size_bytes, const EngineOptions& options) {
    ModelSpec spec = SpecWithWindows(0);
    spec.token_count = 49'152;
    spec.hidden_size = hidden_size;
    return ResolvePlan(
               options,
               {.spec = spec, .head_type = NumberType::kBf16, .token_read_bytes = size_bytes},
               {{"avx2"}, 2, 9000 * kMebibyte})
        .value();
  };
  // The sizes of SmolLM2 135M and 1.7B.
  EXPECT_TRUE(plan_for(576, 269'000'000, {}).certified_head);
  const Plan large = plan_for(2048, 3'423'000'000, {});
  EXPECT_FALSE(large.certified_head);
  EXPECT_TRUE(large.sparse_head);
  EXPECT_FALSE(plan_for(2048, 3'423'000'000, {.no_certified_head = true}).sparse_head);
}

TEST(Plan, TheCacheIsSizedForTheTypeThatItEndsUpWith) {
  EXPECT_EQ(Resolve({.kv_type = "bf16"}, 9000)->kv_token_count(), 8000);
  EXPECT_EQ(Resolve({.kv_type = "int8"}, 9000)->kv_token_count(), 15488);  // 132 bytes for 512.
  EXPECT_EQ(Resolve({.kv_type = "int8", .attention = "plain"}, 9000)->kv_token_count(), 4000);
  EXPECT_THAT(
      ErrorOf(Resolve({.kv_type = "int8", .attention = "plain", .kv_token_count = 9000}, 9000)),
      HasSubstr("are available"));
}

TEST(Plan, WindowLayersTakeOnlyWhatTheBatchCanSee) {
  // Half of the layers hold 2 * 4 + 1 pages, which take 144 MiB, and the others 1024 tokens.
  const EngineOptions options = {.max_batch_count = 2, .prefill_chunk_token_count = 32};
  ASSERT_OK_AND_ASSIGN(const Plan plan, Resolve(options, 1656, SpecWithWindows(32)));
  EXPECT_EQ(plan.kv.groups.at(1).page_count, 9);
  EXPECT_EQ(plan.context_token_count, 1024);
  EXPECT_EQ(Resolve(options, 1655, SpecWithWindows(32))->context_token_count, 992);
}

TEST(Plan, TheContextShrinksToFitAndSaysSo) {
  ASSERT_OK_AND_ASSIGN(const Plan plan, Resolve({}, 1100));
  EXPECT_EQ(plan.context_token_count, 96);
  EXPECT_THAT(plan.downgrades,
              ElementsAre(Pair(Setting::kContext,
                               HasSubstr("from 1024 to 96 tokens to fit the 1153433600 bytes"))));
  EXPECT_THAT(Resolve({.kv_token_count = 100}, 9000)->downgrades,
              ElementsAre(Pair(Setting::kContext, HasSubstr("to 128 tokens to fit --kv-tokens"))));
}

TEST(Plan, WhatWasAskedForIsKeptOrRefused) {
  EXPECT_THAT(ErrorOf(Resolve({}, 500)),
              HasSubstr("need 1082130432 bytes of memory, but 524288000 are available"));
  EXPECT_THAT(ErrorOf(Resolve({.context_token_count = 512}, 1100)),
              HasSubstr("a KV cache of 512 tokens need"));
  EXPECT_THAT(ErrorOf(Resolve({.kv_token_count = 1 << 30}, 9000)), HasSubstr("are available"));
  EXPECT_THAT(ErrorOf(Resolve({.context_token_count = 2000}, 9000)),
              HasSubstr("the model's context has 1024"));
  EXPECT_THAT(ErrorOf(Resolve({.kv_token_count = 64, .context_token_count = 99}, 9000)),
              HasSubstr("holds only 64"));
  EXPECT_THAT(ErrorOf(Resolve({.kv_type = "fp8"}, 9000)), HasSubstr("use fp32 or bf16 or int8"));
  EXPECT_THAT(ErrorOf(Resolve({.attention = "flash"}, 9000)), HasSubstr("use fused or plain"));
  EXPECT_THAT(ErrorOf(Resolve({.isa = "avx512"}, 9000)), HasSubstr("use auto or avx2 or scalar"));
  EXPECT_THAT(ErrorOf(Resolve({.thread_count = 0}, 9000)), HasSubstr("--threads is 0"));
}

const GpuFacts kGpu = {"Card", 90, 1, 9000 * kMebibyte, 10'000 * kMebibyte};

TEST(Plan, TheDeviceFollowsTheFlagsAndTheMachine) {
  const ModelSpec spec = SpecWithWindows(0);
  const auto outcome = [&](const EngineOptions& options, const absl::StatusOr<GpuFacts>& gpu) {
    const auto plan = ResolvePlan(options, {spec}, {{"avx2"}, 2, 9000 * kMebibyte, gpu});
    if (!plan.ok()) return ErrorOf(plan);
    return plan->DeviceName() +
           (plan->downgrades.empty() ? "" : ": " + plan->downgrades.begin()->second);
  };
  const absl::Status none = NotFound("no driver");
  const absl::Status old = absl::FailedPreconditionError("too old");
  EXPECT_EQ(outcome({}, kGpu), "cuda (Card)");
  EXPECT_EQ(outcome({}, none), "cpu (avx2)");
  EXPECT_EQ(outcome({}, old),
            "cpu (avx2): the model runs on the CPU, since the GPU cannot be used: too old");
  EXPECT_EQ(outcome({"cpu"}, kGpu), "cpu (avx2)");
  EXPECT_EQ(outcome({.isa = "avx2"}, kGpu), "cpu (avx2)");
  EXPECT_EQ(outcome({"cuda"}, kGpu), "cuda (Card)");
  EXPECT_EQ(outcome({"cuda"}, none), "--device \"cuda\" is not available here: no driver");
  EXPECT_THAT(outcome({.device = "cuda", .isa = "avx2"}, kGpu), HasSubstr("--isa is for the CPU"));
  EXPECT_THAT(outcome({.thread_count = 2}, kGpu),
              HasSubstr("cuda (Card): --threads has no effect"));
  EXPECT_THAT(outcome({.gpu_memory_fraction = 0.5}, none), HasSubstr("fraction has no effect"));
  EXPECT_THAT(outcome({.gpu_memory_fraction = 0.05}, kGpu),
              HasSubstr("of GPU memory, but 524288000"));
}

TEST(Plan, AGpuTakesLargerPassesUnlessTheyCostContext) {
  ModelSpec spec = SpecWithWindows(0);
  spec.context_token_count = 4096;
  spec.hidden_size = 8192;
  const auto sizes = [&](const EngineOptions& options) {
    const Plan plan = ResolvePlan(options, {spec}, {{"avx2"}, 2, 9000 * kMebibyte, kGpu}).value();
    return std::array{plan.max_batch_count, plan.prefill_chunk_token_count,
                      plan.context_token_count};
  };
  EXPECT_THAT(sizes({"cpu"}), ElementsAre(32, 512, 4096));
  EXPECT_THAT(sizes({}), ElementsAre(256, 2048, 4096));
  EXPECT_THAT(sizes({.max_batch_count = 3}), ElementsAre(3, 2048, 4096));
  EXPECT_THAT(sizes({.gpu_memory_fraction = 0.522}), ElementsAre(32, 512, 4096));
}

TEST(Plan, ATensorCoreModeHasItsOwnCacheAndNeedsItsOwnFamilyOfGpu) {
  ModelSpec spec = SpecWithWindows(0);
  const auto resolve = [&](const EngineOptions& options) {
    return ResolvePlan(options, {spec}, {{"avx2"}, 2, 9000 * kMebibyte, kGpu});
  };
  ASSERT_OK_AND_ASSIGN(const Plan plan, resolve({.precision = "bf16-hopper"}));
  EXPECT_EQ(plan.kv.type, KvType::kBf16);
  EXPECT_FALSE(plan.has_head_bounds());
  EXPECT_THAT(plan.downgrades, IsEmpty());
  EXPECT_THAT(resolve({"cpu", "bf16-ampere", "fp32", "plain"})->downgrades,
              ElementsAre(Pair(Setting::kAttention, HasSubstr("from plain to fused")),
                          Pair(Setting::kKvType, HasSubstr("from fp32 to bf16"))));
  EXPECT_THAT(ErrorOf(resolve({.precision = "bf16-ampere"})),
              HasSubstr("the Card cannot compute bf16-ampere; use --precision bf16-hopper"));
  spec.layers.back().head_size = 514;
  EXPECT_THAT(ErrorOf(resolve({.precision = "bf16-hopper"})), HasSubstr("at most 512 elements"));
}

TEST(Plan, TheCacheTakesWhatTheModelLeavesOfAGpusFraction) {
  const ModelSpec spec = SpecWithWindows(0);
  const auto token_count = [&](double fraction) {
    const MachineFacts machine = {{"avx2"}, 2, kMebibyte, kGpu};
    return ResolvePlan({.gpu_memory_fraction = fraction}, {spec}, machine)->kv_token_count();
  };
  EXPECT_NEAR(token_count(0.5), 5000 - 1024, 64);
  EXPECT_NEAR(token_count(1), 9000 - 1024, 64);  // No more than is free.
}

// Each row covers the combinations of its words; "*" is any. The first row that fits counts. An
// outcome is the precision, kernel and KV type that run, and then the settings that were lowered;
// "=" is the precision that was asked for. It is the same on every device.
struct Row {
  std::string_view precision, attention, kv_type, weights, heads, outcome;
};

// clang-format off
constexpr auto kOutcomes = std::to_array<Row>({

    {"int8", "fused", "fp32", "mxfp4",  "usual", "int8 fused fp32 []"},
    {"int8", "fused", "bf16", "mxfp4",  "usual", "int8 fused bf16 []"},
    {"int8", "fused", "int8", "mxfp4",  "usual", "int8 fused int8 []"},
    {"int8", "fused", "fp32", "mxfp4",  "wide",  "int8 plain fp32 [attention]"},
    {"int8", "fused", "*",    "mxfp4",  "wide",  "int8 plain fp32 [attention kv_type]"},
    {"int8", "plain", "fp32", "mxfp4",  "*",     "int8 plain fp32 []"},
    {"int8", "plain", "*",    "mxfp4",  "*",     "int8 plain fp32 [kv_type]"},

    {"int8", "fused", "fp32", "floats", "usual", "fp32 fused fp32 [precision]"},
    {"int8", "fused", "bf16", "floats", "usual", "fp32 fused bf16 [precision]"},
    {"int8", "fused", "int8", "floats", "usual", "fp32 fused int8 [precision]"},
    {"int8", "fused", "fp32", "floats", "wide",  "fp32 plain fp32 [precision attention]"},
    {"int8", "fused", "*",    "floats", "wide",  "fp32 plain fp32 [precision attention kv_type]"},
    {"int8", "plain", "fp32", "floats", "*",     "fp32 plain fp32 [precision]"},
    {"int8", "plain", "*",    "floats", "*",     "fp32 plain fp32 [precision kv_type]"},
    {"*",    "fused", "fp32", "*",      "usual", "= fused fp32 []"},
    {"*",    "fused", "bf16", "*",      "usual", "= fused bf16 []"},
    {"*",    "fused", "int8", "*",      "usual", "= fused int8 []"},
    {"*",    "fused", "fp32", "*",      "wide",  "= plain fp32 [attention]"},
    {"*",    "fused", "*",    "*",      "wide",  "= plain fp32 [attention kv_type]"},
    {"*",    "plain", "fp32", "*",      "*",     "= plain fp32 []"},
    {"*",    "plain", "*",    "*",      "*",     "= plain fp32 [kv_type]"},
});
// clang-format on

std::string ExpectedOutcome(const EngineOptions& options, std::string_view weights,
                            std::string_view heads) {
  const auto fits = [](std::string_view word, std::string_view value) {
    return word == "*" || word == value;
  };
  for (const Row& row : kOutcomes) {
    if (fits(row.precision, options.precision) && fits(row.attention, options.attention) &&
        fits(row.kv_type, options.kv_type) && fits(row.weights, weights) &&
        fits(row.heads, heads)) {
      return row.outcome[0] == '=' ? options.precision + std::string(row.outcome.substr(1))
                                   : std::string(row.outcome);
    }
  }
  return "a row of the table";
}

std::string Outcome(const absl::StatusOr<Plan>& plan) {
  if (!plan.ok()) return ErrorOf(plan);
  std::vector<std::string_view> lowered;
  lowered.reserve(plan->downgrades.size());
  for (const auto& [setting, reason] : plan->downgrades) lowered.push_back(NameOf(setting));
  return fmt::format("{} {} {} [{}]", NameOf(plan->precision), NameOf(plan->attention),
                     NameOf(plan->kv.type), fmt::join(lowered, " "));
}

std::vector<EngineOptions> EveryCombination() {
  std::vector<EngineOptions> all;
  for (const char* device : {"auto", "cpu", "cuda"}) {
    for (const char* precision : {"fp32", "int8", "bf16", "fp16"}) {
      for (const char* kv_type : {"fp32", "bf16", "int8"}) {
        for (const char* attention : {"fused", "plain"}) {
          all.push_back({device, precision, kv_type, attention});
        }
      }
    }
  }
  return all;
}

TEST(Plan, EveryCombinationOfOptionsAndArchitectureHasItsOutcome) {
  json::object config = TinyModel::GptOss().config;
  config["moe_intermediate_size"] = 32;
  const MachineFacts machine = {{"avx2"}, 2, 9000 * kMebibyte, kGpu};
  for (const char* type : {"llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "gpt_oss"}) {
    for (const auto& [heads, size] : {std::pair("usual", 512), {"wide", 514}}) {
      config["model_type"] = type;
      config["head_dim"] = size;
      ASSERT_OK_AND_ASSIGN(const ModelSpec spec, ParseModelSpec(config));
      for (const std::string_view weights : {"floats", "mxfp4"}) {
        for (const EngineOptions& o : EveryCombination()) {
          EXPECT_THAT(Outcome(ResolvePlan(o, {spec, kMebibyte, weights == "mxfp4"}, machine)),
                      ExpectedOutcome(o, weights, heads))
              << fmt::format("{} {} {}, {} {} {} {}", type, heads, weights, o.device, o.precision,
                             o.attention, o.kv_type);
        }
      }
    }
  }
}

TEST(Plan, EveryCombinationThatLoadsRunsAndItsDigestFollowsWhatRuns) {
  for (const TinyModel& model : {TinyModel(), TinyModel::GptOss()}) {
    std::map<std::pair<Precision, KvType>, std::string> digests;
    std::set<std::string> distinct;
    for (const EngineOptions& options : EveryCombination()) {
      if (options.device != "cpu") continue;
      const std::unique_ptr<Engine> engine = StartEngine(options, model);
      const std::string digest =
          Submit(*engine, {.prompt = PromptOf(150), .max_token_count = 3})->Wait().value().digest;
      const Plan& plan = engine->plan();
      EXPECT_EQ(digests.try_emplace({plan.precision, plan.kv.type}, digest).first->second, digest);
      // Logits in 16 bits are too coarse to tell the KV types apart.
      if (!Has16Bits(plan.precision) || plan.kv.type == KvType::kFp32) distinct.insert(digest);
    }
    EXPECT_EQ(distinct.size(), model.config.contains("quantization_config") ? 8 : 5);
  }
}

}  // namespace
}  // namespace lockstep::compute
