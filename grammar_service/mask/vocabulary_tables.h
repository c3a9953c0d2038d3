// What every grammar needs of one vocabulary: its token tries, its special tokens by name, and the
// two caches that all grammars share. Thread-safe.

#pragma once

#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "common/tokens/vocabulary.h"
#include "grammar_service/mask/class_trie.h"
#include "grammar_service/mask/lexeme_tokens.h"

namespace lockstep::grammar {

struct VocabularyTables {
  VocabularyTables(std::shared_ptr<const Vocabulary> tokens, size_t max_lexeme_bytes,
                   size_t max_mask_bytes);

  const std::shared_ptr<const Vocabulary> vocabulary;
  const TokenTrie trie;
  const ClassTrie class_trie;
  // The special and end tokens. Each is listed under its name, and as <[id]>.
  const absl::flat_hash_map<std::string, TokenId> special_tokens;
  mutable LexemeTokenCache lexeme_tokens;
  // Keyed by MaskParts::Identify or by content, so that masks are shared.
  mutable SharedCache<TokenMask> masks;
};

}  // namespace lockstep::grammar
