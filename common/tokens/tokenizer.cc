#include "common/tokens/tokenizer.h"

#include <malloc.h>

#include <algorithm>

#include "common/base/utf8.h"
#include "common/gguf/gguf_file.h"
#include "common/tokens/tokenizer_parts.h"

namespace lockstep {
namespace {

// Normalized, such a text still fits the 32-bit offsets of a word.
constexpr size_t kMaxTextSizeBytes = size_t{64} << 20;

absl::Status CheckSize(std::string_view text) {
  if (text.size() <= kMaxTextSizeBytes) return absl::OkStatus();
  return ResourceExhausted("the text has {} bytes; the tokenizer's limit is {}", text.size(),
                           kMaxTextSizeBytes);
}

size_t LeastTokenCount(const TokenizerParts& parts, std::string_view word) {
  if (word.size() < Vocabulary::kMaxTokenSizeBytes) return 0;
  // A space mark in the word stands for a space in a token.
  size_t longest = parts.space_mark.empty() ? 1 : parts.vocabulary->longest_size_bytes(' ') + 1;
  for (const char byte : word)
    longest = std::max(longest, parts.vocabulary->longest_size_bytes(byte));
  return word.size() / (longest * std::max<size_t>(1, parts.space_mark.size()));
}

absl::Status EncodeWords(const TokenizerParts& parts, std::string_view text, TextPlace place,
                         std::vector<TokenId>& ids, size_t max_token_count = SIZE_MAX) {
  return parts.pre_tokenizer.Cut(text, place, [&](std::string_view word) {
    // A text that is only somewhat too long is counted to its end, for the caller's error. A long
    // word costs much memory to encode, so it is judged first.
    constexpr size_t kSlackCount = 16'384;
    if ((ids.size() > kSlackCount && ids.size() - kSlackCount > max_token_count) ||
        LeastTokenCount(parts, word) > max_token_count) {
      return Error(absl::StatusCode::kOutOfRange, "more than {} tokens", max_token_count);
    }
    parts.encoding->Encode(word, ids);
    return absl::OkStatus();
  });
}

absl::Status EncodeMarked(const TokenizerParts& parts, const MarkedText& text,
                          std::span<const TokenId> markers, size_t max_token_count,
                          std::vector<TokenId>& ids) {
  RETURN_IF_ERROR(CheckUtf8(text.text()));
  return parts.raw_matcher.Split(text, markers, ids, [&](ByteRange outer) -> absl::Status {
    ASSIGN_OR_RETURN(const MarkedText normal, parts.normalizer.Apply(text.Slice(outer)));
    return parts.normalized_matcher.Split(normal, markers, ids, [&](ByteRange inner) {
      const bool at_start = outer.begin == 0 && inner.begin == 0;
      return EncodeWords(
          parts, std::string_view(normal.text()).substr(inner.begin, inner.end - inner.begin),
          at_start ? TextPlace::kStart : TextPlace::kLater, ids, max_token_count);
    });
  });
}

// Appends the usual tokenization of `text`, which is UTF-8, if the tokens' bytes reproduce it
// exactly.
bool EncodeExactly(const TokenizerParts& parts, std::string_view text, std::vector<TokenId>& ids) {
  const size_t old_count = ids.size();
  const std::string marked =
      ReplaceAll(text, " ", parts.space_mark.empty() ? " " : parts.space_mark);
  bool exact = EncodeWords(parts, marked, TextPlace::kVerbatim, ids).ok();
  for (size_t i = old_count; exact && i < ids.size(); ++i) {
    const std::string_view bytes = parts.vocabulary->bytes(ids[i]);
    exact = parts.vocabulary->kind(ids[i]) == TokenKind::kText && text.starts_with(bytes);
    if (exact) text.remove_prefix(bytes.size());
  }
  if (exact && text.empty()) return true;
  ids.resize(old_count);
  return false;
}

// [256], with kNoToken for a byte that is no token.
std::vector<TokenId> SingleByteTokens(const Vocabulary& vocabulary) {
  std::vector<TokenId> tokens(256, kNoToken);
  for (TokenId id = 0; id < vocabulary.token_count(); ++id) {
    if (vocabulary.kind(id) == TokenKind::kText && vocabulary.bytes(id).size() == 1) {
      tokens[static_cast<uint8_t>(vocabulary.bytes(id)[0])] = id;
    }
  }
  return tokens;
}

// The length of the start of `bytes` that is UTF-8 and has no space mark, which reads as a space.
size_t PlainSize(std::string_view bytes, std::string_view space_mark) {
  size_t size = 0;
  while (size < bytes.size() &&
         (space_mark.empty() || !bytes.substr(size).starts_with(space_mark))) {
    const Utf8Character character = DecodeUtf8(bytes.substr(size));
    if (character.form != Utf8Character::Form::kWhole) break;
    size += character.size_bytes;
  }
  return size;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Tokenizer>> Tokenizer::Load(
    const std::filesystem::path& path) {
  auto parts = std::make_unique<TokenizerParts>();
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) {
    if (!std::filesystem::exists(path / "tokenizer.json", ignored)) {
      return NotFound(
          "{}: there is no tokenizer.json; transformers writes one from other tokenizer files with "
          "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
          path.string());
    }
    RETURN_IF_ERROR(ReadTokenizerJson(path / "tokenizer.json", *parts));
  } else if (IsGgufFile(path)) {
    RETURN_IF_ERROR(ReadGgufTokenizer(path, *parts));
  } else if (path.extension() == ".gz") {
    return InvalidArgument("{}: unpack it first, with gunzip", path.string());
  } else if (path.extension() == ".tiktoken") {
    RETURN_IF_ERROR(ReadTiktokenList(path, *parts));
  } else {
    RETURN_IF_ERROR(ReadTokenizerJson(path, *parts));
  }
#ifdef __GLIBC__
  malloc_trim(0);  // The parsed file was several times the size of what is kept.
#endif
  return std::make_shared<const Tokenizer>(std::move(parts));
}

Tokenizer::Tokenizer(std::unique_ptr<const TokenizerParts> parts) : parts_(std::move(parts)) {}

Tokenizer::~Tokenizer() = default;

const std::shared_ptr<const Vocabulary>& Tokenizer::vocabulary() const {
  return parts_->vocabulary;
}

const std::string& Tokenizer::hash() const { return parts_->hash; }

bool Tokenizer::strips_leading_space() const { return parts_->strips_leading_space; }

const std::map<std::string, std::string>& Tokenizer::named_tokens() const {
  return parts_->named_tokens;
}

const std::map<std::string, TokenId, std::less<>>& Tokenizer::added_tokens() const {
  return parts_->added_ids;
}

absl::StatusOr<std::vector<TokenId>> Tokenizer::Encode(std::string_view text,
                                                       const EncodeOptions& options) const {
  RETURN_IF_ERROR(CheckSize(text));
  std::vector<TokenId> ids;
  if (options.add_bos_and_eos) ids = parts_->ids_before;
  const MarkedText marked(text, options.parse_control_tokens ? Author::kModel : Author::kUser);
  RETURN_IF_ERROR(EncodeMarked(*parts_, marked, {}, options.max_token_count, ids));
  if (options.add_bos_and_eos) {
    ids.insert(ids.end(), parts_->ids_after.begin(), parts_->ids_after.end());
  }
  return ids;
}

absl::StatusOr<std::vector<TokenId>> Tokenizer::EncodeChat(const MarkedText& text,
                                                           std::span<const TokenId> markers,
                                                           size_t max_token_count) const {
  RETURN_IF_ERROR(CheckSize(text.text()));
  std::vector<TokenId> ids;
  RETURN_IF_ERROR(EncodeMarked(*parts_, text, markers, max_token_count, ids));
  return ids;
}

absl::StatusOr<std::vector<TokenId>> Tokenizer::EncodeVerbatim(std::string_view bytes) const {
  RETURN_IF_ERROR(CheckSize(bytes));
  std::vector<TokenId> ids;
  std::vector<TokenId> byte_tokens;  // Found when first needed.
  for (size_t at = 0; at < bytes.size();) {
    const size_t plain_end = at + PlainSize(bytes.substr(at), parts_->space_mark);
    if (EncodeExactly(*parts_, bytes.substr(at, plain_end - at), ids)) at = plain_end;
    // What is left of the plain stretch, and what ended it, go a character or a byte at a time.
    while (at <= plain_end && at < bytes.size()) {
      const size_t end = at + DecodeUtf8(bytes.substr(at)).size_bytes;
      if (at < plain_end && EncodeExactly(*parts_, bytes.substr(at, end - at), ids)) at = end;
      for (; at < end; ++at) {
        if (byte_tokens.empty()) byte_tokens = SingleByteTokens(*parts_->vocabulary);
        const auto byte = static_cast<uint8_t>(bytes[at]);
        if (byte_tokens[byte] == kNoToken) {
          return InvalidArgument("the vocabulary cannot spell byte {} of the text, 0x{:02X}", at,
                                 byte);
        }
        ids.push_back(byte_tokens[byte]);
      }
    }
  }
  return ids;
}

}  // namespace lockstep
