// What the prefix cache keeps of recurrent states, and that it changes no result.

#include "tests/compute_service/engine/golden.h"
#include "tests/compute_service/engine/reuse.h"

namespace lockstep::compute {
namespace {

class RecurrentTest : public testing::Test {
 protected:
  // Returns how many tokens were reused, and appends the reply to the prompt.
  int Ask(std::vector<TokenId>& prompt, int token_count = 1) {
    const Request request = {
        .prompt = prompt, .max_token_count = token_count, .min_token_count = token_count};
    const auto reply = Submit(*engine_, request);
    EXPECT_EQ(reply->Wait().value().digest, Submit(*cold_, request)->Wait().value().digest);
    EXPECT_EQ(engine_->counters().used_state_count, 0);
    prompt.insert(prompt.end(), reply->tokens.begin(), reply->tokens.end());
    return reply->Wait()->reused_token_count;
  }

  static std::vector<TokenId> Turns(std::initializer_list<int> token_counts) {
    std::vector<TokenId> prompt;
    for (const int count : token_counts) {
      std::ranges::copy(PromptOf(count), std::back_inserter(prompt));
      prompt.push_back(kEndToken);
    }
    return prompt;
  }

  const std::unique_ptr<Engine> cold_ = StartEngine({.no_prefix_cache = true}, TinyModel::Qwen35());
  std::unique_ptr<Engine> engine_ = StartEngine({}, TinyModel::Qwen35());
};

TEST_F(RecurrentTest, ASecondTurnGoesOnFromTheEndOfTheReply) {
  std::vector<TokenId> chat = PromptOf(100);
  EXPECT_EQ(Ask(chat, 70), 0);
  std::ranges::copy(PromptOf(30), std::back_inserter(chat));
  EXPECT_EQ(Ask(chat), 160);
}

TEST_F(RecurrentTest, ASecondTurnThatRewritesTheReplyGoesOnFromTheEndOfThePrompt) {
  std::vector<TokenId> chat = PromptOf(110);
  EXPECT_EQ(Ask(chat, 70), 0);
  chat[107] ^= 1;
  EXPECT_EQ(Ask(chat), 96);
}

TEST_F(RecurrentTest, ChatsShareTheirSystemPrompt) {
  std::vector<TokenId> first = Turns({140, 90});
  std::vector<TokenId> second = Turns({140, 91});
  EXPECT_EQ(Ask(first), 0);
  EXPECT_EQ(Ask(second), 128);
}

TEST_F(RecurrentTest, ThePlaceWhereTwoPromptsPartedServesAThird) {
  for (const TokenId token : {1, 2, 3}) {
    std::vector<TokenId> prompt = PromptOf(250);
    prompt[130] = token;
    EXPECT_EQ(Ask(prompt), token == 3 ? 128 : 0);
  }
}

TEST_F(RecurrentTest, NoMoreStatesAreKeptThanAskedFor) {
  engine_ = StartEngine({.prefix_state_count = 2}, TinyModel::Qwen35());
  for (const auto& [count, reused_count] :
       {std::pair(110, 0), {111, 0}, {112, 0}, {112, 96}, {110, 0}}) {
    std::vector<TokenId> prompt = PromptOf(count);
    EXPECT_EQ(Ask(prompt), reused_count) << count;
  }
}

TEST_F(RecurrentTest, SamplesThatArriveTogetherComputeTheirPromptOnce) {
  std::vector<std::shared_ptr<Reply>> replies(4);
  for (auto& reply : replies) reply = Submit(*engine_, GoldenRequest(4, 0));
  for (const auto& reply : replies) {
    EXPECT_EQ(reply->Wait().value().digest, kQwen35Digests[4]);
    EXPECT_EQ(reply->Wait()->reused_token_count, reply == replies[0] ? 0 : 224);
  }
}

TEST_F(RecurrentTest, AForcedEndingIsTheSameUnderAnySettings) {
  engine_ =
      StartEngine({.prefill_chunk_token_count = 7, .kv_token_count = 128}, TinyModel::Qwen35());
  for (int count = 20; count < 20 + kPageTokenCount; ++count) {
    const auto request = [&] {
      Request own = {.prompt = PromptOf(count),
                     .max_token_count = 20,
                     .masks = LettersOf({.min_count = 19, .late_poll_count = count % 3})};
      own.may_force_end = true;
      own.logit_biases = {{kEndToken, -100.f}};
      return own;
    };
    EXPECT_EQ(Submit(*engine_, request())->Wait().value().digest,
              Submit(*cold_, request())->Wait().value().digest)
        << count;
  }
}

TEST(Recurrent, DraftsChangeNoOutput) {
  ExpectDraftsToChangeNothing({.device = "cpu"}, TinyModel::Qwen35());
  ExpectDraftsToChangeNothing({.device = "cpu", .kv_token_count = 200}, TinyModel::Qwen35());
}

}  // namespace
}  // namespace lockstep::compute
