#include "grammar_service/mask/vocabulary_index.h"

#include <algorithm>
#include <utility>

#include "grammar_service/mask/warm_up.h"

namespace lockstep::grammar {
namespace {

constexpr size_t kMemosPerCache = 8;
constexpr int kMinWarmedTokenCount = 10'000;  // A smaller vocabulary is quick to walk.

}  // namespace

VocabularyIndex::VocabularyIndex(std::shared_ptr<const Vocabulary> vocabulary,
                                 size_t max_cache_bytes)
    : vocabulary_(std::move(vocabulary)),
      max_cache_bytes_(max_cache_bytes),
      trie_(*vocabulary_),
      lexeme_tokens_(max_cache_bytes / 2),
      bindings_(max_cache_bytes / 2) {}

std::shared_ptr<const VocabularyIndex> VocabularyIndex::Create(
    std::shared_ptr<const Vocabulary> vocabulary, const Limits& limits) {
  std::shared_ptr<const VocabularyIndex> index(
      new VocabularyIndex(std::move(vocabulary), std::max<int64_t>(limits.max_cache_bytes, 0)));
  if (index->vocabulary().token_count() >= kMinWarmedTokenCount && limits.max_cache_bytes > 0) {
    WarmUp({index->vocabulary(), index->trie_, &index->lexeme_tokens_});
  }
  return index;
}

size_t VocabularyIndex::cache_size_bytes() const {
  return lexeme_tokens_.size_bytes() + bindings_.size_bytes();
}

absl::StatusOr<std::shared_ptr<Binding>> VocabularyIndex::Bind(
    std::shared_ptr<const CompiledGrammar> grammar) const {
  if (std::shared_ptr<Binding> known = bindings_.Find(*grammar)) return known;
  const Binding::Shared shared = {*vocabulary_, trie_,
                                  max_cache_bytes_ == 0 ? nullptr : &lexeme_tokens_,
                                  bindings_.growth_bytes()};
  ASSIGN_OR_RETURN(std::shared_ptr<Binding> binding,
                   Binding::Create(std::move(grammar), shared, max_cache_bytes_ / kMemosPerCache));
  if (max_cache_bytes_ > 0) bindings_.Add(binding);
  Trim();
  return binding;
}

}  // namespace lockstep::grammar
