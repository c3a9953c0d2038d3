#include "grammar_service/mask/vocabulary_tables.h"

#include <utility>

namespace lockstep::grammar {
namespace {

absl::flat_hash_map<std::string, TokenId> SpecialTokensOf(const Vocabulary& vocabulary) {
  absl::flat_hash_map<std::string, TokenId> by_name;
  for (TokenId token = 0; token < vocabulary.token_count(); ++token) {
    const TokenKind kind = vocabulary.kind(token);
    if (kind != TokenKind::kSpecial && kind != TokenKind::kEnd) continue;
    by_name.emplace(fmt::format("<[{}]>", token), token);
    by_name.emplace(std::string(vocabulary.bytes(token)), token);
  }
  return by_name;
}

}  // namespace

VocabularyTables::VocabularyTables(std::shared_ptr<const Vocabulary> tokens,
                                   size_t max_lexeme_bytes, size_t max_mask_bytes)
    : vocabulary(std::move(tokens)),
      trie(*vocabulary),
      special_tokens(SpecialTokensOf(*vocabulary)),
      lexeme_tokens(max_lexeme_bytes),
      masks(max_mask_bytes) {}

}  // namespace lockstep::grammar
