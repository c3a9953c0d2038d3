// Reads a .tiktoken list: a token in base64 and its id on each line.

#include <openssl/evp.h>

#include <algorithm>
#include <charconv>

#include "common/base/file.h"
#include "common/base/hash.h"
#include "common/base/utf8.h"
#include "common/tokens/tokenizer_parts.h"
#include "common/tokens/word_patterns.h"

namespace lockstep {
namespace {

constexpr size_t kMaxListSizeBytes = size_t{256} << 20;

// Empty if `text` is not base64.
std::string DecodeBase64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()),
                                   static_cast<int>(text.size()));
  bytes.resize(std::max(0, size - text.ends_with('=') - text.ends_with("==")));
  return bytes;
}

absl::Status ReadLine(std::string_view line, std::vector<std::string>& pieces) {
  const size_t space = std::min(line.find(' '), line.size());
  std::string piece = DecodeBase64(line.substr(0, space));
  const std::string_view digits = line.substr(std::min(space + 1, line.size()));
  uint32_t id = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), id);
  if (piece.empty() || error != std::errc() || end != digits.end() ||
      id >= Vocabulary::kMaxTokenCount) {
    return InvalidArgument("expected a token in base64 and an id below {}, not `{}`",
                           Vocabulary::kMaxTokenCount, ReplaceInvalidUtf8(line.substr(0, 60)));
  }
  if (id >= pieces.size()) pieces.resize(id + 1);
  if (!pieces[id].empty()) return InvalidArgument("the id {} is used twice", id);
  pieces[id] = std::move(piece);
  return absl::OkStatus();
}

absl::Status ReadList(std::string_view text, TokenizerParts& parts) {
  std::vector<std::string> pieces;
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    if (line.empty()) continue;
    if (const absl::Status status = ReadLine(line, pieces); !status.ok()) {
      return At(fmt::format("line {}", number), status);
    }
  }
  if (pieces.empty()) return InvalidArgument("the list has no tokens");

  parts.encoding.emplace(
      pieces, BytePairEncoding::Options{.whole_words_first = true, .ranked_by_id = true});
  ASSIGN_OR_RETURN(parts.pre_tokenizer,
                   PreTokenizer::FromJson(
                       {{"type", "Split"}, {"pattern", json::object{{"Regex", kO200kWords}}}}));
  std::vector<Vocabulary::Token> tokens;
  tokens.reserve(pieces.size() + 1);
  for (std::string& piece : pieces) tokens.push_back({.bytes = std::move(piece)});
  tokens.push_back({.bytes = std::string(kAddedEndName), .kind = TokenKind::kEnd});
  ASSIGN_OR_RETURN(parts.vocabulary, Vocabulary::Create(tokens));
  parts.hash = Sha256Hex(parts.vocabulary->hash() + std::string(kO200kWords));
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadTiktokenList(const std::filesystem::path& path, TokenizerParts& parts) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, kMaxListSizeBytes));
  return At(path.string(), ReadList(text, parts));
}

}  // namespace lockstep
