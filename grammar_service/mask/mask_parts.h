// A mask in the making. It is written out only if no mask of the same parts exists.

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "grammar_service/mask/lexeme_tokens.h"

namespace lockstep::grammar {

struct MaskParts {
  // Adds the tokens of `other` but those that are `lost`.
  void AddExcept(MaskParts other, std::vector<TokenId> lost, int token_count);
  Fingerprint Identify() const;
  TokenMask Join(int token_count) const;

  absl::InlinedVector<std::shared_ptr<const LexemeTokens::Staying>, 4> groups;
  std::vector<TokenId> tokens;
  std::vector<TokenId> unverified;  // Allowed on a guess: see FrameRules.
  int64_t lowest_height = 0;        // It depends on no stack node below.
  Work cached_work;                 // What others did for the parts that came from the cache.
};

}  // namespace lockstep::grammar
