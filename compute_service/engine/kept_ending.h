// Holds an ending: a run of tokens, with the end token last, that completes a constrained output
// within the remaining budget. The choice of ending depends only on the generated tokens and on the
// endings that the grammar service offered after each of them.

#pragma once

#include <span>
#include <vector>

#include "common/base/status.h"
#include "common/tokens/vocabulary.h"
#include "compute_service/engine/mask_source.h"
#include "compute_service/engine/request.h"

namespace lockstep::compute {

class KeptEnding {
 public:
  // Starts with the ending of the empty output, whose grammar state is `first`. At least
  // `lead_count` tokens come before the answer. Returns INVALID_ARGUMENT if the offered ending does
  // not fit the request's budget.
  static absl::StatusOr<KeptEnding> Create(const MaskState& first, const Vocabulary& vocabulary,
                                           int max_token_count, int lead_count,
                                           EndTokenRules rules);

  // Keeps `ending`, whether or not it fits. The vocabulary must have an end token.
  KeptEnding(const Vocabulary& vocabulary, std::span<const TokenId> ending, EndTokenRules rules);

  // How much of the budget the ending needs. The end token counts, unless no other token could
  // follow.
  int token_count() const { return static_cast<int>(reversed_.size()) - (is_final_ ? 1 : 0); }

  // Advances past `token`, after which `left_count` tokens of the budget remain and the constraint
  // is in `state`. If no known ending fits then, returns false and changes nothing.
  bool Follow(TokenId token, const MaskState& state, int left_count);

  // Hands out the ending, a token at a time. The end token comes last.
  TokenId TakeNext();

 private:
  std::vector<TokenId> reversed_;
  bool is_end_token_optional_;
  bool is_final_ = false;
};

}  // namespace lockstep::compute
