// Reasoning before the answer: what each frame makes of given tokens, and what the engine lets a
// random model write.

#include "common/base/utf8.h"
#include "compute_service/chat/chat_format.h"
#include "tests/compute_service/engine/harness.h"

namespace lockstep::compute {
namespace {

using ::testing::HasSubstr;
using ::testing::MatchesRegex;
using enum TokenKind;
using Vocabularies = std::shared_ptr<const Vocabulary>;

Vocabularies BytesAnd(const std::vector<Vocabulary::Token>& more) {
  std::vector<Vocabulary::Token> tokens(kEndToken + 1, {"<|return|>", kEnd});
  for (int byte = 0; byte < 256; ++byte) tokens[byte] = {std::string(1, static_cast<char>(byte))};
  tokens.insert(tokens.end(), more.begin(), more.end());
  return *Vocabulary::Create(tokens);
}

Vocabularies WithThinkTokens() { return BytesAnd({{"<think>"}, {"</think>"}, {"\n\n"}}); }
Vocabularies WithTagsInPieces() { return BytesAnd({{"</"}, {"think"}, {">\n"}, {">a"}}); }
Vocabularies WithHarmony() {
  return BytesAnd({{"<|start|>", kSpecial},
                   {"<|channel|>", kSpecial},
                   {"<|message|>", kSpecial},
                   {"<|end|>", kSpecial},
                   {"assistant"},
                   {" to"}});
}

std::vector<TokenId> Encode(const Vocabulary& vocabulary, std::string_view text) {
  std::vector<TokenId> tokens;
  while (!text.empty()) {
    TokenId token = vocabulary.token_count() - 1;
    while (!text.starts_with(vocabulary.bytes(token))) --token;
    tokens.push_back(token);
    text.remove_prefix(vocabulary.bytes(token).size());
  }
  return tokens;
}

// "reasoning|answer"
std::string Sort(const Vocabularies& vocabulary, std::string_view prompt, std::string_view reply,
                 ReplyForm form = {.may_open_thinking = true}) {
  const auto reasoning_format = ReasoningFormatFor(*vocabulary);
  const auto frame = reasoning_format->Open(Encode(*vocabulary, prompt), form);
  if (frame == nullptr) return "no frame";
  std::string reasoning;
  std::string answer;
  for (const TokenId token : Encode(*vocabulary, reply)) {
    const ReasoningParser::Piece piece = frame->Read(token);
    reasoning += piece.reasoning;
    answer += piece.answer;
  }
  return fmt::format("{}{}|{}", reasoning, frame->held(), answer);
}

TEST(ThinkTags, TheTemplateTheModelOrNobodyOpensThem) {
  const Vocabularies tokens = WithThinkTokens();
  EXPECT_EQ(Sort(tokens, "A:<think>\n", "a<b</think>\n\n\nc</think>"), "a<b|\nc</think>");
  EXPECT_EQ(Sort(tokens, "A:", "<think>a</think>b"), "a|b");
  EXPECT_EQ(Sort(tokens, "A:", "\nb<think>c"), "|\nb<think>c");
  EXPECT_EQ(Sort(tokens, "A:<think>\n\n</think>\n\n", "<think>"), "no frame");
  EXPECT_EQ(Sort(tokens, "User: <think>\nA:", "b"), "|b");
  EXPECT_EQ(Sort(tokens, "A:", "<think>", {}), "no frame");
  EXPECT_EQ(Sort(tokens, "A:<think>", "a</think>b", {}), "a|b");
}

TEST(ThinkTags, TheClosingTagCountsInAnyPiecesAndNothingIsLost) {
  const Vocabularies tokens = WithTagsInPieces();
  EXPECT_EQ(Sort(tokens, "<think>", "</thin<</think>\n\nb"), "</thin<|b");
  EXPECT_EQ(Sort(tokens, "<think>", "</think>ab"), "|ab");
  EXPECT_EQ(Sort(tokens, "<think>", "a</think"), "a</think|");
  EXPECT_EQ(Sort(tokens, "A:", "b"), "no frame");
}

TEST(ThinkTags, UnderAConstraintNoTokenRunsFromTheTagIntoTheAnswer) {
  const Vocabularies tokens = WithTagsInPieces();
  const auto reasoning_format = ReasoningFormatFor(*tokens);
  const auto frame =
      reasoning_format->Open(Encode(*tokens, "<think>"), {.may_open_thinking = true});
  const auto allows = [&](const char* text) {
    return frame->Allowed(99)->Allows(Encode(*tokens, text)[0]);
  };
  EXPECT_TRUE(allows(">a"));
  for (const TokenId token : Encode(*tokens, "</think")) frame->Read(token);
  EXPECT_FALSE(allows(">a") || allows("<|return|>"));
  EXPECT_TRUE(allows(">\n") && allows(">"));
}

TEST(Harmony, EachChannelGoesToItsPart) {
  const Vocabularies tokens = WithHarmony();
  const std::string role = "<|start|>assistant";
  const std::string prompt = "<|start|>user<|message|>Hi<|end|>" + role;
  const std::string thought = "<|channel|>analysis<|message|>a<|end|>" + role;
  EXPECT_EQ(Sort(tokens, prompt, thought + "<|channel|>final<|message|>b"), "a|b");
  EXPECT_EQ(Sort(tokens, prompt, "<|channel|>final json<|message|>b"), "|b");
  EXPECT_EQ(Sort(tokens, prompt, thought + "<|channel|>commentary<|message|>c<|end|>"), "a\nc|");
  EXPECT_EQ(Sort(tokens, prompt, thought + " to=f<|channel|>commentary<|message|>{}"), "a|{}");
  EXPECT_EQ(Sort(tokens, prompt, "b"), "|b");
  EXPECT_EQ(Sort(tokens, prompt + "<|channel|>analysis<|message|>x", "a"), "a|");
  EXPECT_EQ(Sort(tokens, prompt + "<|channel|>final<|message|>", "b"), "|b");
  EXPECT_EQ(Sort(tokens, prompt + "<|channel|>commentary", " to=f<|message|>{}"), "|{}");
  EXPECT_EQ(Sort(tokens, "<|start|>user<|message|>Hi", "b"), "no frame");
  EXPECT_EQ(Sort(tokens, "Hi", "b"), "no frame");
}

TEST(Harmony, AnyHeaderOfThePromptIsClosedBeforeTheAnswer) {
  const Vocabularies tokens = WithHarmony();
  const auto reasoning_format = ReasoningFormatFor(*tokens);
  for (const auto& [header, way] :
       {std::pair("commentary to=functions.f json", "<|message|>"),
        {"final json", "<|message|>"},
        {"commentary", "<|message|><|end|><|start|>assistant<|channel|>final<|message|>"}}) {
    const std::string prompt = std::string("<|start|>assistant<|channel|>") + header;
    const auto frame = reasoning_format->Open(Encode(*tokens, prompt), {});
    EXPECT_EQ(frame->TokensToAnswer(), Encode(*tokens, way)) << header;
    EXPECT_EQ(frame->Allowed(99)->AllowedCount(), 1) << header;
  }
}

struct Case {
  std::string name;
  Vocabularies (*vocabulary)();
  std::string prompt;
  int least_budget;  // For three letters.
  std::string open;  // The thinking stands between these two.
  std::string close;
  std::string shape;  // Of the whole reply, as a POSIX pattern.
};

void PrintTo(const Case& each, std::ostream* out) { *out << each.name; }

class ReasoningTest : public testing::TestWithParam<Case> {
 protected:
  // The model's own tokens are too few to matter, so it is made to like the others.
  static TinyModel Model() {
    TinyModel model;
    std::string& head = model.tensors["lm_head.weight"].bytes;
    for (size_t i = (kEndToken + 1) * 44 * 2 + 1; i < head.size(); i += 2) ++head[i];
    return model;
  }

  Request RequestOf(uint64_t seed, int max_token_count) const {
    std::vector<TokenId> prompt = PromptOf(static_cast<int>(seed % 50) + 1);
    for (const TokenId token : Encode(*vocabulary_, GetParam().prompt)) prompt.push_back(token);
    return {.prompt = prompt,
            .reply_form = {.may_open_thinking = true},
            .sampling = {.temperature = 3, .seed = seed},
            .max_token_count = max_token_count,
            .masks = LettersOf({.min_count = 3,
                                .max_count = 5,
                                .late_poll_count = static_cast<int>(seed % 3),
                                .token_count = vocabulary_->token_count()}),
            .may_force_end = true};
  }

  std::string Spelled(const Reply& reply) const {
    std::string text;
    for (const TokenId token : reply.tokens) text += vocabulary_->bytes(token);
    return text;
  }

  Vocabularies vocabulary_ = GetParam().vocabulary();
  std::unique_ptr<Engine> engine_ = StartEngine({}, Model(), vocabulary_);
};

TEST_P(ReasoningTest, TheAnswerIsValidUnderEveryBudgetAndTheThinkingComesApart) {
  const Case& each = GetParam();
  int thought_count = 0;
  for (int seed = 0; seed < 150; ++seed) {
    const int budget = each.least_budget + seed % 60;
    const auto reply = Submit(*engine_, RequestOf(seed, budget));
    ASSERT_OK(reply->Wait());
    std::string whole = Spelled(*reply);
    const size_t open = whole.find(each.open);
    std::string thought;
    if (open != std::string::npos) {
      const size_t begin = open + each.open.size();
      thought = whole.substr(begin, whole.find(each.close, begin) - begin);
      whole.erase(begin, thought.size());
    }
    thought_count += thought.size() > 1 ? 1 : 0;
    EXPECT_THAT(whole, MatchesRegex(each.shape + reply->text + "<[|]return[|]>")) << seed;
    EXPECT_THAT(reply->text, MatchesRegex("[a-z]{3,5}")) << seed;
    EXPECT_EQ(reply->reasoning, ReplaceInvalidUtf8(thought)) << seed;
    EXPECT_LE(reply->tokens.size(), budget);
    EXPECT_EQ(reply->Wait()->reasoning_token_count, reply->tokens.size() - reply->text.size() - 1);
  }
  EXPECT_GT(thought_count, 3);
}

TEST_P(ReasoningTest, ABudgetTooSmallToReachTheAnswerIsRefused) {
  EXPECT_THAT(ErrorOf(engine_->Submit(RequestOf(0, GetParam().least_budget - 1), nullptr)),
              HasSubstr("a short sentence of the constraint takes 4 tokens"));
}

INSTANTIATE_TEST_SUITE_P(Frames, ReasoningTest,
                         testing::Values(Case{"OpenedByTheTemplate", WithThinkTokens, "<think>\n",
                                              7, "", "</think>", "</think>\n?\n?"},
                                         Case{"OpenedByTheModel", WithThinkTokens, "A:", 4,
                                              "<think>", "</think>", "(<think></think>\n?\n?)?"},
                                         Case{"InPieces", WithTagsInPieces, "<think>", 9, "",
                                              "</think>", "</think>\n?\n?"},
                                         Case{"Harmony", WithHarmony, "<|start|>assistant", 11,
                                              "analysis<|message|>", "<|end|>",
                                              "(<.channel.>analysis<.message.><.end.><.start.>"
                                              "assistant)?<.channel.>final<.message.>"}),
                         testing::PrintToStringParamName());

TEST(Reasoning, ItsOwnBudgetEndsItNaturallyAndTheRequestsDoesNot) {
  const Vocabularies tokens = WithTagsInPieces();
  const std::unique_ptr<Engine> engine = StartEngine({}, {}, tokens);
  const auto run = [&](std::optional<int> budget, bool is_constrained, bool may_force_end = true) {
    const Letters::Spec spec = {
        .min_count = 3, .max_count = 3, .token_count = tokens->token_count()};
    auto reply = Submit(*engine, {.prompt = Encode(*tokens, "<think>"),
                                  .max_token_count = 30,
                                  .max_reasoning_token_count = budget,
                                  .masks = is_constrained ? LettersOf(spec) : nullptr,
                                  .may_force_end = may_force_end});
    EXPECT_OK(reply->Wait());
    return reply;
  };
  const std::vector<TokenId> ending = Encode(*tokens, "\n</think>\n\n");
  for (const bool is_constrained : {false, true}) {
    const auto reply = run(6, is_constrained);
    EXPECT_THAT(std::span(reply->tokens).subspan(6, 5), testing::ElementsAreArray(ending));
    EXPECT_EQ(reply->Wait()->reasoning_token_count, 11);
    EXPECT_NE(reply->text, "");
  }
  EXPECT_EQ(run(0, true)->reasoning, "\n");
  EXPECT_EQ(run(6, true)->Wait()->finish_reason, FinishReason::kStop);
  EXPECT_EQ(run({}, true)->Wait()->finish_reason, FinishReason::kForcedEnd);
  EXPECT_EQ(run({}, true, false)->Wait()->finish_reason, FinishReason::kLength);
  EXPECT_EQ(run({}, false)->text, "");
}

}  // namespace
}  // namespace lockstep::compute
