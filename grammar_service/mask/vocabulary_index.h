// What the matchers of one vocabulary share: its tables and its idle workspaces. Thread-safe.
// Building one sorts the vocabulary and warms the cache, so keep it for as long as that.

#pragma once

#include <cstddef>
#include <memory>

#include "grammar_service/grammar/limits.h"
#include "grammar_service/mask/workspace_pool.h"

namespace lockstep::grammar {

class VocabularyIndex {
 public:
  // Half of `limits.max_cache_bytes` is for the tokens of lexemes, and a quarter each for masks and
  // for idle workspaces.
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
