// The C interface, where sanitizers can see it. Python's tests compare its masks with the
// service's.

#include <gmock/gmock.h>

#include <array>
#include <thread>

#include "grammar_service/library/lockstep_grammar.h"

namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int32_t kA = 0;
constexpr int32_t kB = 1;
constexpr int32_t kAb = 2;
constexpr int32_t kEnd = 4;
constexpr auto kTokens = std::to_array<lockstep_token>({{"a", 1},
                                                        {"b", 1},
                                                        {"ab", 2},
                                                        {"a", 1, LOCKSTEP_TOKEN_CONTROL},
                                                        {nullptr, 0, LOCKSTEP_TOKEN_END}});

using MatcherPointer = std::unique_ptr<lockstep_matcher, decltype(&lockstep_matcher_free)>;

// The vocabulary and the grammar are freed before the matcher is used.
MatcherPointer MatcherOf(std::string_view regex, const char* options = nullptr) {
  lockstep_vocabulary* vocabulary = nullptr;
  lockstep_grammar* grammar = nullptr;
  lockstep_matcher* matcher = nullptr;
  EXPECT_EQ(lockstep_vocabulary_create(kTokens.data(), kTokens.size(), nullptr, &vocabulary),
            LOCKSTEP_OK);
  EXPECT_EQ(lockstep_grammar_compile("regex", regex.data(), regex.size(), options, &grammar),
            LOCKSTEP_OK);
  EXPECT_EQ(lockstep_matcher_create(grammar, vocabulary, false, &matcher), LOCKSTEP_OK);
  lockstep_grammar_free(grammar);
  lockstep_vocabulary_free(vocabulary);
  return {matcher, lockstep_matcher_free};
}

size_t Accept(lockstep_matcher* matcher, const std::vector<int32_t>& tokens) {
  size_t count = 99;
  EXPECT_EQ(lockstep_matcher_accept(matcher, tokens.data(), tokens.size(), &count), LOCKSTEP_OK);
  return count;
}

uint32_t MaskOf(const lockstep_matcher* matcher) {
  std::array<uint32_t, 2> words = {~0U, ~0U};
  EXPECT_EQ(lockstep_matcher_fill_bitmask(matcher, words.data(), words.size()), LOCKSTEP_OK);
  EXPECT_EQ(words[1], 0);
  return words[0];
}

TEST(Library, AMatcherAcceptsForksAndRollsBack) {
  const MatcherPointer matcher = MatcherOf("(ab)+");
  EXPECT_EQ(MaskOf(matcher.get()), 1 << kA | 1 << kAb);
  EXPECT_EQ(Accept(matcher.get(), {kAb, kA, kA, kB}), 2);
  lockstep_matcher* copy = nullptr;
  ASSERT_EQ(lockstep_matcher_fork(matcher.get(), &copy), LOCKSTEP_OK);
  const MatcherPointer fork(copy, lockstep_matcher_free);
  EXPECT_EQ(Accept(matcher.get(), {kB, kEnd, kA}), 2);
  EXPECT_TRUE(lockstep_matcher_is_finished(matcher.get()));
  EXPECT_EQ(MaskOf(matcher.get()), 0);
  EXPECT_EQ(MaskOf(copy), 1 << kB);
  EXPECT_EQ(lockstep_matcher_roll_back(copy, 3), LOCKSTEP_INVALID_ARGUMENT);
  EXPECT_EQ(lockstep_matcher_roll_back(copy, 1), LOCKSTEP_OK);
  EXPECT_TRUE(lockstep_matcher_is_complete(copy));
  EXPECT_EQ(MaskOf(copy), 1 << kA | 1 << kAb | 1 << kEnd);
}

TEST(Library, AShortBufferGetsWhatFitsAndTheWholeCount) {
  const MatcherPointer matcher = MatcherOf("ababb");
  std::string bytes = "....";
  size_t count = 0;
  EXPECT_EQ(lockstep_matcher_forced_bytes(matcher.get(), bytes.data(), 3, &count), LOCKSTEP_OK);
  EXPECT_EQ(std::pair(bytes, count), std::pair(std::string("aba."), size_t{5}));
  bool is_final = false;
  EXPECT_EQ(lockstep_matcher_ending(matcher.get(), &is_final, nullptr, 0, &count), LOCKSTEP_OK);
  std::vector<int32_t> tokens(count);
  EXPECT_EQ(lockstep_matcher_ending(matcher.get(), &is_final, tokens.data(), count, &count),
            LOCKSTEP_OK);
  EXPECT_THAT(tokens, ElementsAre(kAb, kAb, kB));
  EXPECT_TRUE(is_final);
}

TEST(Library, AFailedCallNamesItsCauseAndChangesNothing) {
  const MatcherPointer matcher = MatcherOf("a+");
  size_t count = 0;
  const std::array<int32_t, 2> tokens = {kA, 5};
  EXPECT_EQ(lockstep_matcher_accept(matcher.get(), tokens.data(), 2, &count),
            LOCKSTEP_INVALID_ARGUMENT);
  EXPECT_THAT(lockstep_last_error(), HasSubstr("token 5 is outside the vocabulary"));
  EXPECT_EQ(lockstep_matcher_token_count(matcher.get()), 0);
  uint32_t word = 0;
  EXPECT_EQ(lockstep_matcher_fill_bitmask(matcher.get(), &word, 0), LOCKSTEP_INVALID_ARGUMENT);
  lockstep_vocabulary* vocabulary = nullptr;
  EXPECT_EQ(lockstep_vocabulary_create(kTokens.data(), 4, nullptr, &vocabulary),
            LOCKSTEP_INVALID_ARGUMENT);
  EXPECT_THAT(lockstep_last_error(), HasSubstr("no end token"));

  for (const auto& [kind, text, options, status, error] :
       {std::tuple("regex", "(", "{}", LOCKSTEP_INVALID_ARGUMENT, "column"),
        {"regex", "a\xFF", "{}", LOCKSTEP_INVALID_ARGUMENT, "UTF-8"},
        {"ebnf", "a", "{}", LOCKSTEP_INVALID_ARGUMENT, "the kind: expected json_schema"},
        {"choice", "[1]", "{}", LOCKSTEP_INVALID_ARGUMENT, "the choices: expected a string"},
        {"regex", "a", R"({"max_cache_bytes": 1})", LOCKSTEP_INVALID_ARGUMENT, "no option"},
        {"regex", "a", "[]", LOCKSTEP_INVALID_ARGUMENT, "the options: expected an object"},
        {"regex", "a", R"({"lenint": true})", LOCKSTEP_INVALID_ARGUMENT, "no option \"lenint\""},
        {"regex", "a", R"({"max_nesting_depth": 5000})", LOCKSTEP_INVALID_ARGUMENT, "1 to 1000"},
        {"regex", "abc", R"({"max_source_bytes": 2})", LOCKSTEP_LIMIT_EXCEEDED, "source"}}) {
    lockstep_grammar* grammar = nullptr;
    EXPECT_EQ(lockstep_grammar_compile(kind, text, strlen(text), options, &grammar), status);
    EXPECT_THAT(lockstep_last_error(), HasSubstr(error));
    EXPECT_EQ(grammar, nullptr);
  }
}

TEST(Library, ThreadsShareAPoolAndMatchers) {
  std::vector<MatcherPointer> owned;
  std::vector<const lockstep_matcher*> matchers;
  std::vector<uint32_t> expected;
  for (int i = 0; i < 20; ++i) {
    matchers.push_back(owned.emplace_back(MatcherOf(i % 2 == 0 ? "a+" : "b+")).get());
    expected.push_back((i % 2 == 0 ? 1 << kA : 1 << kB) | 1 << kEnd);
    Accept(owned.back().get(), {i % 2});
  }
  lockstep_thread_pool* pool = nullptr;
  ASSERT_EQ(lockstep_thread_pool_create(3, &pool), LOCKSTEP_OK);
  const auto fill_and_advance = [&](lockstep_thread_pool* used) {
    for (int round = 0; round < 50; ++round) {
      std::vector<uint32_t> words(matchers.size());
      std::vector<uint32_t*> rows;
      rows.reserve(words.size());
      for (uint32_t& word : words) rows.push_back(&word);
      EXPECT_EQ(lockstep_fill_bitmasks(used, matchers.data(), rows.data(), rows.size(), 1),
                LOCKSTEP_OK);
      EXPECT_EQ(words, expected);
      Accept(owned[0].get(), {kA});
    }
  };
  {
    const std::array threads = {std::jthread(fill_and_advance, pool),
                                std::jthread(fill_and_advance, pool),
                                std::jthread(fill_and_advance, nullptr)};
  }
  EXPECT_EQ(lockstep_matcher_token_count(matchers[0]), 151);
  EXPECT_EQ(lockstep_fill_bitmasks(pool, nullptr, nullptr, 0, 1), LOCKSTEP_OK);
  lockstep_thread_pool_free(pool);
}

}  // namespace
