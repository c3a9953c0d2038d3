// The two ends of a text: the leading space that a decoder strips, and whether an ending is final.
// Both are compared with trying every token.

#include <string>
#include <vector>

#include "tests/grammar_service/matching.h"
#include "tests/support/random.h"

namespace lockstep::grammar {
namespace {

using testing::ElementsAre;

std::vector<ConstraintSource> Sources() {
  return {
      Pattern("Yes|No"),
      Pattern(" Yes|No"),
      Pattern(" *Yes"),
      Pattern(""),
      Pattern("(Yes)?"),
      Pattern(".*"),
      Pattern("1{2,3}"),
      Lark("start: /[a-z]+/ \"1\"\n%ignore \" \""),
      Lark("start: <|go|> \" Yes\" | \"No\" <|go|>?"),
      Lark("start: \"Yes\" <|go|> \" Yes\""),
      Lark("start: %json {\"type\": \"array\"} \"No\"?"),
      Schema("{}"),
      Schema("{}", {.max_whitespace_bytes = 0, .max_digit_count = 2}),
      Schema(R"({"type": "object"})", {.max_whitespace_bytes = 1}),
      Schema(R"({"enum": [1, 11, -1, "a", [1]]})", {.max_whitespace_bytes = 0}),
  };
}

// With and without a token for the space alone.
std::vector<std::shared_ptr<const Vocabulary>> Vocabularies() {
  std::vector<std::string> texts = {
      "<<end>>", "<|go|>", "",    " Yes", " Yes",           "  Yes",         "Yes", " No",
      "  ",      " 1",     " 11", " {\"", R"( {"a":1,"a")", R"( {"a":1,"a)", " é",  "s "};
  for (const char byte : std::string_view("YesNoa1-{}[]\":,")) texts.emplace_back(1, byte);
  const auto without_space = VocabularyOf(texts);
  texts.insert(texts.end(), 2, " ");
  return {VocabularyOf(texts), without_space};
}

// Calls check(grammar, index) for each pair that has a complete output, with and without caches.
template <typename Check>
void ForEachPair(Check check) {
  for (const auto& vocabulary : Vocabularies()) {
    for (const Limits& limits : {Limits(), Limits{.max_cache_bytes = 0}}) {
      const auto index = VocabularyIndex::Create(vocabulary, limits);
      for (const ConstraintSource& source : Sources()) {
        SCOPED_TRACE(source.text);
        ASSERT_OK_AND_ASSIGN(const auto grammar, Compile(source));
        if (Matcher::Create(grammar, index).ok()) check(grammar, index);
      }
    }
  }
}

TEST(LeadingSpaceTest, TheFirstTokenIsJudgedWithoutOneSpaceAndLaterOnesWhole) {
  ForEachPair([](const auto& grammar, const auto& index) {
    const Vocabulary& vocabulary = index->vocabulary();
    const Matcher first = Matcher::Create(grammar, index, LeadingSpace::kStripped).value();
    const auto mask = first.Mask().value();
    for (TokenId token = 0; token < vocabulary.token_count(); ++token) {
      const std::string_view bytes = vocabulary.bytes(token);
      SCOPED_TRACE(bytes);
      Matcher plain = Matcher::Create(grammar, index).value();
      const bool is_allowed = bytes.starts_with(' ')
                                  ? plain.AdvanceBytes(bytes.substr(1)).value() == bytes.size() - 1
                                  : plain.Advance(token).value();
      Matcher stripped = first;
      EXPECT_EQ(mask->Allows(token), is_allowed);
      EXPECT_EQ(stripped.Advance(token).value(), is_allowed);
      EXPECT_EQ(Allowed(stripped), Allowed(is_allowed ? plain : first));
      EXPECT_EQ(stripped.Ending(), (is_allowed ? plain : first).Ending());
    }
  });
}

TEST(LeadingSpaceTest, TheFirstEndingAllowsForTheSpace) {
  const auto vocabulary = VocabularyOf({" ", "a", "b", " a", "  a", "<|go|>"});
  const auto ending_of = [&](const ConstraintSource& source) {
    return Matcher::Create(Compile(source).value(), VocabularyIndex::Create(vocabulary),
                           LeadingSpace::kStripped)
        ->Ending()
        ->tokens;
  };
  EXPECT_THAT(ending_of(Pattern("a a")), ElementsAre(3, 3));
  EXPECT_THAT(ending_of(Pattern("b")), ElementsAre(2));
  EXPECT_THAT(ending_of(Pattern(" a")), ElementsAre(4));
  EXPECT_THAT(ending_of(Pattern(" b")), ElementsAre(0, 0, 2));
  EXPECT_THAT(ending_of(Lark("start: <|go|> \" a\"")), ElementsAre(5, 3));
}

void CheckEnding(const Matcher& matcher) {
  const auto [ending, is_final] = matcher.Ending().value();
  Matcher ended = matcher;
  for (const TokenId token : ending) ASSERT_TRUE(ended.Advance(token).value());
  ASSERT_TRUE(ended.IsComplete());
  std::vector<TokenId> allowed = Allowed(ended);
  std::erase(allowed, 0);  // The end token.
  EXPECT_EQ(is_final, allowed.empty());
}

TEST(EndingTest, ItIsFinalExactlyWhenOnlyAnEndTokenMayFollow) {
  ForEachPair([](const auto& grammar, const auto& index) {
    for (uint32_t seed = 0; seed < 24; ++seed) {
      SCOPED_TRACE(fmt::format("seed {}", seed));
      Random random(seed);
      const auto leading_space = seed % 2 == 0 ? LeadingSpace::kKept : LeadingSpace::kStripped;
      Matcher matcher = Matcher::Create(grammar, index, leading_space).value();
      CheckEnding(matcher);
      for (int step = 0; step < 8 && !matcher.HasEnded(); ++step) {
        const std::vector<TokenId> allowed = Allowed(matcher);
        ASSERT_TRUE(matcher.Advance(allowed[random.Between(0, allowed.size() - 1)]).value());
        CheckEnding(matcher);
      }
    }
  });
}

}  // namespace
}  // namespace lockstep::grammar
