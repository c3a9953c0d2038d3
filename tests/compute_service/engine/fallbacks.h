// What the precision fallbacks must do on every device.

#pragma once

#include "tests/compute_service/engine/harness.h"
#include "tests/support/weights.h"

namespace lockstep::compute {

// Multiplies some BF16 weights by 2^exponent.
inline void ScaleWeights(TinyModel::Tensor& tensor, int exponent, size_t first = 0,
                         size_t count = -1) {
  for (size_t i = first; i - first < count && 2 * i < tensor.bytes.size(); ++i) {
    const float value = std::ldexp(WidenAt(NumberType::kBf16, tensor.bytes.data(), i), exponent);
    tensor.bytes.replace(2 * i, 2, NarrowedTo(NumberType::kBf16, {&value, 1}));
  }
}

// Tokens 'a' and 'b' have nearly the same row of the head, and only they are allowed: in 16 bits
// their logits mostly tie, and 'a' wins.
inline void ExpectTheGateToPartCloseTokens(const std::string& device) {
  struct TwoLetters final : MaskSource {
    void Advance(TokenId) override {}
    void Rollback() override {}
    std::optional<absl::StatusOr<MaskState>> Await(std::chrono::microseconds) override {
      const auto mask = std::make_shared<TokenMask>(kEndToken + 1);
      for (const char letter : {'a', 'b'}) mask->Allow(letter);
      return MaskState{.mask = mask};
    }
  };
  TinyModel model;
  std::string& head = model.tensors["lm_head.weight"].bytes;
  head.replace('b' * 88, 88, head, 'a' * 88, 88);
  for (const auto& [letter, weight] : {std::pair('a', 0.f), {'b', 0x1p-14f}}) {
    head.replace(letter * 88, 2, NarrowedTo(NumberType::kBf16, {&weight, 1}));
  }
  const auto run = [&](EngineOptions options, std::optional<int> top_logprob_count = {}) {
    options.device = device;
    const auto engine = StartEngine(options, model);
    std::vector<std::shared_ptr<Reply>> replies(40);
    for (int i = 0; i < 40; ++i) {
      replies[i] = Submit(*engine, {.prompt = {i, 2 * i},
                                    .sampling = {.top_logprob_count = top_logprob_count},
                                    .max_token_count = 1,
                                    .masks = std::make_unique<TwoLetters>()});
    }
    std::string text;
    int margin_count = 0;
    for (const auto& reply : replies) {
      margin_count += reply->Wait().value().fallbacks.margin_count;
      text += reply->text;
    }
    EXPECT_EQ(engine->counters().margin_fallback_total, margin_count);
    return std::pair(text, margin_count);
  };
  const auto [exact, exact_count] = run({});
  EXPECT_EQ(exact_count, 0);
  for (const char* precision : {"bf16", "fp16"}) {
    SCOPED_TRACE(precision);
    const auto [rounded, ungated_count] = run({.precision = precision, .margin = 0});
    EXPECT_EQ(ungated_count, 0);
    EXPECT_NE(rounded, exact);
    EXPECT_EQ(run({.precision = precision}), std::pair(exact, 40));
    EXPECT_EQ(run({.precision = precision}, 2), std::pair(exact, 40));
  }
}

inline void ExpectOverflowToBeRedone(const std::string& device) {
  const auto run = [&](const TinyModel& model, EngineOptions options, std::vector<TokenId> prompt) {
    options.device = device;
    const auto engine = StartEngine(options, model);
    const auto request = [](std::vector<TokenId> tokens) {
      return Request{.prompt = std::move(tokens),
                     .sampling = {.top_logprob_count = 0},
                     .max_token_count = 6,
                     .masks = LettersOf({.min_count = 5}),
                     .may_force_end = true};
    };
    const auto reply = Submit(*engine, request(std::move(prompt)));
    const auto beside = Submit(*engine, request({'x', 'y'}));
    EXPECT_OK(reply->Wait());
    const int total = reply->Wait().value().fallbacks.overflow_count +
                      beside->Wait().value().fallbacks.overflow_count;
    EXPECT_EQ(engine->counters().overflow_fallback_total, total);
    return std::pair(reply, beside);
  };
  const auto expect_close_to_fp32 = [&](const TinyModel& model, const std::vector<TokenId>& prompt,
                                        int overflow_count, int overflow_count_beside) {
    const auto exact = run(model, {}, prompt).first;
    const auto [reply, beside] =
        run(model, {.precision = "fp16", .prefill_chunk_token_count = 40}, prompt);
    EXPECT_EQ(reply->tokens, exact->tokens);
    EXPECT_THAT(reply->logprobs, testing::Pointwise(testing::FloatNear(0.05), exact->logprobs));
    EXPECT_EQ(reply->Wait()->fallbacks.overflow_count, overflow_count);
    EXPECT_EQ(beside->Wait()->fallbacks.overflow_count, overflow_count_beside);
  };

  // In every step, though each weight fits.
  TinyModel always;
  ScaleWeights(always.tensors["model.layers.0.mlp.down_proj.weight"], 18);
  expect_close_to_fp32(always, std::vector<TokenId>(9, 'q'), 7, 7);

  // At token 0 alone, whose weights do not fit. It stands in the last chunk, or in an earlier one.
  TinyModel once = TinyModel::GptOss();
  ScaleWeights(once.tensors["model.embed_tokens.weight"], 20, 0, 64);
  for (const int position : {99, 3}) {
    std::vector<TokenId> prompt(100, 'q');
    prompt[position] = 0;
    expect_close_to_fp32(once, prompt, 1, 0);
  }
}

}  // namespace lockstep::compute
