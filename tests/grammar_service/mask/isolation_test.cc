// Nothing that a matcher answers, its errors included, depends on caches, slices or other matchers.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <thread>

#include "tests/grammar_service/matching.h"
#include "tests/support/random.h"

namespace lockstep::grammar {
namespace {

using Index = std::shared_ptr<const VocabularyIndex>;
using Transcript = std::vector<std::string>;

constexpr int kCaseCount = 240;
constexpr int kTokenCount = 16;

std::shared_ptr<const Vocabulary> MixedVocabulary() {
  constexpr std::string_view kPieces = "ab1 \"{}[]:,+\n";
  std::vector<std::string> texts = {"<<end>>", "true", "false", "é"};
  for (int byte = 0; byte < 256; ++byte) texts.emplace_back(1, static_cast<char>(byte));
  Random random(1);
  while (texts.size() < 700) {
    std::string& text = texts.emplace_back();
    for (int left = random.Between(2, 6); left > 0; --left)
      text += kPieces[random.Between(0, random.Between(1, kPieces.size() - 1))];
  }
  return VocabularyOf(texts);
}

std::string RandomPattern(Random& random, int depth) {
  constexpr const char* kAtoms[] = {"a", "b", ".", "[ab]", "[^b]", " ", "(?!ba).", "(?<!ab)b"};
  std::string pattern;
  for (int left = random.Between(1, 3); left > 0; --left) {
    const int low = random.Between(0, 3);
    pattern += fmt::format("({}){{{},{}}}",
                           depth == 0 && random.Between(0, 2) == 0 ? RandomPattern(random, 1)
                                                                   : kAtoms[random.Between(0, 7)],
                           low, low + random.Between(0, 30));
  }
  return pattern;
}

ConstraintSource RandomSource(Random& random) {
  const int count = random.Between(2, 120);
  std::string properties = R"("a": {"type": "number", "minimum": 1.5})";
  for (int i = 0; i < count; ++i) properties += fmt::format(R"(, "b{}": {{"type": "boolean"}})", i);
  const ConstraintSource sources[] = {
      Pattern(RandomPattern(random, 0)),
      Pattern(RandomPattern(random, 0)),
      Schema(R"({"type": "string", "pattern": "^)" + RandomPattern(random, 0) + R"($"})"),
      Schema(R"({"type": "object", "properties": {)" + properties + "}}",
             {.max_whitespace_bytes = 1}),
      Schema(fmt::format(R"({{"type": "array", "uniqueItems": {}, "minItems": {},
                              "items": {{"type": ["string", "integer"], "maxLength": 3}}}})",
                         count % 2 == 0, count)),
      Schema(R"({"type": "array", "uniqueItems": true, "minItems": 3, "items": {"type": "array",
                 "maxItems": 2, "items": {"enum": [1, 11, "a"]}}})",
             {.max_whitespace_bytes = 0}),
      Lark("start: start \"+\" start | start start | /[ab]+/ | \"1\"\n%ignore \" \""),
      Lark("start: tree+\ntree: /(?a:\\b)[ab]+/ (\":\" _NL _INDENT tree+ _DEDENT | _NL)\n"
           "_NL: /(\\n *)+/\n%declare _INDENT _DEDENT"),
      Lark(fmt::format("start: /[ab]{{1,{}}}/ %json {{\"type\": \"object\"}} \"+\"?", count))};
  return sources[random.Between(0, std::size(sources) - 1)];
}

struct Case {
  std::shared_ptr<const CompiledGrammar> grammar;
  uint32_t seed;
  bool asks_for_endings;
};

// Limits so low that many cases pass them. Three cases share each grammar.
std::vector<Case> Cases() {
  std::vector<Case> cases;
  for (uint32_t seed = 0; cases.size() < kCaseCount; ++seed) {
    Random random(seed);
    const auto grammar =
        Compile(RandomSource(random), {.max_lexer_bytes = 40'000 << random.Between(0, 5),
                                       .max_match_steps = 2000 << random.Between(0, 6)});
    for (uint32_t i = 0; i < 3 && grammar.ok(); ++i)
      cases.push_back({*grammar, 3 * seed + i, i > 0});
  }
  return cases;
}

// Writes a text, a token for each call of Step, and notes every answer.
class Writer {
 public:
  // A disturbed one tries drafts, forks, and has its calls cut short by slices.
  Writer(const Case& own, const Index& index, bool is_disturbed)
      : case_(own), random_(own.seed), disturbance_(own.seed), is_disturbed_(is_disturbed) {
    absl::StatusOr<Matcher> matcher = Matcher::Create(own.grammar, index);
    if (Note(matcher.status())) matcher_ = *std::move(matcher);
  }

  void Step() {
    if (!matcher_) return;
    if (is_disturbed_) Disturb();
    const auto mask = Sliced([&] { return matcher_->Mask(); });
    if (!Note(mask.status())) return;
    std::vector<TokenId> allowed;
    (*mask)->ForEachAllowed([&](TokenId token) { allowed.push_back(token); });
    transcript_.emplace_back(reinterpret_cast<const char*>(allowed.data()),
                             std::span(allowed).size_bytes());
    if (case_.asks_for_endings) {
      const auto ending = Sliced([&] { return matcher_->Ending(); });
      transcript_.push_back(
          ending.ok() ? fmt::format("{} {}", fmt::join(ending->tokens, " "), ending->is_final)
                      : ErrorOf(ending));
    }
    const TokenId token = allowed[random_.Between(allowed.size() > 1 ? 1 : 0, allowed.size() - 1)];
    const auto is_taken = Sliced([&] { return matcher_->Advance(token); });
    if (!Note(is_taken.status())) return;
    EXPECT_TRUE(*is_taken);
    if (matcher_->HasEnded()) matcher_.reset();
  }

  const Transcript& transcript() const { return transcript_; }

 private:
  bool Note(const absl::Status& status) {
    if (status.ok()) return true;
    transcript_.emplace_back(Message(status));
    matcher_.reset();
    return false;
  }

  template <typename Call>
  std::invoke_result_t<Call> Sliced(Call call) {
    for (int64_t count = is_disturbed_ ? disturbance_.Between(1, 500) : kUnbounded;; count *= 3) {
      matcher_->ExchangeSlice({count});
      auto result = call();
      matcher_->ExchangeSlice({});
      if (!absl::IsAborted(result.status())) return result;
    }
  }

  void Disturb() {
    if (disturbance_.Between(0, 9) == 0) matcher_ = matcher_->Fork();
    Matcher draft = *matcher_;
    for (int i = 0; i < 8; ++i) {
      if (!draft.Advance(disturbance_.Between(260, 699)).value_or(false)) continue;
      draft.Mask().IgnoreError();
      draft.EndingStart().IgnoreError();
    }
  }

  Case case_;
  Random random_;
  Random disturbance_;
  bool is_disturbed_;
  std::optional<Matcher> matcher_;
  Transcript transcript_;
};

// All at once, a token each in turn, on two threads.
std::vector<Transcript> WriteTogether(std::span<const Case> cases, const Index& index,
                                      bool is_disturbed) {
  std::vector<Writer> writers;
  writers.reserve(cases.size());
  for (const Case& each : cases) writers.emplace_back(each, index, is_disturbed);
  const auto run = [&](size_t first) {
    for (int step = 0; step < kTokenCount; ++step) {
      for (size_t i = first; i < writers.size(); i += 2) writers[i].Step();
    }
  };
  std::jthread other(run, 1);
  run(0);
  other.join();
  std::vector<Transcript> transcripts;
  transcripts.reserve(writers.size());
  for (const Writer& writer : writers) transcripts.push_back(writer.transcript());
  return transcripts;
}

TEST(IsolationTest, TokensAndErrorsAreTheSameColdWarmWithTinyCachesAndInCompany) {
  const auto vocabulary = MixedVocabulary();
  const std::vector<Case> cases = Cases();
  std::vector<Transcript> cold;
  cold.reserve(cases.size());
  for (const Case& each : cases)
    cold.push_back(WriteTogether({&each, 1}, VocabularyIndex::Create(vocabulary), false)[0]);
  for (const char* limit : {"max_match_steps", "max_lexer_bytes"}) {
    const auto fails = [&](const Transcript& one) {
      return one.back().find(limit) != std::string::npos;
    };
    EXPECT_THAT(std::ranges::count_if(cold, fails),
                testing::AllOf(testing::Gt(5), testing::Lt(kCaseCount / 2)))
        << limit;
  }

  const Index shared = VocabularyIndex::Create(vocabulary);
  const std::tuple<const char*, Index, bool> ways[] = {
      {"in company", shared, false},
      {"warm, with drafts and slices", shared, true},
      {"without caches", VocabularyIndex::Create(vocabulary, {.max_cache_bytes = 0}), false},
      {"with borrowed workspaces",
       VocabularyIndex::Create(vocabulary,
                               {.max_cache_bytes = 80 << 20, .max_open_lexer_bytes = 1 << 20}),
       true}};
  for (const auto& [name, index, is_disturbed] : ways) {
    const std::vector<Transcript> found = WriteTogether(cases, index, is_disturbed);
    for (size_t i = 0; i < cases.size(); ++i)
      EXPECT_TRUE(found[i] == cold[i]) << name << ", seed " << cases[i].seed;
  }
}

// The steps of the costliest of the calls for each token, once the first few have been made.
int64_t MostStepsForAToken(const ConstraintSource& source, std::string_view text,
                           bool asks_for_endings) {
  Matcher matcher = MatcherOf(source).value();
  int64_t most = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    matcher.ExchangeSlice({});
    EXPECT_TRUE(matcher.Advance(text[at]).value() && matcher.Mask().ok() &&
                (asks_for_endings ? matcher.Ending().ok() : matcher.EndingStart().ok()));
    if (at > 0) most = std::max(most, kUnbounded - matcher.ExchangeSlice({}).step_count);
  }
  return most;
}

TEST(IsolationTest, TheWorkForATokenHardlyGrowsWithWhatTheSchemaStillRequires) {
  const auto items = [](int count) {
    return Schema(fmt::format(R"({{"minItems": {}, "items": {{"type": "integer"}}}})", count));
  };
  const auto keys = [](int count) {
    std::vector<std::string> names;
    std::vector<std::string> properties;
    properties.reserve(count);
    for (int i = 0; i < count; ++i)
      properties.push_back(names.emplace_back(fmt::format(R"("p{}")", i)) +
                           R"(: {"type": "integer"})");
    return Schema(fmt::format(R"({{"properties": {{{}}}, "required": [{}]}})",
                              fmt::join(properties, ","), fmt::join(names, ",")));
  };
  for (const bool asks_for_endings : {false, true}) {
    EXPECT_LT(MostStepsForAToken(items(4000), "[12, 3,4", asks_for_endings),
              2 * MostStepsForAToken(items(200), "[12, 3,4", asks_for_endings));
    EXPECT_LT(MostStepsForAToken(keys(1000), R"({"p0": 12,"p1":3)", asks_for_endings),
              3 * MostStepsForAToken(keys(100), R"({"p0": 12,"p1":3)", asks_for_endings));
  }
}

TEST(IsolationTest, TheWorkForAUniqueObjectDoesNotGrowWithThoseBeforeIt) {
  const ConstraintSource source = Schema(R"({"uniqueItems": true, "items": {"required": ["a", "b"],
      "properties": {"a": {"type": "string"}, "b": {"type": "integer"}}}})");
  Matcher matcher = MatcherOf(source).value();
  std::vector<int64_t> step_counts;
  for (int i = 1000; i < 1500; ++i) {
    matcher.ExchangeSlice({});
    for (const char byte : fmt::format(R"({}{{"a":"{}","b":1}})", i == 1000 ? '[' : ',', i))
      ASSERT_TRUE(matcher.Advance(byte).value() && matcher.Mask().ok());
    step_counts.push_back(kUnbounded - matcher.ExchangeSlice({}).step_count);
  }
  EXPECT_LT(step_counts.back(), 2 * step_counts[9]);
}

TEST(IsolationTest, AnEndingThatReusesEarlierOnesIsTheOneFoundAfresh) {
  const auto vocabulary = MixedVocabulary();
  const auto grammar = Compile(Lark(R"(start: %json {"type": "array", "minItems": 150,
      "items": {"type": ["integer", "array"], "minItems": 2, "maxItems": 3}} "+ab")"))
                           .value();
  Matcher matcher = Matcher::Create(grammar, VocabularyIndex::Create(vocabulary)).value();
  const std::string text = "[" + Times(4, R"(11, ["a", {"b": 1}],1,)");
  for (size_t size = 1; size <= text.size(); ++size) {
    ASSERT_EQ(matcher.AdvanceBytes(text.substr(size - 1, 1)).value(), 1);
    Matcher fresh = Matcher::Create(grammar, VocabularyIndex::Create(vocabulary)).value();
    ASSERT_EQ(fresh.AdvanceBytes(text.substr(0, size)).value(), size);
    EXPECT_TRUE(matcher.Ending().value() == fresh.Ending().value()) << size;
    EXPECT_EQ(matcher.EndingStart().value().size(), kMaxEndingStartSizeBytes);
  }
}

}  // namespace
}  // namespace lockstep::grammar
