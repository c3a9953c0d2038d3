// A draft model or a prediction head changes the speed alone, and is asked only while that pays.

#include "tests/compute_service/engine/draft_models.h"
#include "tests/compute_service/engine/reuse.h"

namespace lockstep::compute {
namespace {

class DraftModelTest : public testing::TestWithParam<Variant> {};

TEST_P(DraftModelTest, AGoodOneAndAUselessOneKeepTheGoldenDigests) {
  const EngineOptions cheap = {.device = "cpu", .fixed_draft_cost = kCheapDraftCost};
  const EngineCounters good =
      ExpectGoldenDigestsWithDraft(GetParam(), GetParam().model(), cheap, 0);
  EXPECT_GT(good.accepted_token_total, 100);
  const EngineCounters useless =
      ExpectGoldenDigestsWithDraft(GetParam(), UselessDraftFor(GetParam()), cheap, 0);
  EXPECT_GT(useless.draft_model_token_total, 10);
}

TEST_P(DraftModelTest, UnderAnyMixOfSettingsAndOrderOfArrival) {
  for (uint32_t seed = 0; seed < 4; ++seed) {
    Random random(seed + GetParam().digests[0].back());
    ExpectGoldenDigestsWithDraft(
        GetParam(), GetParam().model(),
        {.device = "cpu",
         .thread_count = random.Between(1, 3),
         .max_batch_count = random.Between(1, 7),
         .prefill_chunk_token_count = random.Between(1, 200),
         .kv_token_count = random.Between(320, 700),
         .no_prefix_cache = random.Between(0, 3) == 0,
         .fixed_draft_cost = seed == 0 ? std::nullopt : std::optional(kCheapDraftCost)},
        seed);
  }
}

INSTANTIATE_TEST_SUITE_P(Tiny, DraftModelTest, testing::ValuesIn(GoldenVariants()),
                         testing::PrintToStringParamName());

// The model is its own draft model here, so any guess that is wrong had other inputs.
TEST(DraftModel, GuessesUnderTheRequestsOwnMaskAndNoise) {
  for (const TinyModel& model : {TinyModel(), TinyModel::Qwen35(), TinyModel::Gemma4()}) {
    const auto engine =
        StartWithDraftModel({.device = "cpu", .fixed_draft_cost = kCheapDraftCost}, model, model);
    std::vector<std::shared_ptr<Reply>> replies;
    for (uint64_t seed = 0; seed < 4; ++seed) {
      Request request = {.prompt = PromptOf(30 + static_cast<int>(seed) * 50),
                         .sampling = {.temperature = 3, .seed = seed},
                         .max_token_count = 100};
      request.masks = std::make_shared<Form>(std::string(99, '?'));
      replies.push_back(Submit(*engine, std::move(request)));
    }
    for (const auto& reply : replies) ASSERT_OK(reply->Wait());
    const EngineCounters counters = engine->counters();
    EXPECT_GT(counters.accepted_token_total, 300);
    EXPECT_GT(counters.accepted_token_total, counters.draft_token_total * 9 / 10);
  }
}

TEST(DraftModel, AUselessOneIsSoonLeftAlone) {
  const auto engine =
      StartWithDraftModel({.device = "cpu", .fixed_draft_cost = 0.1}, {}, TinyModel::Gemma4());
  for (uint64_t seed = 0; seed < 3; ++seed) {
    ASSERT_OK(Submit(*engine, {.prompt = PromptOf(50),
                               .sampling = {.temperature = 0.3f, .seed = seed},
                               .max_token_count = 300,
                               .min_token_count = 300})
                  ->Wait());
  }
  EXPECT_LT(engine->counters().draft_model_token_total, 60);
}

TEST(DraftModel, MayHaveFewerRowsAndAShorterContext) {
  TinyModel draft;
  draft.config["vocab_size"] = 200;
  draft.config["max_position_embeddings"] = 140;
  draft.config.erase("rope_scaling");
  for (const char* name : {"model.embed_tokens.weight", "lm_head.weight"}) {
    draft.tensors[name].shape[0] = 200;
    draft.tensors[name].bytes.resize(size_t{200} * 44 * 2);
  }
  const EngineCounters counters = ExpectGoldenDigestsWithDraft(
      GoldenVariants()[0], draft, {.device = "cpu", .fixed_draft_cost = kCheapDraftCost}, 1);
  EXPECT_GT(counters.draft_model_token_total, 10);
}

TEST(DraftModel, ChangesNothingUnderRulesThatChangeWithEachToken) {
  const auto plain = StartEngine({.device = "cpu", .no_drafts = true});
  const auto engine =
      StartWithDraftModel({.device = "cpu", .fixed_draft_cost = kCheapDraftCost}, {}, {});
  for (int index = 0; index < 6; ++index) {
    for (int rule = 0; rule < 8; ++rule) {
      const auto digest_of = [&](Engine& own) {
        Request request = DraftedRequest(index);
        request.logit_biases.emplace(kEndToken, 6.f);
        request.logit_biases.emplace('~', 6.f);
        if ((rule & 1) != 0) request.min_token_count = 21;
        if ((rule & 2) != 0) request.stop_tokens = {'~'};
        request.ignores_end_tokens = (rule & 4) != 0;
        return Submit(own, std::move(request))->Wait().value().digest;
      };
      EXPECT_EQ(digest_of(*engine), digest_of(*plain)) << index << " " << rule;
    }
  }
}

TEST(PredictionHead, ARandomOneKeepsTheGoldenDigestsAndTheHash) {
  for (uint32_t seed = 0; seed < 8; ++seed) {
    Random random(seed);
    ExpectARandomHeadToChangeNothing(
        {.device = "cpu",
         .precision = seed == 1 ? "bf16-hopper" : "auto",
         .max_batch_count = random.Between(1, 7),
         .prefill_chunk_token_count = random.Between(2, 200),
         .kv_token_count = random.Between(320, 700),
         .fixed_draft_cost = seed == 0 ? std::nullopt : std::optional(kCheapDraftCost)},
        seed);
  }
  EXPECT_EQ(StartEngine({}, TinyModel::Qwen35().WithPredictionHead())->facts().weights_hash,
            StartEngine({}, TinyModel::Qwen35())->facts().weights_hash);
}

TEST(PredictionHead, AGoodOneIsAccepted) { ExpectAGoodHeadToBeAccepted({.device = "cpu"}); }

TEST(PredictionHead, IsLeftOutIfItIsBrokenOrDraftsAreOff) {
  TinyModel model = TinyModel::Qwen35().WithPredictionHead();
  EXPECT_EQ(StartEngine({}, model)->plan().draft_model, DraftModelKind::kPredictionHead);
  EXPECT_EQ(StartEngine({.no_drafts = true}, model)->plan().draft_model, DraftModelKind::kNone);
  // The first fault shows when the tensors are listed, and the second when they are loaded.
  TinyModel mixed = model;
  model.tensors.erase("mtp.fc.weight");
  mixed.tensors["mtp.layers.0.mlp.experts.1.down_proj.weight"].type = "F16";
  for (const TinyModel& broken : {model, mixed}) {
    const auto engine = StartEngine({.device = "cpu"}, broken);
    EXPECT_EQ(engine->plan().draft_model, DraftModelKind::kNone);
    ExpectGoldenDigests(*engine, 0, kQwen35Digests);
  }
}

}  // namespace
}  // namespace lockstep::compute
