#include <thread>

#include "tests/compute_service/engine/harness.h"

namespace lockstep::compute {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Le;
using ::testing::MatchesRegex;

Request RequestUnder(Letters::Spec spec, int max_token_count = 60) {
  return {.prompt = PromptOf(5),
          .max_token_count = max_token_count,
          .masks = LettersOf(std::move(spec))};
}

TEST(Engine, AConstrainedOutputEndsWithTheEndToken) {
  const std::unique_ptr<Engine> engine = StartEngine();
  const auto reply = Submit(*engine, RequestUnder({.min_count = 9, .max_count = 9}, 10));
  ASSERT_OK(reply->Wait());
  EXPECT_EQ(reply->Wait()->finish_reason, FinishReason::kStop);
  EXPECT_EQ(reply->Wait()->generated_token_count, 10);
  EXPECT_THAT(reply->text, MatchesRegex("[a-z]{9}"));
  EXPECT_EQ(reply->tokens.back(), kEndToken);
}

TEST(Engine, WithoutABudgetTheContextIsTheBudget) {
  const std::unique_ptr<Engine> engine = StartEngine({.context_token_count = 40});
  const auto reply =
      Submit(*engine, {.prompt = PromptOf(30), .masks = LettersOf({.min_count = 99})});
  ASSERT_OK(reply->Wait());
  EXPECT_EQ(reply->Wait()->finish_reason, FinishReason::kLength);
  EXPECT_EQ(reply->Wait()->max_token_count, 10);
  EXPECT_EQ(reply->tokens.size(), 10);
}

TEST(Engine, AStopStringActsOnlyWhereTheTextIsASentence) {
  const std::unique_ptr<Engine> engine = StartEngine();
  Request request = RequestUnder({.min_count = 20});
  for (char letter = 'a'; letter <= 'z'; ++letter) request.stop_strings.emplace_back(1, letter);
  const auto reply = Submit(*engine, std::move(request));
  ASSERT_OK(reply->Wait());
  EXPECT_EQ(reply->Wait()->finish_reason, FinishReason::kStop);
  EXPECT_THAT(reply->text, MatchesRegex("[a-z]{20}"));
  EXPECT_EQ(reply->tokens.size(), 21);
  EXPECT_NE(reply->tokens.back(), kEndToken);
}

TEST(Engine, ALostGrammarServiceIsAnErrorAndItsLastTokenIsNotStreamed) {
  const std::unique_ptr<Engine> engine = StartEngine();
  const auto reply = Submit(*engine, RequestUnder({.min_count = 50, .failing_count = 4}));
  EXPECT_TRUE(absl::IsUnavailable(reply->Wait().status()));
  EXPECT_EQ(reply->tokens.size(), 3);
  EXPECT_THAT(ErrorOf(Submit(*engine, RequestUnder({.min_count = 5, .max_count = 2}))->Wait()),
              HasSubstr("allows none of the model's tokens"));
}

TEST(Engine, ALateMaskHoldsUpNobodyAndItsRequestCanBeCancelled) {
  const std::unique_ptr<Engine> engine = StartEngine();
  const auto held_back = std::make_shared<std::atomic<bool>>(true);
  const auto cancelled = Submit(*engine, RequestUnder({.held_back = held_back}));
  const auto late = Submit(*engine, RequestUnder({.held_back = held_back}));
  const auto prompt = Submit(*engine, RequestUnder({}));
  ASSERT_OK(prompt->Wait());
  engine->Cancel(cancelled->id);
  EXPECT_TRUE(absl::IsCancelled(cancelled->Wait().status()));
  *held_back = false;
  ASSERT_OK(late->Wait());
  EXPECT_EQ(late->Wait()->digest, prompt->Wait()->digest);
  EXPECT_EQ(engine->counters().used_kv_block_count, 0);
}

TEST(Engine, RequestsWhoseMasksAreOverdueGiveUpTheirPlacesAndPages) {
  for (const EngineOptions& options :
       {EngineOptions{.max_batch_count = 1}, EngineOptions{.kv_token_count = 64}}) {
    const std::unique_ptr<Engine> engine = StartEngine(options);
    const auto held_back = std::make_shared<std::atomic<bool>>(true);
    const auto first = Submit(*engine, RequestUnder({.held_back = held_back}, 20));
    const auto second = Submit(*engine, RequestUnder({.held_back = held_back}, 20));
    ASSERT_OK(Submit(*engine, {.prompt = PromptOf(40), .max_token_count = 2})->Wait());
    EXPECT_GT(engine->counters().preemption_total, 0);
    *held_back = false;
    const auto prompt = Submit(*engine, RequestUnder({}, 20));
    for (const auto& reply : {prompt, first, second}) {
      ASSERT_OK(reply->Wait());
      EXPECT_EQ(reply->Wait()->digest, prompt->Wait()->digest);
    }
    EXPECT_EQ(engine->counters().used_kv_block_count, 0);
  }
}

TEST(Engine, StoppingEndsEveryRequest) {
  std::unique_ptr<Engine> engine = StartEngine({.max_batch_count = 1});
  const auto held_back = std::make_shared<std::atomic<bool>>(true);
  const auto running = Submit(*engine, RequestUnder({.held_back = held_back}));
  const auto waiting = Submit(*engine, RequestUnder({.held_back = held_back}));
  engine = nullptr;
  EXPECT_TRUE(absl::IsUnavailable(running->Wait().status()));
  EXPECT_TRUE(absl::IsUnavailable(waiting->Wait().status()));
}

TEST(Engine, ARequestWaitsForAFullCacheAndIsCountedOnce) {
  const std::unique_ptr<Engine> engine = StartEngine({.kv_token_count = 64});
  const auto held_back = std::make_shared<std::atomic<bool>>(true);
  const auto holder = Submit(*engine, RequestUnder({.held_back = held_back}, 20));
  const auto waiter = Submit(*engine, {.prompt = PromptOf(40), .max_token_count = 2});
  while (engine->counters().kv_cache_full_total == 0) std::this_thread::yield();
  EXPECT_EQ(engine->counters().waiting_count, 1);
  *held_back = false;
  ASSERT_OK(waiter->Wait());
  EXPECT_EQ(engine->counters().kv_cache_full_total, 1);
}

TEST(Engine, AWindowLayerHoldsOnlyThePagesThatItCanSee) {
  // Reads the counters on the engine's thread, between passes.
  struct Watcher final : Listener {
    void OnToken(GeneratedToken) override { seen.push_back(engine->counters()); }
    void OnFinish(absl::StatusOr<Summary>) override { done.set_value(); }
    Engine* engine = nullptr;
    std::vector<EngineCounters> seen;
    std::promise<void> done;
  };
  const auto engine = StartEngine({.prefill_chunk_token_count = 16}, TinyModel::GptOss());
  const auto watcher = std::make_shared<Watcher>();
  watcher->engine = engine.get();
  ASSERT_OK(
      engine->Submit({.prompt = PromptOf(200), .masks = LettersOf({.min_count = 300})}, watcher));
  watcher->done.get_future().wait();
  ASSERT_GT(watcher->seen.size(), 300);
  EXPECT_EQ(watcher->seen.back().used_kv_block_count, 16);
  for (const EngineCounters& counters : watcher->seen) {
    EXPECT_THAT(counters.used_window_block_count, testing::AnyOf(2, 3));
  }
}

TEST(Engine, ANanScaleIsRefusedWithItsTensorAndBlock) {
  TinyModel model = TinyModel::GptOss();
  model.tensors["model.layers.1.mlp.experts.gate_up_proj_scales"].bytes[(3 * 64 + 9) * 2 + 1] =
      '\xFF';
  const TemporaryFolder folder;
  model.WriteTo(folder);
  EXPECT_THAT(ErrorOf(Engine::Create(folder.path(), Vocabulary::OfBytes(), {})),
              HasSubstr("tensor \"model.layers.1.mlp.experts.gate_up_proj_scales\": the scale of "
                        "block 1 of row 9 of expert 3 is 255, which is NaN"));
}

TEST(Engine, PaddingRowsAreNeverSampled) {
  const std::unique_ptr<Engine> engine = StartEngine();
  for (uint64_t seed = 0; seed < 10; ++seed) {
    const auto reply =
        Submit(*engine, {.prompt = {1}, .sampling = {.temperature = 100, .seed = seed}});
    ASSERT_OK(reply->Wait());
    EXPECT_THAT(reply->tokens, Each(Le(kEndToken)));
  }
}

TEST(Engine, TokensWithoutARowLeaveTheVocabulary) {
  const TemporaryFolder folder;
  TinyModel().WriteTo(folder);
  const std::vector<Vocabulary::Token> tokens(300, {.bytes = "a"});
  ASSERT_OK_AND_ASSIGN(const auto engine,
                       Engine::Create(folder.path(), *Vocabulary::Create(tokens), {}));
  EXPECT_EQ(engine->vocabulary()->token_count(), TinyModel::kTokenCount);
}

TEST(Engine, NanLogitsFailThatRequestAlone) {
  TinyModel model;
  model.tensors["model.embed_tokens.weight"].bytes.replace(0, 2, "\xC0\x7F");  // In token 0's row.
  const std::unique_ptr<Engine> engine = StartEngine({}, model);
  const auto spoiled = Submit(*engine, {.prompt = std::vector<TokenId>(40, 0)});
  const auto beside = Submit(*engine, RequestUnder({}));
  EXPECT_THAT(ErrorOf(spoiled->Wait()), HasSubstr("NaN or infinite"));
  ASSERT_OK(beside->Wait());
  // This one is given the pages that were left full of NaN.
  EXPECT_EQ(Submit(*engine, RequestUnder({}))->Wait().value().digest, beside->Wait()->digest);
}

TEST(Engine, BadRequestsAreRefusedWithTheirValues) {
  const std::unique_ptr<Engine> engine = StartEngine();
  const auto error = [&](Request request) {
    return ErrorOf(engine->Submit(std::move(request), std::make_shared<Reply>()));
  };
  EXPECT_EQ(error({}), "the prompt is empty");
  EXPECT_THAT(error({.prompt = PromptOf(600)}),
              HasSubstr("has 600 tokens, but the context holds 512"));
  EXPECT_THAT(error({.prompt = PromptOf(500), .max_token_count = 99, .min_token_count = 13}),
              HasSubstr("from 0 to the budget, 12"));
  EXPECT_THAT(error({.prompt = {1}, .max_token_count = 0}), HasSubstr("max_tokens is 0"));
  EXPECT_THAT(error({.prompt = {1, 263}}), HasSubstr("position 1 is 263"));
  EXPECT_THAT(error({.prompt = {1}, .sampling = {.temperature = std::nanf("")}}),
              HasSubstr("temperature is nan"));
  EXPECT_THAT(error({.prompt = {1}, .sampling = {.top_k = -2}}), HasSubstr("top_k is -2"));
  EXPECT_THAT(error({.prompt = {1}, .sampling = {.min_p = 2}}), HasSubstr("min_p is 2"));
  EXPECT_THAT(error({.prompt = {1}, .sampling = {.top_logprob_count = 65}}),
              HasSubstr("logprobs is 65"));
  EXPECT_THAT(error({.prompt = {1}, .stop_strings = {"a", ""}}),
              HasSubstr("stop string 2 has 0 bytes"));
}

}  // namespace
}  // namespace lockstep::compute
