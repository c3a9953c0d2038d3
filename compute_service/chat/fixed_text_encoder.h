// Tokenizes substrings of one fixed text, such as a closing tag, by greedy longest match. Control
// tokens are matched too. Immutable.

#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "common/tokens/vocabulary.h"

namespace lockstep::compute {

class FixedTextEncoder {
 public:
  // `vocabulary` must outlive this.
  FixedTextEncoder(const Vocabulary& vocabulary, std::string_view text);

  // The token that is exactly `part`.
  std::optional<TokenId> Find(std::string_view part) const;

  // Returns no tokens if the vocabulary cannot cover `part`.
  std::vector<TokenId> Encode(std::string_view part) const;

 private:
  std::map<std::string_view, TokenId> tokens_;
};

// The tokens that free reasoning may consist of.
TokenMask MaskOfTextTokens(const Vocabulary& vocabulary);

}  // namespace lockstep::compute
