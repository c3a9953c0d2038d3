// Collects the logprobs of a prompt's tokens, for a request that asks for them. Not thread-safe.

#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "compute_service/engine/request.h"

namespace lockstep::compute {

class PromptScorer {
 public:
  // `free_mask` allows every token that is in use.
  PromptScorer(const Request& request, std::shared_ptr<const TokenMask> free_mask)
      : end_position_(static_cast<int>(request.prompt.size())),
        scoring_(request.scoring.value_or(PromptScoring{.first_position = end_position_})),
        next_position_(scoring_.first_position),
        free_mask_(std::move(free_mask)) {}

  bool is_done() const { return next_position_ >= end_position_; }
  int next_position() const { return next_position_; }

  // Adds a query for each token still to be scored whose predecessor is among the first
  // `computed_count`, until there are `max_count` queries.
  void AddQueries(std::span<const TokenId> prompt, int computed_count, size_t max_count,
                  std::vector<SamplingQuery>& queries) const {
    for (int position = next_position_;
         position <= computed_count && position < end_position_ && queries.size() < max_count;
         ++position) {
      queries.push_back({.spec = {.top_logprob_count = scoring_.top_logprob_count},
                         .position = position,
                         .mask = free_mask_.get(),
                         .logprob_base = LogprobBase::kWholeRow,
                         .given = prompt[position]});
    }
  }

  void Accept(const Choice& choice) {
    scores_.push_back(
        {choice.logprob, {choice.top.begin(), choice.top.begin() + choice.top_count}});
    ++next_position_;
  }

  std::vector<ScoredToken> TakeScores() { return std::exchange(scores_, {}); }

 private:
  const int end_position_;
  const PromptScoring scoring_;
  int next_position_;
  const std::shared_ptr<const TokenMask> free_mask_;
  std::vector<ScoredToken> scores_;
};

}  // namespace lockstep::compute
