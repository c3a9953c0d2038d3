// What the matchers of one vocabulary share: its token trie and the mask caches. Thread-safe.
// Building one sorts the vocabulary and warms the cache, so keep it for as long as that.

#pragma once

#include <cstddef>
#include <memory>

#include "common/base/status.h"
#include "common/tokens/vocabulary.h"
#include "grammar_service/grammar/limits.h"
#include "grammar_service/mask/binding_cache.h"
#include "grammar_service/mask/lexeme_tokens.h"
#include "grammar_service/mask/token_trie.h"

namespace lockstep::grammar {

class VocabularyIndex {
 public:
  // Half of `limits.max_cache_bytes` is for the tokens of lexemes, and half for the bindings of the
  // grammars used last. 0 turns the caches off.
  static std::shared_ptr<const VocabularyIndex> Create(std::shared_ptr<const Vocabulary> vocabulary,
                                                       const Limits& limits = {});

  const Vocabulary& vocabulary() const { return *vocabulary_; }
  // What the caches hold now.
  size_t cache_size_bytes() const;

  // For Matcher. The binding may be used for as long as this index lives.
  absl::StatusOr<std::shared_ptr<Binding>> Bind(
      std::shared_ptr<const CompiledGrammar> grammar) const;
  // For Matcher, after a binding may have grown.
  void Trim() const { bindings_.TrimIfGrown(); }

 private:
  VocabularyIndex(std::shared_ptr<const Vocabulary> vocabulary, size_t max_cache_bytes);

  const std::shared_ptr<const Vocabulary> vocabulary_;
  const size_t max_cache_bytes_;
  const TokenTrie trie_;
  mutable LexemeTokenCache lexeme_tokens_;
  mutable BindingCache bindings_;
};

}  // namespace lockstep::grammar
