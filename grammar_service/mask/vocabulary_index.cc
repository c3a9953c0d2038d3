#include "grammar_service/mask/vocabulary_index.h"

#include <algorithm>
#include <utility>

#include "grammar_service/mask/warm_up.h"

namespace lockstep::grammar {
namespace {

constexpr int kMinWarmedTokenCount = 10'000;  // A smaller vocabulary is quick to walk.

}  // namespace

VocabularyIndex::VocabularyIndex(std::shared_ptr<const Vocabulary> vocabulary, const Limits& limits)
    : tables_(std::move(vocabulary), limits.max_cache_bytes / 2, limits.max_cache_bytes / 4),
      workspaces_(limits.max_cache_bytes / 4, limits.max_open_lexer_bytes) {}

std::shared_ptr<const VocabularyIndex> VocabularyIndex::Create(
    std::shared_ptr<const Vocabulary> vocabulary, const Limits& limits) {
  std::shared_ptr<const VocabularyIndex> index(new VocabularyIndex(std::move(vocabulary), limits));
  if (index->vocabulary().token_count() >= kMinWarmedTokenCount && limits.max_cache_bytes > 0) {
    WarmUp(index, limits);
  }
  return index;
}

size_t VocabularyIndex::cache_size_bytes() const {
  return tables_.lexeme_tokens.size_bytes() + tables_.masks.size_bytes() +
         workspaces_.idle_size_bytes();
}

}  // namespace lockstep::grammar
