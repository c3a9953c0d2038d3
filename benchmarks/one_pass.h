// A model on a device, without the engine: each pass is one text, from an empty cache.

#pragma once

#include <memory>
#include <numeric>
#include <span>
#include <vector>

#include "common/base/rounding.h"
#include "compute_service/engine/devices.h"
#include "compute_service/model/forward.h"
#include "compute_service/model/rope_rows.h"
#include "compute_service/numerics/rope.h"

namespace lockstep::compute {

class OnePass {
 public:
  // For texts of up to `token_count` tokens, which replaces the sizes in `options`. A downgrade of
  // the other options is an error.
  static absl::StatusOr<OnePass> Create(const Checkpoint& checkpoint, EngineOptions options,
                                        int token_count) {
    const ModelSpec& spec = checkpoint.spec;
    options.prefill_chunk_token_count = token_count;
    options.kv_token_count = options.context_token_count = token_count;
    options.no_prefix_cache = true;
    options.max_batch_count = 1;
    ASSIGN_OR_RETURN(Plan plan, PlanForThisMachine(options, checkpoint));
    plan.max_batch_count = token_count;  // So that the device can take the head of every row.
    if (!plan.downgrades.empty()) return InvalidArgument("{}", plan.downgrades.begin()->second);
    ASSIGN_OR_RETURN(std::unique_ptr<Device> device, CreateDevice(plan, spec));
    ASSIGN_OR_RETURN(Weights weights, LoadWeights(checkpoint, plan.precision, *device));
    ASSIGN_OR_RETURN(const Activations activations,
                     Activations::Create(*device, spec, token_count, token_count));
    ASSIGN_OR_RETURN(KvCache cache, KvCache::Create(*device, spec.Attentions(), plan.kv));
    return OnePass(spec, token_count, std::move(device), std::move(weights), activations,
                   std::move(cache));
  }

  Device& device() const { return *device_; }
  int layer_count() const { return static_cast<int>(weights_.layers.size()); }

  // The residual after the first `layer_count` layers, [token, hidden].
  Tensor RunLayers(std::span<const TokenId> tokens, int layer_count) {
    const int row_count = static_cast<int>(tokens.size());
    const std::span<const int> pages =
        std::span(indices_).first(CeilDivide(row_count, kPageTokenCount));
    Run run = {.row_count = row_count};
    for (const Layer& layer : weights_.layers) run.pages[layer.attention.cache_group] = pages;
    run.pages[0] = pages;
    run.states.saves[run.states.save_count++] = {.position = row_count};
    if (row_count > short_rope_token_count_) run.rope_length = RopeLength::kLong;
    const Batch batch = {.runs = {&run, 1}, .tokens = tokens, .rope = rope_.For({&run, 1})};
    Weights cut = weights_;
    cut.layers.resize(layer_count);
    device_->RunPass(batch, GraphCapture::kNever,
                     [&] { Forward(device_->ops(), cut, batch, cache_, activations_); });
    return Residual(row_count);
  }

  Tensor Residual(int row_count) const { return activations_.residual.Rows(0, row_count); }

  // The logits that follow the residual's first rows, [token, vocabulary].
  Tensor RunHead(int row_count) {
    return Head(device_->ops(), weights_, std::span(indices_).first(row_count), activations_);
  }

 private:
  OnePass(const ModelSpec& spec, int token_count, std::unique_ptr<Device> device, Weights weights,
          const Activations& activations, KvCache cache)
      : device_(std::move(device)),
        weights_(std::move(weights)),
        activations_(activations),
        cache_(std::move(cache)),
        indices_(token_count),
        rope_(spec, token_count),
        short_rope_token_count_(spec.ShortRopeTokenCount().value_or(token_count)) {
    std::iota(indices_.begin(), indices_.end(), 0);
  }

  std::unique_ptr<Device> device_;
  Weights weights_;
  Activations activations_;
  KvCache cache_;
  std::vector<int> indices_;  // Of the rows, and of the pages.
  RopeRows rope_;
  int short_rope_token_count_;
};

inline absl::Status CheckTokens(std::span<const TokenId> tokens, const ModelSpec& spec) {
  for (const TokenId token : tokens) {
    if (token < 0 || token >= spec.token_count) {
      return InvalidArgument("the model has no token {}", token);
    }
  }
  return absl::OkStatus();
}

}  // namespace lockstep::compute
