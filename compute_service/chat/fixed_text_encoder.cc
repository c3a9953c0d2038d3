#include "compute_service/chat/fixed_text_encoder.h"

namespace lockstep::compute {

FixedTextEncoder::FixedTextEncoder(const Vocabulary& vocabulary, std::string_view text) {
  for (TokenId token = 0; token < vocabulary.token_count(); ++token) {
    const TokenKind kind = vocabulary.kind(token);
    const std::string_view bytes = vocabulary.bytes(token);
    // Among tokens with equal bytes the last wins, since byte-fallback tokens come first and added
    // tokens last.
    if ((kind == TokenKind::kText || kind == TokenKind::kSpecial) &&
        text.find(bytes) != std::string_view::npos) {
      tokens_[bytes] = token;
    }
  }
}

std::optional<TokenId> FixedTextEncoder::Find(std::string_view part) const {
  const auto found = tokens_.find(part);
  return found == tokens_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<TokenId> FixedTextEncoder::Encode(std::string_view part) const {
  std::vector<TokenId> tokens;
  for (size_t size = part.size(); size > 0;) {
    if (const std::optional<TokenId> token = Find(part.substr(0, size))) {
      tokens.push_back(*token);
      part.remove_prefix(size);
      size = part.size();
    } else if (--size == 0) {
      return {};
    }
  }
  return tokens;
}

TokenMask MaskOfTextTokens(const Vocabulary& vocabulary) {
  TokenMask mask(vocabulary.token_count());
  for (TokenId token = 0; token < vocabulary.token_count(); ++token) {
    if (vocabulary.kind(token) == TokenKind::kText) mask.Allow(token);
  }
  return mask;
}

}  // namespace lockstep::compute
