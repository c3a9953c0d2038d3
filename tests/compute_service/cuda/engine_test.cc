// The real engine on the emulated GPU.

#include "compute_service/backend/self_test/self_test.h"
#include "compute_service/engine/devices.h"
#include "tests/compute_service/cuda/hardware.h"
#include "tests/compute_service/engine/draft_models.h"
#include "tests/compute_service/engine/fallbacks.h"
#include "tests/compute_service/engine/golden.h"
#include "tests/compute_service/engine/layers.h"
#include "tests/compute_service/engine/reuse.h"

namespace lockstep::compute {
namespace {

using ::testing::HasSubstr;

class EmulatedEngineTest : public testing::TestWithParam<Variant> {};

TEST_P(EmulatedEngineTest, GivesTheCpusDigests) {
  const ScopedHardware hardware(GetParam().precision);
  const auto engine =
      GetParam().Start({.device = "cuda", .prefill_chunk_token_count = 50, .kv_token_count = 480});
  EXPECT_EQ(engine->plan().DeviceName(), "cuda (emulator)");
  emulator::TakeCounts();
  ExpectGoldenDigests(*engine, 1, GetParam().digests);
  EXPECT_GT(emulator::TakeCounts().graph_count, 20);
  EXPECT_EQ(engine->counters().head_row_totals[1] > 0, engine->plan().certified_head);
}

INSTANTIATE_TEST_SUITE_P(Tiny, EmulatedEngineTest, testing::ValuesIn(GoldenVariants()),
                         testing::PrintToStringParamName());

TEST(EmulatedEngine, LayersWithTheirOwnHeadsRopesAndWindowsGiveTheCpusDigests) {
  const TemporaryFolder folder;
  const Checkpoint checkpoint = MixedLayers(folder);
  EXPECT_EQ(DigestsOf(checkpoint,
                      {.device = "cuda", .prefill_chunk_token_count = 50, .kv_token_count = 480}),
            DigestsOf(checkpoint, {.device = "cpu"}));
}

TEST(EmulatedEngine, The16BitModesComeCloseToFp32OnBothDevices) {
  for (const auto& [precision, tolerance] : {std::pair("bf16", 0.2), {"fp16", 0.03}}) {
    for (const TinyModel& model : {TinyModel(), TinyModel::GptOss()}) {
      const auto logprob = [&](const EngineOptions& options) {
        const auto engine = StartEngine(options, model);
        const auto reply = Submit(
            *engine,
            {.prompt = PromptOf(40), .sampling = {.top_logprob_count = 0}, .max_token_count = 2});
        EXPECT_OK(reply->Wait());
        return reply->logprobs.at(0);
      };
      const float exact = logprob({.device = "cpu"});
      for (const char* device : {"cpu", "cuda"}) {
        const float rounded = logprob({.device = device, .precision = precision});
        EXPECT_NEAR(rounded, exact, tolerance) << device << " " << precision;
        EXPECT_NE(rounded, exact);
      }
    }
  }
}

TEST(EmulatedEngine, TheMarginGatePartsTokensThatTieIn16Bits) {
  ExpectTheGateToPartCloseTokens("cuda");
}

TEST(EmulatedEngine, DraftsChangeNoOutput) {
  ExpectDraftsToChangeNothing({.device = "cuda"}, TinyModel::GptOss());
  ExpectDraftsToChangeNothing({.device = "cuda"}, TinyModel::Qwen35());
}

TEST(EmulatedEngine, AGoodAndAUselessDraftModelKeepTheGoldenDigests) {
  const EngineOptions options = {
      .device = "cuda", .kv_token_count = 480, .fixed_draft_cost = kCheapDraftCost};
  const Variant dense = GoldenVariants()[0];
  EXPECT_GT(ExpectGoldenDigestsWithDraft(dense, dense.model(), options, 1).accepted_token_total,
            100);
  ExpectGoldenDigestsWithDraft(dense, TinyModel::Qwen35(), options, 2);
}

TEST(EmulatedEngine, APredictionHeadKeepsTheGoldenDigests) {
  ExpectARandomHeadToChangeNothing(
      {.device = "cuda", .kv_token_count = 480, .fixed_draft_cost = kCheapDraftCost}, 1);
  ExpectAGoodHeadToBeAccepted({.device = "cuda"});
}

TEST(EmulatedEngine, ThePrefixCacheChangesNoOutput) {
  ExpectThePrefixCacheToChangeNothing({.device = "cuda"}, TinyModel::GptOss(),
                                      std::array{127, 128, 129, 257});
}

TEST(EmulatedEngine, OverflowIsRedoneInFp32) { ExpectOverflowToBeRedone("cuda"); }

TEST(EmulatedEngine, MoreBatchSizesThanGraphsChangeNoDigest) {
  const auto digests = [](const char* device) {
    const auto engine = StartEngine({.device = device, .max_batch_count = 64}, TinyModel::GptOss());
    std::vector<std::shared_ptr<Reply>> replies;
    replies.reserve(64);
    for (int i = 0; i < 64; ++i) {
      replies.push_back(
          Submit(*engine,
                 {.prompt = {i}, .max_token_count = 3 + i, .masks = LettersOf({.min_count = 99})}));
    }
    std::string all;
    for (const auto& reply : replies) all += reply->Wait().value().digest;
    return all;
  };
  EXPECT_EQ(digests("cuda"), digests("cpu"));
}

TEST(EmulatedEngine, AGpuThatFailsItsSelfTestIsRefused) {
  emulator::TakeReachedBarriers();
  ASSERT_OK(RunSelfTest({.only_case = "RmsNorm"}));
  emulator::RemoveBarrier(*emulator::TakeReachedBarriers().begin());
  const TemporaryFolder folder;
  TinyModel().WriteTo(folder);
  EXPECT_THAT(
      ErrorOf(Engine::Create(folder.path(), Vocabulary::OfBytes(), {})),
      HasSubstr(
          "the emulator failed its self-test (--device cpu does without it): RmsNorm: value"));
  emulator::RemoveBarrier("");
}

absl::Status StartStatus(const EngineOptions& options) {
  const TemporaryFolder folder;
  TinyModel().WriteTo(folder);
  return Engine::Create(folder.path(), Vocabulary::OfBytes(), options).status();
}

TEST(EmulatedEngine, AGpuWhoseTensorCoresSumOtherwiseIsRefusedTheMode) {
  const ScopedHardware hardware({.summing_architecture = 80});
  EXPECT_THAT(ErrorOf(StartStatus({.precision = "bf16-hopper"})),
              HasSubstr("its tensor cores do not sum as this precision defines"));
  EXPECT_FALSE(IsForAnotherGpu("bf16-hopper"));
  EXPECT_TRUE(IsForAnotherGpu("bf16-ampere"));
}

TEST(EmulatedEngine, AGpuThatCannotLoadTheKernelsLeavesTheModelToTheCpu) {
  const ScopedHardware hardware({.kernel_architecture = 0});
  EXPECT_THAT(StartEngine()->plan().downgrades.at(Setting::kDevice), HasSubstr("loading a kernel"));
}

TEST(EmulatedEngine, BadTuningIsRefusedByName) {
  for (const auto& [settings, error] :
       {std::pair("graphs=2", "\"graphs=2\": it must be from 0 to 1"),
        {"overlap=0,speed=1", "\"speed=1\": there is no such"},
        {"kernel=rows-3", "no kernel is named \"rows-3\""}}) {
    const absl::Status status = StartStatus({.gpu_tuning = settings});
    EXPECT_TRUE(absl::IsInvalidArgument(status));
    EXPECT_THAT(ErrorOf(status), HasSubstr(error));
  }
}

TEST(EmulatedEngine, ALostGpuFailsItsRequestsForGoodAndTheNextEngineTakesTheCpu) {
  const auto engine = StartEngine({.max_batch_count = 1});
  EXPECT_OK(Submit(*engine, {.prompt = PromptOf(3), .max_token_count = 2})->Wait());
  const auto running =
      Submit(*engine, {.prompt = PromptOf(3), .masks = LettersOf({.min_count = 400})});
  const auto waiting = Submit(*engine, {.prompt = PromptOf(3)});
  emulator::SetGpuLost(true);
  for (const auto& reply : {running, waiting}) {
    EXPECT_TRUE(absl::IsUnavailable(reply->Wait().status()));
    EXPECT_THAT(ErrorOf(reply->Wait()), HasSubstr("the GPU has failed: cudaStreamSynchronize"));
  }
  EXPECT_THAT(StartEngine()->plan().downgrades.at(Setting::kDevice), HasSubstr("GPU is lost"));
  emulator::SetGpuLost(false);
  EXPECT_FALSE(engine->health().ok());
  EXPECT_EQ(engine->Submit({.prompt = PromptOf(3)}, nullptr).status(), engine->health());
}

}  // namespace
}  // namespace lockstep::compute
