#include "grammar_service/mask/vocabulary_tables.h"

#include <utility>

namespace lockstep::grammar {
namespace {

// A vocabulary does not say which text tokens were added to it, but they look like `<think>`.
bool IsTag(std::string_view bytes) {
  return bytes.size() > 2 && ((bytes.front() == '<' && bytes.back() == '>') ||
                              (bytes.front() == '[' && bytes.back() == ']'));
}

absl::flat_hash_map<std::string, TokenId> SpecialTokensOf(const Vocabulary& vocabulary) {
  absl::flat_hash_map<std::string, TokenId> by_name;
  // A control token's name comes before a text token with the same bytes.
  for (const bool takes_text : {false, true}) {
    for (TokenId token = 0; token < vocabulary.token_count(); ++token) {
      const TokenKind kind = vocabulary.kind(token);
      const bool has_name = takes_text ? kind == TokenKind::kText && IsTag(vocabulary.bytes(token))
                                       : kind == TokenKind::kSpecial || kind == TokenKind::kEnd;
      if (!has_name) continue;
      by_name.emplace(fmt::format("<[{}]>", token), token);
      by_name.emplace(std::string(vocabulary.bytes(token)), token);
    }
  }
  return by_name;
}

}  // namespace

VocabularyTables::VocabularyTables(std::shared_ptr<const Vocabulary> tokens,
                                   size_t max_lexeme_bytes, size_t max_mask_bytes)
    : vocabulary(std::move(tokens)),
      trie(*vocabulary),
      class_trie(trie),
      special_tokens(SpecialTokensOf(*vocabulary)),
      lexeme_tokens(max_lexeme_bytes),
      masks(max_mask_bytes) {}

}  // namespace lockstep::grammar
