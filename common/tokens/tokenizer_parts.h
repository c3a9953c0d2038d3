// The stages of a tokenizer, in the order that text meets them, and the readers that make them.

#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/tokens/added_tokens.h"
#include "common/tokens/byte_pair_encoding.h"
#include "common/tokens/normalizer.h"
#include "common/tokens/pre_tokenizer.h"
#include "common/tokens/tokenizer_config.h"
#include "common/tokens/vocabulary.h"

namespace lockstep {

// The name of the end token that a vocabulary gets when it has none.
inline constexpr std::string_view kAddedEndName = "<|end_of_output|>";

struct TokenizerParts {
  AddedTokenMatcher raw_matcher;
  Normalizer normalizer;
  AddedTokenMatcher normalized_matcher;
  PreTokenizer pre_tokenizer;
  std::optional<BytePairEncoding> encoding;
  std::vector<TokenId> ids_before;  // Around a raw prompt.
  std::vector<TokenId> ids_after;

  std::string space_mark;  // How the pieces represent a space, such as "▁"; or empty.
  bool strips_leading_space = false;
  std::shared_ptr<const Vocabulary> vocabulary;
  std::map<std::string, TokenId, std::less<>> added_ids;
  std::map<std::string, std::string> named_tokens;
  std::string hash;
};

// Each fills empty parts. An error names the file.
absl::Status ReadTokenizerJson(const std::filesystem::path& path, TokenizerParts& parts);
absl::Status ReadGgufTokenizer(const std::filesystem::path& path, TokenizerParts& parts);
absl::Status ReadTiktokenList(const std::filesystem::path& path, TokenizerParts& parts);

// The same from the content of a tokenizer.json.
absl::Status ReadTokenizerValue(const json::value& file, const TokenizerConfig& config,
                                TokenizerParts& parts);

}  // namespace lockstep
