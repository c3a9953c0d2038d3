#include "grammar_service/mask/matcher.h"

#include <string>
#include <thread>
#include <vector>

#include "tests/grammar_service/matching.h"

namespace lockstep::grammar {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

TEST(MatcherTest, ATokenMayStopInsideATerminal) {
  ASSERT_OK_AND_ASSIGN(const Matcher matcher,
                       MatcherOf(Lark("start: \"{\" /\"a*\"/ \"}\""),
                                 VocabularyOf({"{", "\"", "a", "}", "{\"", "{a", "{\"\"}"})));
  EXPECT_THAT(Allowed(matcher), ElementsAre(0, 4, 6));
}

TEST(MatcherTest, QueriesAndRefusalsDoNotMoveIt) {
  ASSERT_OK_AND_ASSIGN(Matcher matcher, MatcherOf(Lark("start: \"a\" \"b\""),
                                                  VocabularyOf({"a", "b", "aa", "<<end>>"})));
  const auto mask = matcher.Mask().value();
  EXPECT_FALSE(matcher.Advance(2).value());
  EXPECT_FALSE(matcher.Advance(3).value());
  EXPECT_EQ(matcher.AdvanceBytes("abb").value(), 2);
  EXPECT_THAT(ErrorOf(matcher.Advance(4)), HasSubstr("token 4 is outside"));
  EXPECT_THAT(ErrorOf(matcher.Advance(-1)), HasSubstr("token -1 is outside"));
  EXPECT_EQ(matcher.DescribeExpected().value(), "`ab`");
  EXPECT_EQ(matcher.Mask().value(), mask);
  EXPECT_THAT(Allowed(matcher), ElementsAre(0));
}

TEST(MatcherTest, ACopyForksAndRollsBack) {
  ASSERT_OK_AND_ASSIGN(Matcher matcher, MatcherOf(Pattern("ab|ba"), VocabularyOf({"a", "b"})));
  const Matcher saved = matcher;
  ASSERT_TRUE(matcher.Advance(0).value());
  EXPECT_THAT(Allowed(matcher), ElementsAre(1));
  matcher = saved;
  EXPECT_THAT(Allowed(matcher), ElementsAre(0, 1));
}

TEST(MatcherTest, DuplicatesAndEndTokensAllCountAndControlTokensAreNoText) {
  ASSERT_OK_AND_ASSIGN(
      Matcher matcher,
      MatcherOf(Pattern(".+"), VocabularyOf({"a", "", "<<a>>", "a", "<a>", "<<b>>", "<", ">"})));
  EXPECT_THAT(Allowed(matcher), ElementsAre(0, 3, 6, 7));
  EXPECT_FALSE(matcher.Advance(1).value());
  EXPECT_FALSE(matcher.Advance(4).value());
  ASSERT_TRUE(matcher.Advance(3).value());
  EXPECT_THAT(Allowed(matcher), ElementsAre(0, 2, 3, 5, 6, 7));
  ASSERT_TRUE(matcher.Advance(5).value());
  EXPECT_TRUE(matcher.HasEnded());
  EXPECT_THAT(Allowed(matcher), IsEmpty());
  EXPECT_FALSE(matcher.Advance(0).value());
  EXPECT_FALSE(matcher.Advance(2).value());
}

TEST(MatcherTest, SpecialTokensAreTerminalsByNameOrId) {
  const auto vocabulary = VocabularyOf({"a", "<|think|>", "<|done|>", "<<end>>", " "});
  ASSERT_OK_AND_ASSIGN(Matcher matcher,
                       MatcherOf(Lark("start: <|think|> /a+/ <[2]>\n%ignore \" \""), vocabulary));
  EXPECT_THAT(Allowed(matcher), ElementsAre(1, 4));
  ASSERT_TRUE(matcher.Advance(1).value());
  EXPECT_THAT(Allowed(matcher), ElementsAre(0, 4));
  ASSERT_TRUE(matcher.Advance(0).value());
  EXPECT_EQ(matcher.DescribeExpected().value(), "` `, `a` or <[2]>");
  ASSERT_TRUE(matcher.Advance(2).value());
  EXPECT_THAT(Allowed(matcher), ElementsAre(3, 4));

  EXPECT_THAT(ErrorOf(MatcherOf(Lark("start: <|nope|>"), vocabulary)),
              HasSubstr("no special token <|nope|>"));
  EXPECT_THAT(ErrorOf(MatcherOf(Lark("start: <[3]>"), vocabulary)), HasSubstr("is an end token"));
}

TEST(MatcherTest, WhatTheVocabularyCannotSpellLeadsToNoDeadEnd) {
  const auto vocabulary = VocabularyOf({"a", "b", "\xC3", "\"", "{", "}", ":", "1"});
  for (const ConstraintSource& source :
       {Pattern("a+é|b"), Lark("start: \"a\" x | \"b\"\nx: \"a\" \"é\"")}) {
    ASSERT_OK_AND_ASSIGN(const Matcher matcher, MatcherOf(source, vocabulary));
    EXPECT_THAT(Allowed(matcher), ElementsAre(1));
  }
  ASSERT_OK_AND_ASSIGN(
      Matcher matcher,
      MatcherOf(Schema(R"({"enum": [{"a": "é"}, {"a": 1, "b": 1}, {"b": 1}]})"), vocabulary));
  ASSERT_EQ(matcher.AdvanceBytes("{\"").value(), 2);
  EXPECT_THAT(Allowed(matcher), ElementsAre(1));
  EXPECT_THAT(ErrorOf(MatcherOf(Pattern("é"), vocabulary)), HasSubstr("can spell no text"));
  EXPECT_THAT(ErrorOf(MatcherOf(Schema(R"({"type": "array"})"), vocabulary)),
              HasSubstr("can spell no text"));
}

// Work is counted in steps, not timed. No token may take more steps as the text grows.
TEST(MatcherTest, LongAndDeepTextsTakeLinearWorkAndNoRecursion) {
  constexpr int kCount = 40'000;
  const std::pair<ConstraintSource, std::string> cases[] = {
      {Schema("{}"), Times(kCount, "[") + Times(kCount, "]")},
      {Schema(R"({"maxLength": 1000000})"), '"' + Times(kCount, "a") + '"'},
      {Schema(R"({"maxItems": 1000000})"), '[' + Times(kCount, "1,") + "1]"},
      {Pattern("[ab]{40000}"), Times(kCount, "a")},
      {Lark("start: A+\nA: /a+/"), Times(kCount, "a")},
      {Lark("start: (x | y)+\nx: \"a\"\ny: \"a\""), Times(kCount, "a")},
      {Lark("start: \"a\" \",\" start | \"a\""), Times(kCount, "a,") + "a"},
  };
  for (const auto& [source, text] : cases) {
    SCOPED_TRACE(source.text);
    // With this much room, no new workspace has to read the text again.
    ASSERT_OK_AND_ASSIGN(Matcher matcher,
                         MatcherOf(source, Vocabulary::OfBytes(),
                                   {.max_lexer_bytes = 1 << 30, .max_match_steps = 1 << 30}));
    for (const char byte : text) {
      matcher.ExchangeSlice({20'000});
      ASSERT_OK_AND_ASSIGN(const auto mask, matcher.Mask());
      ASSERT_TRUE(mask->Allows(byte) && matcher.Advance(byte).value_or(false));
    }
    EXPECT_TRUE(matcher.IsComplete());
  }
}

TEST(MatcherTest, PastALimitTheAnswerIsAnErrorAndNothingIsSpoiled) {
  const ConstraintSource sums = Lark("start: start \"+\" start | \"1\"");
  EXPECT_EQ(Verdict(sums, Times(100, "1+") + "1"), "complete");
  ASSERT_OK_AND_ASSIGN(Matcher matcher,
                       MatcherOf(sums, Vocabulary::OfBytes(), {.max_match_steps = 5000}));
  EXPECT_THAT(ErrorOf(matcher.AdvanceBytes(Times(100, "1+"))), HasSubstr("max_match_steps"));
  ASSERT_EQ(matcher.AdvanceBytes("1+1").value(), 3);
  EXPECT_THAT(Allowed(matcher), ElementsAre('+', 256));
  EXPECT_THAT(Verdict(Pattern("a{100000}"), Times(100'000, "a"), {.max_lexer_bytes = 1 << 20}),
              HasSubstr("max_lexer_bytes"));
}

TEST(MatcherTest, TheCachesKeepToTheirLimit) {
  const auto index = VocabularyIndex::Create(Vocabulary::OfBytes(), {.max_cache_bytes = 100'000});
  std::vector<std::shared_ptr<const CompiledGrammar>> grammars;
  for (int i = 0; i < 300; ++i) {
    grammars.push_back(Compile(Pattern(fmt::format("[ -~]*{}", i))).value());
    ASSERT_OK_AND_ASSIGN(const Matcher matcher, Matcher::Create(grammars.back(), index));
    EXPECT_EQ(Allowed(matcher).size(), 95);
    EXPECT_LE(index->cache_size_bytes(), 110'000);  // The newest workspace is counted later.
  }
  EXPECT_GT(index->cache_size_bytes(), 50'000);
}

TEST(MatcherTest, MatchersThatStayOpenShareTheLimitAndKeepTheirMasks) {
  const auto index = VocabularyIndex::Create(Vocabulary::OfBytes(), {.max_cache_bytes = 100'000});
  std::vector<Matcher> matchers;
  matchers.reserve(300);
  for (int i = 0; i < 300; ++i) {
    const auto grammar = Compile(Pattern(fmt::format("abcdefghijklmnopqrst{}", i))).value();
    matchers.push_back(Matcher::Create(grammar, index).value());
  }
  for (TokenId letter = 'a'; letter <= 't'; ++letter) {
    for (Matcher& matcher : matchers) {
      const std::shared_ptr<const TokenMask> mask = matcher.Mask().value();
      ASSERT_TRUE(mask->AllowedCount() == 1 && mask->Allows(letter));
      ASSERT_TRUE(matcher.Advance(letter).value());
    }
    EXPECT_LE(index->cache_size_bytes(), 110'000);
  }
}

TEST(MatcherTest, ThreadsShareAGrammarAndAVocabulary) {
  ASSERT_OK_AND_ASSIGN(const auto compiled, Compile(Schema(R"({"items": {"maxLength": 40}})")));
  const auto index = VocabularyIndex::Create(Vocabulary::OfBytes());
  const std::string text = "[" + Times(50, R"("abc", {"k": [1.5]}, )") + "null]";
  const auto masks_along = [&](const std::shared_ptr<const VocabularyIndex>& own_index) {
    Matcher matcher = Matcher::Create(compiled, own_index).value();
    std::vector<TokenMask> masks;
    for (const char byte : text) {
      if (matcher.Advance(byte).value()) masks.push_back(*matcher.Mask().value());
    }
    return masks;
  };
  std::vector<std::vector<TokenMask>> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (auto& result : results) threads.emplace_back([&] { result = masks_along(index); });
  }
  const auto alone =
      masks_along(VocabularyIndex::Create(Vocabulary::OfBytes(), {.max_cache_bytes = 0}));
  EXPECT_EQ(alone.size(), text.size());
  for (const auto& result : results) EXPECT_TRUE(result == alone);
}

}  // namespace
}  // namespace lockstep::grammar
