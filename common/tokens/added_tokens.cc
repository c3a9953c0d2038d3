#include "common/tokens/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>

#include "common/base/utf8.h"

namespace lockstep {
namespace {

uint64_t Edge(int node, char byte) {
  return static_cast<uint64_t>(node) << 8 | static_cast<uint8_t>(byte);
}

bool IsSpace(char32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return (code_point >= '\t' && code_point <= '\r') || code_point == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// Letters, marks, digits, connectors and the two joiners.
bool IsWordCharacter(char32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || code_point == 0x200C || code_point == 0x200D;
}

// The character that ends at `end`, which must not be 0.
Utf8Character CharacterBefore(std::string_view text, size_t end) {
  size_t begin = end - 1;
  while (begin > 0 && (text[begin] & 0xC0) == 0x80) --begin;
  return DecodeUtf8(text.substr(begin));
}

bool TouchesWord(std::string_view text, ByteRange range) {
  return (range.begin > 0 && IsWordCharacter(CharacterBefore(text, range.begin).code_point)) ||
         (range.end < text.size() &&
          IsWordCharacter(DecodeUtf8(text.substr(range.end)).code_point));
}

// `range` with the whitespace that `token` takes, going back no further than `floor`.
ByteRange WithSpaces(std::string_view text, ByteRange range, size_t floor,
                     const AddedToken& token) {
  while (token.strip_left && range.begin > floor) {
    const Utf8Character character = CharacterBefore(text, range.begin);
    if (!IsSpace(character.code_point)) break;
    range.begin -= character.size_bytes;
  }
  while (token.strip_right && range.end < text.size()) {
    const Utf8Character character = DecodeUtf8(text.substr(range.end));
    if (!IsSpace(character.code_point)) break;
    range.end += character.size_bytes;
  }
  return range;
}

}  // namespace

void AddedTokenMatcher::Add(std::string_view spelling, const AddedToken& token) {
  int node = 0;
  for (const char byte : spelling) {
    const auto [child, is_new] = children_.try_emplace(Edge(node, byte), token_at_node_.size());
    if (is_new) token_at_node_.push_back(kNone);
    node = child->second;
  }
  token_at_node_[node] = static_cast<int>(tokens_.size());
  tokens_.push_back(token);
}

AddedTokenMatcher::Match AddedTokenMatcher::LongestMatch(const MarkedText& text,
                                                         std::span<const TokenId> markers,
                                                         size_t begin) const {
  Match match;
  int node = 0;
  for (size_t end = begin + 1; end <= text.size(); ++end) {
    const auto child = children_.find(Edge(node, text.text()[end - 1]));
    if (child == children_.end()) break;
    node = child->second;
    if (token_at_node_[node] == kNone) continue;
    const AddedToken& token = tokens_[token_at_node_[node]];
    const bool is_guarded = token.control || std::ranges::binary_search(markers, token.id);
    if (!is_guarded || text.AuthorOf({begin, end}) == Author::kModel) match = {&token, end};
  }
  return match;
}

absl::Status AddedTokenMatcher::Split(
    const MarkedText& text, std::span<const TokenId> markers, std::vector<TokenId>& ids,
    const std::function<absl::Status(ByteRange)>& encode_text) const {
  size_t done = 0;
  for (size_t at = 0; at < text.size() && !tokens_.empty();) {
    const auto [token, end] = LongestMatch(text, markers, at);
    if (token == nullptr) {
      ++at;
    } else if (token->single_word && TouchesWord(text.text(), {at, end})) {
      at = end;
    } else {
      const ByteRange taken = WithSpaces(text.text(), {at, end}, done, *token);
      if (done < taken.begin) RETURN_IF_ERROR(encode_text({done, taken.begin}));
      ids.push_back(token->id);
      at = done = taken.end;
    }
  }
  return done < text.size() ? encode_text({done, text.size()}) : absl::OkStatus();
}

}  // namespace lockstep
