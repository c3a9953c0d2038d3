// One sequence's draft while it is being put together.

#pragma once

#include "absl/container/inlined_vector.h"
#include "compute_service/engine/work.h"

namespace lockstep::compute {

// Makes sure that a sequence has pages for this many tokens, or returns false.
using GrowPages = absl::FunctionRef<bool(Sequence& sequence, int token_count)>;

struct Draft {
  int size() const { return static_cast<int>(tokens.size()); }
  // The position of the token that would be added next.
  int end_position() const { return work->sequence->token_count() + size(); }
  // The probability that all its tokens are accepted.
  float chance() const { return chances.empty() ? 1 : chances.back(); }

  // Whether the draft is a proper prefix of the proposal.
  bool has_proposed_token() const { return tokens.size() < proposal.tokens.size(); }
  // The probability of the proposal's next token once the draft is accepted, or 0 if there is none.
  float ProposedChance() const {
    if (!has_proposed_token()) return 0;
    return proposal.chances[size()] / (tokens.empty() ? 1 : proposal.chances[size() - 1]);
  }

  // `own_chance` assumes that the tokens before it are accepted.
  void Add(TokenId token, float own_chance) {
    if (has_proposed_token() && proposal.tokens[size()] != token) proposal = {};
    chances.push_back(chance() * own_chance);
    tokens.push_back(token);
  }
  void AddProposedToken() { Add(proposal.tokens[size()], ProposedChance()); }

  Work* work;
  int max_count;
  Proposal proposal;  // It is dropped once the draft departs from it.
  absl::InlinedVector<TokenId, kMaxDraftTokenCount> tokens;
  // For each token, the probability that it and all before it are accepted.
  absl::InlinedVector<float, kMaxDraftTokenCount> chances;
};

}  // namespace lockstep::compute
