#include "common/tokens/vocabulary.h"

#include "common/base/hash.h"

namespace lockstep {

absl::StatusOr<std::shared_ptr<const Vocabulary>> Vocabulary::Create(
    std::span<const Token> tokens) {
  if (tokens.empty() || tokens.size() > kMaxTokenCount) {
    return InvalidArgument("a vocabulary has 1 to {} tokens, not {}", kMaxTokenCount,
                           tokens.size());
  }
  Vocabulary vocabulary;
  Hasher hasher;
  for (const Token& token : tokens) {
    const TokenId id = vocabulary.token_count();
    if (token.bytes.size() > kMaxTokenSizeBytes) {
      return InvalidArgument("token {} has {} bytes; the limit is {}", id, token.bytes.size(),
                             kMaxTokenSizeBytes);
    }
    const bool empty_text = token.kind == TokenKind::kText && token.bytes.empty();
    const TokenKind kind = empty_text ? TokenKind::kUnused : token.kind;
    if (kind == TokenKind::kEnd) vocabulary.end_tokens_.push_back(id);
    if (kind == TokenKind::kSpecial && token.bytes == kStringDelimiterName)
      vocabulary.string_delimiter_ = id;
    if (kind == TokenKind::kText) {
      size_t& longest = vocabulary.longest_[static_cast<uint8_t>(token.bytes[0])];
      longest = std::max(longest, token.bytes.size());
    }
    vocabulary.kinds_.push_back(kind);
    vocabulary.bytes_ += token.bytes;
    vocabulary.starts_.push_back(vocabulary.bytes_.size());
    hasher.Add(std::string(1, static_cast<char>(kind)));
    hasher.AddField(token.bytes);
  }
  vocabulary.hash_ = hasher.Hex();
  return std::make_shared<const Vocabulary>(std::move(vocabulary));
}

std::shared_ptr<const Vocabulary> Vocabulary::OfBytes() {
  std::vector<Token> tokens(257);
  for (int byte = 0; byte < 256; ++byte) tokens[byte].bytes.assign(1, static_cast<char>(byte));
  tokens.back() = {.bytes = "<end>", .kind = TokenKind::kEnd};
  return *Create(tokens);
}

}  // namespace lockstep
