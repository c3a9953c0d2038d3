// What drafts and the prefix cache must do on every back end.

#pragma once

#include <deque>

#include "tests/compute_service/engine/harness.h"

namespace lockstep::compute {

// The constraint of a fixed text in which each '?' stands for any letter.
class Form final : public MaskSource {
 public:
  explicit Form(std::string form) : form_(std::move(form)) {
    for (const char byte : form_) {
      const auto mask = std::make_shared<TokenMask>(kEndToken + 1);
      for (TokenId letter = 'a'; letter <= 'z' && byte == '?'; ++letter) mask->Allow(letter);
      if (byte != '?') mask->Allow(byte);
      masks_.push_back(mask);
    }
    const auto end = std::make_shared<TokenMask>(kEndToken + 1);
    end->Allow(kEndToken);
    masks_.push_back(end);
  }

  void Advance(TokenId token) override {
    EXPECT_TRUE(masks_[size_++]->Allows(token));
    if (prefetched_.empty() || prefetched_.front() != token) return prefetched_.clear();
    prefetched_.pop_front();
  }
  void Rollback() override {
    --size_;
    prefetched_.clear();
  }
  void PrefetchMasks(std::span<const TokenId> tokens) override {
    prefetched_.assign(tokens.begin(), tokens.end());
  }

  std::vector<std::shared_ptr<const TokenMask>> PrefetchedMasks() override {
    std::vector<std::shared_ptr<const TokenMask>> masks;
    for (size_t at = size_; const TokenId token : prefetched_) {
      if (at == form_.size() || !masks_[at]->Allows(token)) break;
      masks.push_back(masks_[++at]);
    }
    return masks;
  }

  std::optional<absl::StatusOr<MaskState>> Await(std::chrono::microseconds) override {
    std::string rest = form_.substr(size_);
    const std::string forced = rest.substr(0, rest.find('?'));
    std::ranges::replace(rest, '?', 'a');
    return MaskState{.mask = masks_[size_], .ending = *EncodeBytes(rest), .forced_bytes = forced};
  }

 private:
  const std::string form_;
  std::vector<std::shared_ptr<const TokenMask>> masks_;  // [size]
  size_t size_ = 0;
  std::deque<TokenId> prefetched_;
};

// Greedy and sampled, free and constrained, with rules that change at each token.
inline Request DraftedRequest(int index) {
  Request request = {.prompt = PromptOf(20 + 7 * index), .max_token_count = 60};
  if (index % 2 == 1) request.sampling = {.temperature = 0.3f, .seed = 5};
  if (index % 3 == 1) request.sampling.top_logprob_count = 2;
  if (index >= 2)
    request.masks = std::make_shared<Form>(R"({"name": "????", "of": ["??", "???"], "ok": true})");
  if (index == 4) request.penalties = {.frequency = 0.5f, .repetition = 1.3f};
  if (index == 5) request.logit_biases = {{'q', 2.f}};
  return request;
}

inline void ExpectDraftsToChangeNothing(EngineOptions options, const TinyModel& model) {
  constexpr int kCount = 6;
  options.fixed_draft_cost = 0;
  const auto plain = StartEngine({.device = "cpu", .no_drafts = true}, model);
  std::vector<std::shared_ptr<Reply>> expected;
  for (int index = 0; index < kCount; ++index) {
    ASSERT_OK(expected.emplace_back(Submit(*plain, DraftedRequest(index)))->Wait());
  }
  EXPECT_EQ(plain->counters().draft_token_total, 0);
  for (const int batch_count : {1, kCount}) {
    options.max_batch_count = batch_count;
    const auto engine = StartEngine(options, model);
    std::vector<std::shared_ptr<Reply>> replies(kCount);
    for (int i = 0; i < kCount; ++i) replies[i] = Submit(*engine, DraftedRequest(i));
    for (int i = 0; i < kCount; ++i) {
      EXPECT_EQ(replies[i]->Wait().value().digest, expected[i]->Wait()->digest) << i;
      EXPECT_EQ(replies[i]->logprobs, expected[i]->logprobs) << i;
    }
    const EngineCounters counters = engine->counters();
    EXPECT_GT(counters.accepted_token_total, 50);
    EXPECT_LT(counters.step_total, plain->counters().step_total - 50);
    EXPECT_EQ(counters.used_kv_block_count + counters.used_window_block_count, 0);
  }
}

// Between any two requests, one that fails fills free pages with NaN.
inline void ExpectThePrefixCacheToChangeNothing(EngineOptions options, TinyModel model,
                                                std::span<const int> prompt_token_counts) {
  model.tensors["model.embed_tokens.weight"].bytes.replace(0, 2, "\xC0\x7F");  // In token 0's row.
  if (model.config.contains("sliding_window")) model.config["sliding_window"] = 128;
  const auto cold = StartEngine({.device = "cpu", .no_prefix_cache = true}, model);
  options.kv_token_count = 2048;
  const auto engine = StartEngine(options, model);
  std::vector<TokenId> text = PromptOf(300);
  std::ranges::replace(text, 0, 1);
  for (int shared_count = 0; const int count : prompt_token_counts) {
    const Request request = {.prompt = {text.begin(), text.begin() + count},
                             .max_token_count = 3,
                             .logit_biases = {{0, -100.f}}};
    const Summary expected = Submit(*cold, request)->Wait().value();
    EXPECT_EQ(expected.reused_token_count, 0);
    for (const int kept_count : {shared_count, count - 1}) {
      EXPECT_FALSE(Submit(*engine, {.prompt = std::vector<TokenId>(100, 0)})->Wait().ok());
      const Summary summary = Submit(*engine, request)->Wait().value();
      EXPECT_EQ(summary.digest, expected.digest) << count;
      EXPECT_EQ(summary.reused_token_count, kept_count / kPageTokenCount * kPageTokenCount)
          << count;
    }
    shared_count = count;
  }
  EXPECT_EQ(engine->counters().used_kv_block_count + engine->counters().used_window_block_count, 0);
}

}  // namespace lockstep::compute
