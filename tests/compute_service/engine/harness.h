// Runs the real engine on the tiny model, with a byte for a token.

#pragma once

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "compute_service/engine/engine.h"
#include "tests/support/random.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"

namespace lockstep::compute {

inline constexpr TokenId kEndToken = 256;

class Reply final : public Listener {
 public:
  void OnToken(GeneratedToken token) override {
    tokens.push_back(token.id);
    text += token.text;
    reasoning += token.reasoning;
    if (token.logprob) logprobs.push_back(*token.logprob);
  }
  void OnFinish(absl::StatusOr<Summary> summary) override {
    promise_.set_value(std::move(summary));
  }

  // The other members may be read once this has returned.
  const absl::StatusOr<Summary>& Wait() const { return future_.get(); }

  RequestId id = 0;
  std::vector<TokenId> tokens;
  std::string text;
  std::string reasoning;
  std::vector<float> logprobs;

 private:
  std::promise<absl::StatusOr<Summary>> promise_;
  std::shared_future<absl::StatusOr<Summary>> future_ = promise_.get_future();
};

inline absl::StatusOr<std::vector<TokenId>> EncodeBytes(std::string_view bytes) {
  std::vector<TokenId> tokens;
  for (const char byte : bytes) tokens.push_back(static_cast<uint8_t>(byte));
  return tokens;
}

inline std::unique_ptr<Engine> StartEngine(
    const EngineOptions& options = {}, const TinyModel& model = {},
    std::shared_ptr<const Vocabulary> vocabulary = Vocabulary::OfBytes()) {
  const TemporaryFolder folder;
  model.WriteTo(folder);
  return Engine::Create(folder.path(), std::move(vocabulary), options, EncodeBytes).value();
}

inline std::unique_ptr<Engine> StartWithDraftModel(
    const EngineOptions& options, const TinyModel& model, const TinyModel& draft,
    std::shared_ptr<const Vocabulary> vocabulary = Vocabulary::OfBytes()) {
  const TemporaryFolder folder;
  const TemporaryFolder draft_folder;
  model.WriteTo(folder);
  draft.WriteTo(draft_folder);
  return Engine::Create(folder.path(), std::move(vocabulary), options, EncodeBytes,
                        draft_folder.path())
      .value();
}

inline std::shared_ptr<Reply> Submit(Engine& engine, Request request) {
  auto reply = std::make_shared<Reply>();
  reply->id = engine.Submit(std::move(request), reply).value();
  return reply;
}

inline std::vector<TokenId> PromptOf(int token_count) {
  Random random(token_count);
  std::vector<TokenId> prompt(token_count);
  for (TokenId& token : prompt) token = random.Between(0, 255);
  return prompt;
}

// The constraint [a-z]{N}, for N within a range, whose masks come as late as a test likes.
class Letters final : public MaskSource {
 public:
  struct Spec {
    size_t min_count = 0;
    size_t max_count = 1000;
    int late_poll_count = 0;                       // Before each mask.
    std::optional<size_t> failing_count;           // The service dies after this many letters.
    std::shared_ptr<std::atomic<bool>> held_back;  // While true, no mask comes.
    int token_count = kEndToken + 1;
  };

  explicit Letters(Spec spec) : spec_(std::move(spec)) {}

  void Advance(TokenId token) override {
    EXPECT_TRUE(token >= 'a' && token <= 'z') << token;
    ++count_;
    poll_count_ = 0;
  }

  void Rollback() override { --count_; }

  std::optional<absl::StatusOr<MaskState>> Await(std::chrono::microseconds) override {
    if ((spec_.held_back && *spec_.held_back) || poll_count_++ < spec_.late_poll_count)
      return std::nullopt;
    if (count_ == spec_.failing_count) return Unavailable("the grammar service is gone");
    const auto mask = std::make_shared<TokenMask>(spec_.token_count);
    for (TokenId letter = 'a'; letter <= 'z' && count_ < spec_.max_count; ++letter)
      mask->Allow(letter);
    if (count_ < spec_.min_count) {
      return MaskState{.mask = mask, .ending = std::vector<TokenId>(spec_.min_count - count_, 'a')};
    }
    mask->Allow(kEndToken);
    return MaskState{
        .mask = mask, .complete_sizes_bytes = {count_}, .ending = std::vector<TokenId>()};
  }

 private:
  Spec spec_;
  size_t count_ = 0;
  int poll_count_ = 0;
};

inline std::unique_ptr<MaskSource> LettersOf(Letters::Spec spec) {
  return std::make_unique<Letters>(std::move(spec));
}

}  // namespace lockstep::compute
