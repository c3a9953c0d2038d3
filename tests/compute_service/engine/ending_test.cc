// A constrained text ends validly within its budget, and says when the ending was not the model's.

#include <algorithm>

#include "compute_service/engine/kept_ending.h"
#include "tests/compute_service/engine/harness.h"

namespace lockstep::compute {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;

// A text of letters, in which a to m open a bracket and n to z close one, and then a full stop. So
// the ending's length goes up and down with the model's choices.
class Brackets final : public MaskSource {
 public:
  explicit Brackets(int late_poll_count) : late_poll_count_(late_poll_count) {}

  static int DepthOf(std::string_view text) {
    return static_cast<int>(
        std::ranges::count_if(text, [](char c) { return c >= 'a' && c < 'n'; }) -
        std::ranges::count_if(text, [](char c) { return c >= 'n'; }));
  }

  void Advance(TokenId token) override {
    text_ += static_cast<char>(token);
    poll_count_ = 0;
  }
  void Rollback() override { text_.pop_back(); }

  std::optional<absl::StatusOr<MaskState>> Await(std::chrono::microseconds) override {
    if (poll_count_++ < late_poll_count_) return std::nullopt;
    const auto mask = std::make_shared<TokenMask>(kEndToken + 1);
    std::vector<TokenId> ending(DepthOf(text_), 'z');
    if (text_.ends_with('.')) {
      mask->Allow(kEndToken);
    } else {
      for (TokenId letter = 'a'; letter <= (ending.empty() ? 'm' : 'z'); ++letter)
        mask->Allow(letter);
      if (ending.empty()) mask->Allow('.');
      ending.push_back('.');
    }
    return MaskState{.mask = mask, .ending = ending};
  }

 private:
  const int late_poll_count_;
  std::string text_;
  int poll_count_ = 0;
};

// Allows only the given tokens.
class Script final : public MaskSource {
 public:
  explicit Script(std::vector<TokenId> tokens) : tokens_(std::move(tokens)) {}

  void Advance(TokenId) override { ++count_; }
  void Rollback() override { --count_; }
  std::optional<absl::StatusOr<MaskState>> Await(std::chrono::microseconds) override {
    const auto mask = std::make_shared<TokenMask>(kEndToken + 1);
    mask->Allow(tokens_.at(count_));
    return MaskState{.mask = mask};
  }

 private:
  const std::vector<TokenId> tokens_;
  size_t count_ = 0;
};

// Prompts and budgets put the dropped token on both sides of a page's edge.
Request BracketRequest(int index, int late_poll_count = 0) {
  return {
      .prompt = PromptOf(1 + index * 7 % 60),
      .sampling = {.temperature = 3, .seed = static_cast<uint64_t>(index), .top_logprob_count = 0},
      .max_token_count = 2 + index,
      .masks = std::make_unique<Brackets>(late_poll_count),
      .may_force_end = true};
}

constexpr int kBracketRequestCount = 40;

TEST(Ending, TheModelWritesFreelyUntilItsNextTokenWouldLeaveNoEnding) {
  const std::unique_ptr<Engine> engine = StartEngine();
  int forced_count = 0;
  for (int index = 0; index < kBracketRequestCount; ++index) {
    SCOPED_TRACE(index);
    const auto reply = Submit(*engine, BracketRequest(index));
    ASSERT_OK_AND_ASSIGN(const Summary summary, reply->Wait());
    Request unsteered = BracketRequest(index);
    unsteered.may_force_end = false;
    unsteered.end_token.is_optional = false;  // These masks call no ending final.
    const auto free = Submit(*engine, std::move(unsteered));
    ASSERT_OK(free->Wait());
    if (free->Wait()->finish_reason == FinishReason::kStop) {
      EXPECT_EQ(summary.finish_reason, FinishReason::kStop);
      EXPECT_EQ(summary.digest, free->Wait()->digest);
      EXPECT_EQ(summary.forced_token_count, 0);
      continue;
    }
    ++forced_count;
    const auto needed_after = [&](int count) {
      const std::string text = free->text.substr(0, count);
      return count + Brackets::DepthOf(text) + (text.ends_with('.') ? 1 : 2);
    };
    int kept = 0;
    while (needed_after(kept + 1) <= summary.max_token_count) ++kept;
    const std::string head = free->text.substr(0, kept);
    EXPECT_EQ(reply->text, head + std::string(Brackets::DepthOf(head), 'z') + '.');
    EXPECT_EQ(reply->tokens.back(), kEndToken);
    EXPECT_EQ(summary.finish_reason, FinishReason::kForcedEnd);
    EXPECT_EQ(summary.generated_token_count, needed_after(kept));
    EXPECT_EQ(summary.forced_token_count, needed_after(kept) - kept);
    EXPECT_THAT(std::vector(reply->logprobs.begin() + kept, reply->logprobs.end()), Each(0));

    // The dropped token leaves no trace in the digest or the KV cache.
    Request replay = BracketRequest(index);
    replay.masks = std::make_unique<Script>(reply->tokens);
    replay.may_force_end = false;
    EXPECT_EQ(Submit(*engine, std::move(replay))->Wait().value().digest, summary.digest);
  }
  EXPECT_GT(forced_count, kBracketRequestCount / 2);
  EXPECT_LT(forced_count, kBracketRequestCount);
}

TEST(Ending, ItIsTheSameInABatchWithLateMasksAndPreemption) {
  const std::unique_ptr<Engine> calm = StartEngine();
  const std::unique_ptr<Engine> busy =
      StartEngine({.prefill_chunk_token_count = 9, .kv_token_count = 160});
  std::vector<std::shared_ptr<Reply>> replies;
  replies.reserve(kBracketRequestCount);
  for (int index = 0; index < kBracketRequestCount; ++index) {
    replies.push_back(Submit(*busy, BracketRequest(index, index % 4)));
  }
  for (int index = 0; index < kBracketRequestCount; ++index) {
    const auto alone = Submit(*calm, BracketRequest(index));
    ASSERT_OK_AND_ASSIGN(const Summary expected, alone->Wait());
    ASSERT_OK_AND_ASSIGN(const Summary summary, replies[index]->Wait());
    EXPECT_EQ(summary.digest, expected.digest) << index;
    EXPECT_EQ(summary.finish_reason, expected.finish_reason) << index;
    EXPECT_EQ(replies[index]->logprobs, alone->logprobs) << index;
  }
  EXPECT_GT(busy->counters().preemption_total, 0);
  EXPECT_EQ(busy->counters().used_kv_block_count, 0);
}

TEST(Ending, ABudgetWithoutRoomForTheEndTokenIsRefusedWithBothNumbers) {
  const std::unique_ptr<Engine> engine = StartEngine();
  const auto request = [](int late_poll_count) {
    return Request{.prompt = {1},
                   .max_token_count = 9,
                   .masks = LettersOf({.min_count = 9, .late_poll_count = late_poll_count}),
                   .may_force_end = true};
  };
  const auto names_both = AllOf(HasSubstr("budget is 9"), HasSubstr("takes 10 tokens"));
  EXPECT_THAT(ErrorOf(engine->Submit(request(0), std::make_shared<Reply>())), names_both);
  EXPECT_EQ(engine->counters().step_total, 0);
  EXPECT_THAT(ErrorOf(Submit(*engine, request(3))->Wait()), names_both);
}

TEST(Ending, AStopStringInTheLastTokenIsANaturalEnd) {
  const std::unique_ptr<Engine> engine = StartEngine();
  Request request = {.prompt = {1},
                     .max_token_count = 6,
                     .masks = LettersOf({.min_count = 5}),
                     .may_force_end = true};
  for (char letter = 'a'; letter <= 'z'; ++letter) request.stop_strings.emplace_back(1, letter);
  const auto reply = Submit(*engine, std::move(request));
  ASSERT_OK(reply->Wait());
  EXPECT_EQ(reply->Wait()->finish_reason, FinishReason::kStop);
  EXPECT_THAT(reply->text, MatchesRegex("[a-z]{5}"));
  EXPECT_NE(reply->tokens.back(), kEndToken);
}

TEST(Ending, AReplayTakesAGivenEndingThatTheMasksAllowAndThenStops) {
  const std::unique_ptr<Engine> engine = StartEngine();
  Request free = BracketRequest(30);
  free.may_force_end = false;
  const auto written = Submit(*engine, std::move(free));
  ASSERT_OK(written->Wait());
  const auto replay = [&](const std::string& ending) {
    Request request = BracketRequest(30);
    request.expected_tokens = {written->tokens[0]};
    request.expected_tokens.insert(request.expected_tokens.end(), ending.begin(), ending.end());
    request.expected_tokens.push_back(kEndToken);
    request.replay = {.given_ending_count = static_cast<int>(ending.size()) + 1};
    return Submit(*engine, std::move(request));
  };
  // The constraint itself would offer "z.".
  const std::string ending = written->text[1] == 'a' ? "bnn." : "ann.";
  const auto given = replay(ending);
  ASSERT_OK_AND_ASSIGN(const Summary summary, given->Wait());
  EXPECT_EQ(given->text, written->text[0] + ending);
  EXPECT_EQ(summary.finish_reason, FinishReason::kForcedEnd);
  EXPECT_EQ(summary.forced_token_count, 5);
  EXPECT_THAT(replay(".")->Wait().status().ToString(), HasSubstr("its mask forbids"));
}

TEST(KeptEnding, AFinalOneNeedsNoRoomForTheEndToken) {
  const MaskState first = {.ending = std::vector<TokenId>{1, 2}, .is_ending_final = true};
  const auto vocabulary = Vocabulary::OfBytes();
  EXPECT_FALSE(KeptEnding::Create(first, *vocabulary, 1, 0, {}).ok());
  EXPECT_FALSE(KeptEnding::Create(first, *vocabulary, 2, 0, {.is_optional = false}).ok());
  ASSERT_OK_AND_ASSIGN(KeptEnding ending, KeptEnding::Create(first, *vocabulary, 2, 0, {}));
  EXPECT_FALSE(ending.Follow(9, {.ending = std::vector<TokenId>{7}}, 1));
  EXPECT_TRUE(ending.Follow(9, {.ending = std::vector<TokenId>{7}, .is_ending_final = true}, 1));
  EXPECT_EQ(ending.TakeNext(), 7);
}

TEST(KeptEnding, ItsRestIsKeptWhereTheOfferIsLongerOrMissing) {
  const auto offer = [](std::vector<TokenId> tokens) { return MaskState{.ending = tokens}; };
  ASSERT_OK_AND_ASSIGN(KeptEnding ending,
                       KeptEnding::Create(offer({1, 2, 3}), *Vocabulary::OfBytes(), 4, 0, {}));
  EXPECT_FALSE(ending.Follow(9, offer({7, 7, 7}), 3));
  EXPECT_FALSE(ending.Follow(9, {}, 3));
  EXPECT_TRUE(ending.Follow(1, offer({7, 7, 7}), 3));
  EXPECT_TRUE(ending.Follow(2, {}, 2));
  EXPECT_EQ(ending.TakeNext(), 3);
  EXPECT_EQ(ending.TakeNext(), kEndToken);
}

}  // namespace
}  // namespace lockstep::compute
