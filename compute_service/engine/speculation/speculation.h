// Speculative decoding for one sequence: the draft tokens that run after its known ones, and
// whether the model has followed them so far. Not thread-safe.
//
// A pass computes logits after every token that it runs, draft tokens included. Each real token is
// still sampled from its own logits, under its own mask and with its own noise. If it equals the
// draft token at its position, the logits for the next position are there already, and another
// token is sampled without another pass. At the first difference the rest of the draft is thrown
// away. So a draft can change the speed, but never the output.
//
// For example, after `{"na` the draft is `me`, `":`, ` "`. If the model samples `me` and `":` and
// then ` null`, one pass has produced three tokens.
//
// A draft comes from the DraftPlanner and lasts for one pass. A request may instead bring its
// expected output, as a receipt does. That draft runs with the prompt, and lasts until the model
// diverges.

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "compute_service/engine/request.h"
#include "compute_service/engine/speculation/drafter.h"

namespace lockstep::compute {

// The Drafter's tokens, each with the probability that it and all before it are accepted.
struct Proposal {
  std::span<const TokenId> tokens;
  std::span<const float> chances;
};

class Speculation {
 public:
  // Without a drafter, only the request's expected tokens are used. `request.max_token_count` must
  // be set.
  Speculation(std::optional<Drafter> drafter, const Request& request, int vocabulary_token_count);

  // The position after the last draft token, or 0 if no draft token can be accepted any more.
  int end_position() const {
    return has_diverged_ ? 0 : first_position_ + static_cast<int>(draft_.size());
  }
  TokenId TokenAt(int position) const { return draft_[position - first_position_]; }
  // The draft tokens in the current pass. Expected tokens do not count.
  int draft_count() const { return has_expected_tokens_ ? 0 : static_cast<int>(draft_.size()); }
  bool has_expected_tokens() const { return has_expected_tokens_; }
  // Whether the last sampled token differs from the draft, or lies past its end.
  bool has_diverged() const { return has_diverged_; }
  bool needs_grammar_state() const { return drafter_ && drafter_->needs_grammar_state(); }

  // Calls Drafter::Propose.
  Proposal Propose(std::span<const TokenId> tokens, int max_count);
  // Makes these tokens the draft, from `position` on.
  void Start(int position, std::span<const TokenId> draft);

  // Compares a sampled token with the draft.
  void Observe(int position, TokenId token);
  // Commit is called when the observed token becomes final, and Rollback when it is dropped.
  void Commit();
  void Rollback() { has_diverged_ = false; }
  void EndPass();

  // These keep the drafter up to date with the constraint.
  void AdvanceConstraint(std::string_view bytes);
  void ReceiveState(const MaskState& state);

 private:
  std::optional<Drafter> drafter_;
  std::vector<TokenId> draft_;
  int first_position_;
  bool has_expected_tokens_;
  bool has_diverged_ = false;
};

}  // namespace lockstep::compute
