// A mask that is being built, held as cached groups of tokens plus single tokens. Its fingerprint
// is cheap to compute, so the bitmask is written out only if no mask with the same parts is cached.

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "grammar_service/mask/lexeme_tokens.h"

namespace lockstep::grammar {

struct MaskParts {
  // Adds the tokens of `other`, except those in `lost`.
  void AddExcept(MaskParts other, std::vector<TokenId> lost, int token_count);
  Fingerprint Identify() const;
  TokenMask Join(int token_count) const;

  absl::InlinedVector<std::shared_ptr<const LexemeTokens::Staying>, 4> groups;
  std::vector<TokenId> tokens;
  std::vector<TokenId> unverified;  // Tokens that must still be checked: see FrameRules.
  Work cached_work;                 // The original cost of the parts that came from the cache.
};

}  // namespace lockstep::grammar
