// Drafts change the speed alone, and guess what a model is likely to write.

#include "tests/compute_service/engine/reuse.h"

namespace lockstep::compute {
namespace {

TEST(Drafts, ChangeNoOutput) {
  ExpectDraftsToChangeNothing({.device = "cpu"}, TinyModel());
  ExpectDraftsToChangeNothing({.device = "cpu", .kv_token_count = 200}, TinyModel::GptOss());
  ExpectDraftsToChangeNothing({.device = "cpu", .kv_token_count = 200}, TinyModel::Gemma4());
}

TEST(Drafts, HardlyRunWhereNothingRepeats) {
  const auto engine = StartEngine({.fixed_draft_cost = 0});
  const auto reply = Submit(*engine, {.prompt = PromptOf(100),
                                      .sampling = {.temperature = 100, .seed = 1},
                                      .max_token_count = 400,
                                      .min_token_count = 400});
  ASSERT_OK(reply->Wait());
  EXPECT_LT(engine->counters().draft_token_total, 100);
}

// What is guessed after `written`, given a grammar whose shortest ending is `ending`.
std::string Guess(std::string_view prompt, std::string_view written, std::string ending) {
  JsonDraft draft{std::string(prompt)};
  draft.Take(written);
  draft.SetEnding(std::move(ending));
  DraftText text;
  draft.Extend(text);
  return text.bytes;
}

TEST(JsonDraft, AValueComesFromThePromptAndTheNextKeyFromTheEnding) {
  const std::string_view prompt = "Ada Lovelace was born in 1815.";
  EXPECT_EQ(Guess(prompt, R"({"name": "Ada)", R"(","year":0})"), R"( Lovelace", "year": )");
  EXPECT_EQ(Guess(prompt, R"({"year": 18)", R"(,"name":""})"), R"(15, "name": ")");
  EXPECT_EQ(Guess(prompt, R"({"name": ")", R"("})"), "");
}

TEST(JsonDraft, FollowsTheSpacingSoFar) {
  EXPECT_EQ(Guess("", "{\n\t\"a\":\"x\"", R"(,"b":""})"), ",\n\t\"b\":\"");
  EXPECT_EQ(Guess("", "{\n  \"a\": {\n    \"b\": \"x\"", "}}"), "\n  }\n}");
}

TEST(Drafter, LosesFaithInAGuessThatKeepsFailingAndRegainsIt) {
  const auto vocabulary = Vocabulary::OfBytes();
  const std::vector<TokenId> tokens = *EncodeBytes("one two, one tw");
  Drafter drafter(*vocabulary, nullptr, tokens);
  const auto chance_after = [&](TokenId written) {
    for (int i = 0; i < 40; ++i) {
      drafter.Propose(tokens, 1);
      drafter.Observe(written);
    }
    return drafter.Propose(tokens, 1)[0];
  };
  EXPECT_LT(chance_after('x'), 0.2);
  EXPECT_GT(chance_after('o'), 0.7);
  EXPECT_THAT(drafter.proposal(), testing::ElementsAre('o'));
}

TEST(Drafter, TakesAnyBytesAndEndings) {
  const auto vocabulary = Vocabulary::OfBytes();
  const auto mask = std::make_shared<TokenMask>(vocabulary->token_count());
  for (uint32_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const auto scrap = [&](int most) {
      constexpr std::string_view kBytes = "{{[[]}\"\"\\,: \n1.tA\xC3";
      std::string bytes(random.Between(0, most), 0);
      for (char& byte : bytes) byte = kBytes[random.Between(0, kBytes.size() - 1)];
      return bytes;
    };
    const std::vector<TokenId> tokens = *EncodeBytes(scrap(60) + "x");
    Drafter drafter(*vocabulary, EncodeBytes, tokens);
    for (int step = 0; step < 60; ++step) {
      drafter.Advance(scrap(3));
      drafter.Receive({.mask = mask, .ending = *EncodeBytes(scrap(12)), .forced_bytes = scrap(2)});
      const std::span<const float> chances = drafter.Propose(tokens, 9);
      ASSERT_LE(chances.size(), 9) << seed;
      ASSERT_TRUE(std::ranges::is_sorted(chances, std::greater())) << seed;
    }
  }
}

}  // namespace
}  // namespace lockstep::compute
