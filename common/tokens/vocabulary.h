// What each token id stands for: all that the grammar service knows of a model. Immutable.

#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/tokens/token_mask.h"

namespace lockstep {

enum class TokenKind : uint8_t {
  kText,     // Stands for its bytes. Several tokens may have the same ones.
  kSpecial,  // A control token. Its bytes are its name, and never match as text.
  kEnd,      // A control token that ends the output.
  kUnused,   // A gap in the ids, or a token without bytes. Never generated.
};

// Gemma 4 writes a string between two of this control token. A grammar sees the token as a byte
// that UTF-8 never uses, so that it can stand inside a schema's value.
inline constexpr std::string_view kStringDelimiterName = "<|\"|>";
inline constexpr std::string_view kStringDelimiterByte = "\xFF";

class Vocabulary {
 public:
  struct Token {
    std::string bytes;
    TokenKind kind = TokenKind::kText;
  };

  static constexpr int kMaxTokenCount = 1 << 22;
  static constexpr int kMaxTokenSizeBytes = 1 << 12;

  // `tokens` is indexed by id. A text token without bytes becomes unused.
  static absl::StatusOr<std::shared_ptr<const Vocabulary>> Create(std::span<const Token> tokens);

  // Token b is the byte b, and token 256 is the end.
  static std::shared_ptr<const Vocabulary> OfBytes();

  int token_count() const { return static_cast<int>(kinds_.size()); }
  // `token` must be in [0, token_count).
  TokenKind kind(TokenId token) const { return kinds_[token]; }
  std::string_view bytes(TokenId token) const {
    return std::string_view(bytes_).substr(starts_[token], starts_[token + 1] - starts_[token]);
  }
  // The length of the longest text token that begins with this byte, or 0 if there is none.
  size_t longest_size_bytes(char first) const { return longest_[static_cast<uint8_t>(first)]; }
  std::span<const TokenId> end_tokens() const { return end_tokens_; }
  std::optional<TokenId> string_delimiter() const { return string_delimiter_; }

  // The SHA-256, in hex, of each token in turn: its kind as a byte (0 to 3, in the order above),
  // its length in decimal, a colon and its bytes.
  const std::string& hash() const { return hash_; }

 private:
  Vocabulary() = default;

  std::string bytes_;
  std::vector<size_t> starts_ = {0};  // [token + 1]
  std::vector<TokenKind> kinds_;
  std::vector<TokenId> end_tokens_;
  std::optional<TokenId> string_delimiter_;
  std::array<size_t, 256> longest_ = {};
  std::string hash_;
};

}  // namespace lockstep
