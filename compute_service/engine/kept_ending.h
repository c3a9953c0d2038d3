// A known way to finish a constrained text, end token included, that fits the tokens left. It
// depends on the tokens taken and on the endings offered after each of them, and on nothing else.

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
  // For the empty text, whose state is `first`, and which comes after `lead_count` tokens at the
  // earliest. INVALID_ARGUMENT if the ending that the state offers does not fit the request's
  // budget.
  static absl::StatusOr<KeptEnding> Create(const MaskState& first, const Vocabulary& vocabulary,
                                           int max_token_count, int lead_count,
                                           EndTokenRules rules);

  // Keeps `ending`, whether or not it fits. The vocabulary must have an end token.
  KeptEnding(const Vocabulary& vocabulary, std::span<const TokenId> ending, EndTokenRules rules);

  // The room that it needs. The end token counts unless nothing else could follow.
  int token_count() const { return static_cast<int>(reversed_.size()) - (is_final_ ? 1 : 0); }

  // Moves past a token that leaves `left_count` tokens of the budget, and the constraint in
  // `state`. Returns false, and stays as it is, if no ending is known to fit then.
  bool Follow(TokenId token, const MaskState& state, int left_count);

  // Hands out the ending, a token at a time. The end token comes last.
  TokenId TakeNext();

 private:
  std::vector<TokenId> reversed_;
  bool is_end_token_optional_;
  bool is_final_ = false;
};

}  // namespace lockstep::compute
