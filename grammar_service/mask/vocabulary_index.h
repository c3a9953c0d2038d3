// Everything that the matchers of one vocabulary share: its tables, caches and idle workspaces.
// Thread-safe. Creating one builds the token trie and warms the cache, so keep it for as long as
// the vocabulary is in use.

#pragma once

#include <cstddef>
#include <memory>

#include "grammar_service/grammar/limits.h"
#include "grammar_service/mask/workspace_pool.h"

namespace lockstep::grammar {

class VocabularyIndex {
 public:
  // Half of `limits.max_cache_bytes` goes to the lexeme cache, a quarter to finished masks, and a
  // quarter to idle workspaces.
  static std::shared_ptr<const VocabularyIndex> Create(std::shared_ptr<const Vocabulary> vocabulary,
                                                       const Limits& limits = {});

  const Vocabulary& vocabulary() const { return *tables_.vocabulary; }

  // What the caches hold now.
  size_t cache_size_bytes() const;

  const VocabularyTables& tables() const { return tables_; }
  WorkspacePool& workspaces() const { return workspaces_; }

 private:
  VocabularyIndex(std::shared_ptr<const Vocabulary> vocabulary, const Limits& limits);

  const VocabularyTables tables_;
  mutable WorkspacePool workspaces_;
};

}  // namespace lockstep::grammar
