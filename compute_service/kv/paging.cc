#include "compute_service/kv/paging.h"

#include <algorithm>
#include <cstdlib>

#include "common/base/hash.h"

namespace lockstep::compute {

int Paging::Group::FirstVisiblePosition(int position) const {
  return AttentionSpec{.window_token_count = window_token_count}.FirstVisiblePosition(position);
}

int Paging::Group::FirstVisiblePage(int page) const {
  return FirstVisiblePosition(page * kPageTokenCount) / kPageTokenCount;
}

Paging::Paging(const KvCacheSpec& spec, int max_kept_page_count)
    : has_prefix_cache_(max_kept_page_count > 0) {
  for (const CacheGroupSpec& group : spec.groups) {
    groups_.push_back({group.window_token_count, PagePool(group.page_count, max_kept_page_count)});
  }
  if (spec.has_states()) states_.emplace(spec.states);
}

int Paging::UsedWindowPageCount() const {
  int count = 0;
  for (size_t i = 1; i < groups_.size(); ++i) count += groups_[i].pool.used_count();
  return count;
}

void Paging::TrimWindows(PageTables& tables, int position) {
  for (size_t i = 1; i < groups_.size(); ++i) {
    groups_[i].pool.ReleaseBefore(tables.pages[i], groups_[i].FirstVisiblePosition(position));
  }
}

void Paging::GrowWindows(PageTables& tables, int token_count) {
  for (size_t i = 1; i < groups_.size(); ++i) {
    // The plan reserves enough pages.
    if (!groups_[i].pool.Grow(tables.pages[i], token_count)) std::abort();
  }
}

void Paging::Release(PageTables& tables) {
  ReleasePages(tables);
  if (states_) states_->Release(tables.states);
}

void Paging::ReleasePages(PageTables& tables) {
  for (size_t i = 0; i < groups_.size(); ++i) groups_[i].pool.Release(tables.pages[i]);
  tables.published_count = 0;
}

// A key's pages in all groups always come from one sequence. So a window group never has more pages
// in use than the full-attention group, which the plan relies on.
void Paging::Publish(PageTables& tables, std::span<const TokenId> settled, int computed_count) {
  if (!has_prefix_cache_) return;
  std::vector<PageKey>& keys = tables.keys;
  while (keys.size() < settled.size() / kPageTokenCount) {
    const auto tokens = settled.subspan(keys.size() * kPageTokenCount, kPageTokenCount);
    Hasher hasher;
    hasher.AddField(tables.salt);
    hasher.AddField(tables.rope_length == RopeLength::kLong ? "long" : "");
    hasher.AddField(keys.empty() ? "" : keys.back());
    hasher.Add({reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()});
    keys.push_back(hasher.Hex());
  }
  const int count = std::min(computed_count / kPageTokenCount, static_cast<int>(keys.size()));
  for (int& page = tables.published_count; page < count; ++page) {
    for (size_t i = 0; i < groups_.size(); ++i)
      groups_[i].pool.Publish(tables.pages[i][page], keys[page]);
  }
  if (states_) states_->Publish(tables.states, keys);
}

Paging::Match Paging::FindPrefix(std::span<const PageKey> keys) const {
  Match match;
  // Each group has every page from this index on.
  std::array<int, kMaxCacheGroupCount> first_kept = {};
  for (int page = 0; page < std::ssize(keys) && pool().Has(keys[page]); ++page) {
    bool can_go_on = true;
    for (size_t i = 1; i < groups_.size(); ++i) {
      if (!groups_[i].pool.Has(keys[page])) first_kept[i] = page + 1;
      can_go_on = can_go_on && first_kept[i] <= groups_[i].FirstVisiblePage(page + 1);
    }
    if (!can_go_on) continue;
    match.paged_count = page + 1;
    if (!states_ || states_->Has(keys[page])) match.usable_count = page + 1;
  }
  return match;
}

int Paging::Reuse(PageTables& tables, int computed_count, int max_count) {
  const std::vector<PageKey>& keys = tables.keys;
  const int own_count = computed_count / kPageTokenCount;
  const int limit = std::min(max_count / kPageTokenCount, static_cast<int>(keys.size()));
  if (own_count >= limit || !pool().Has(keys[own_count])) return computed_count;
  const auto [count, paged_count] = FindPrefix(std::span(keys).first(limit));
  // Two prompts part here, so a third is likely to. A single page is not worth a state.
  if (paged_count > std::max(count, own_count) + 1)
    tables.states.SaveBefore(paged_count * kPageTokenCount);
  if (count <= own_count) return computed_count;

  // The shared pages are taken first, since releasing the sequence's own could evict them.
  PageTables shared;
  for (size_t i = 0; i < groups_.size(); ++i) {
    shared.pages[i].assign(count, kNoPage);
    for (int page = groups_[i].FirstVisiblePage(count); page < count; ++page) {
      shared.pages[i][page] = groups_[i].pool.Share(keys[page]);
    }
  }
  ReleasePages(tables);
  if (states_) states_->Resume(tables.states, keys[count - 1], count * kPageTokenCount);
  tables.pages = std::move(shared.pages);
  tables.published_count = count;
  return count * kPageTokenCount;
}

}  // namespace lockstep::compute
