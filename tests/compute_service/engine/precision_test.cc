// The margin gate, overflow, the certified head, and replays.

#include "tests/compute_service/engine/fallbacks.h"
#include "tests/compute_service/engine/golden.h"

namespace lockstep::compute {
namespace {

using ::testing::HasSubstr;

TEST(MarginGate, PartsTokensThatTieIn16Bits) { ExpectTheGateToPartCloseTokens("cpu"); }

TEST(MarginGate, RedoingTheNearTokensEqualsRedoingTheWholeHead) {
  const auto engine = StartEngine({.precision = "bf16", .margin = 1});
  for (const float temperature : {0.f, 0.8f}) {
    const auto run = [&](std::optional<int> top_logprob_count) {
      const auto reply =
          Submit(*engine,
                 {.prompt = PromptOf(9),
                  .sampling = {.temperature = temperature, .top_logprob_count = top_logprob_count},
                  .max_token_count = 200});
      EXPECT_GT(reply->Wait().value().fallbacks.margin_count, 5);
      return reply->Wait()->digest;
    };
    EXPECT_EQ(run({}), run(0));
  }
}

TEST(MarginGate, IsReportedAsIdleInAnExactMode) {
  EXPECT_THAT(StartEngine({.margin = 1})->plan().downgrades.at(Setting::kMargin),
              HasSubstr("--margin has no effect"));
}

TEST(Overflow, IsRedoneInFp32AndLeavesTheCacheSound) { ExpectOverflowToBeRedone("cpu"); }

TEST(Overflow, ThatFp32CannotMendFailsThatRequestAlone) {
  TinyModel model;
  model.tensors["model.embed_tokens.weight"].bytes.replace(0, 2, "\xC0\x7F");  // NaN, in token 0.
  const auto engine = StartEngine({.precision = "fp16", .prefill_chunk_token_count = 8}, model);
  const auto healthy = [&] {
    return Submit(*engine, {.prompt = {1, 2}, .max_token_count = 40, .masks = LettersOf({})});
  };
  const auto spoiled = Submit(*engine, {.prompt = std::vector<TokenId>(40, 0)});
  const auto beside = healthy();
  EXPECT_THAT(ErrorOf(spoiled->Wait()), HasSubstr("NaN or infinite, also in FP32"));
  EXPECT_EQ(healthy()->Wait().value().digest, beside->Wait().value().digest);
  EXPECT_EQ(engine->counters().overflow_fallback_total, 1);
  EXPECT_EQ(engine->counters().used_kv_block_count, 0);
}

TEST(CertifiedHead, ServesUnlessItIsOffOrTheWholeDistributionIsNeeded) {
  const auto ways = [](const EngineOptions& options, const SamplingSpec& sampling) {
    const auto engine = StartEngine(options);
    EXPECT_OK(Submit(*engine, {.prompt = {1},
                               .sampling = sampling,
                               .max_token_count = 5,
                               .masks = LettersOf({.min_count = 4}),
                               .may_force_end = true})
                  ->Wait());
    const std::array<int64_t, 3> totals = engine->counters().head_row_totals;
    return std::vector<bool>{totals[0] > 0, totals[1] > 0, totals[2] > 0};
  };
  // The forced end token is a sparse mask.
  EXPECT_EQ(ways({}, {}), (std::vector{false, true, true}));
  EXPECT_EQ(ways({}, {.temperature = 1, .min_p = 0.1f}), (std::vector{false, true, true}));
  EXPECT_EQ(ways({}, {.temperature = 1, .top_p = 0.9f}), (std::vector{true, false, true}));
  EXPECT_EQ(ways({}, {.top_logprob_count = 1}), (std::vector{true, false, true}));
  EXPECT_EQ(ways({.no_certified_head = true}, {}), (std::vector{true, false, false}));
}

TEST(ExpectedTokens, RunInOnePassAndNeverChangeTheOutput) {
  const auto engine = StartEngine({}, TinyModel::GptOss());
  Random random(5);
  for (size_t index = 0; index < kGptOssDigests.size(); ++index) {
    const auto first = Submit(*engine, GoldenRequest(index, 0));
    ASSERT_OK(first->Wait());
    const auto replay = [&](std::vector<TokenId> expected, int late_poll_count) {
      Request request = GoldenRequest(index, late_poll_count);
      request.expected_tokens = std::move(expected);
      const int64_t step_count = engine->counters().step_total;
      EXPECT_EQ(Submit(*engine, std::move(request))->Wait().value().digest, kGptOssDigests[index]);
      return engine->counters().step_total - step_count;
    };
    EXPECT_EQ(replay(first->tokens, 0), 1);
    for (int trial = 0; trial < 8; ++trial) {
      std::vector<TokenId> wrong = first->tokens;
      wrong.resize(random.Between(1, 600), 'a');
      wrong[random.Between(0, std::min<int>(wrong.size(), 48) - 1)] =
          std::array{-1, 97, 999}[trial % 3];
      replay(wrong, trial % 4);
    }
  }
}

TEST(ExpectedTokens, WithAForcedEndingRunInOnePassToo) {
  const auto engine = StartEngine();
  const auto run = [&](const std::vector<TokenId>& expected) {
    auto reply = Submit(*engine, {.prompt = PromptOf(4),
                                  .max_token_count = 12,
                                  .masks = LettersOf({.min_count = 11}),
                                  .may_force_end = true,
                                  .expected_tokens = expected});
    EXPECT_EQ(reply->Wait().value().finish_reason, FinishReason::kForcedEnd);
    return reply;
  };
  const auto first = run({});
  const int64_t step_count = engine->counters().step_total;
  EXPECT_EQ(run(first->tokens)->Wait()->digest, first->Wait()->digest);
  EXPECT_EQ(engine->counters().step_total, step_count + 1);
}

}  // namespace
}  // namespace lockstep::compute
