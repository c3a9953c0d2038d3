#include "compute_service/kv/paging.h"

#include <algorithm>
#include <cstdlib>

#include "common/base/hash.h"

namespace lockstep::compute {

Paging::Paging(const KvCacheSpec& spec, int window_token_count, int max_kept_page_count)
    : window_{.window_token_count = window_token_count},
      shares_(max_kept_page_count > 0),
      pool_(spec.page_count, max_kept_page_count),
      window_pool_(spec.window_page_count, max_kept_page_count) {}

void Paging::TrimWindow(PageTables& tables, int position) {
  window_pool_.ReleaseBefore(tables.window_pages, window_.FirstVisiblePosition(position));
}

void Paging::GrowWindow(PageTables& tables, int token_count) {
  if (window_.window_token_count > 0 && !window_pool_.Grow(tables.window_pages, token_count)) {
    std::abort();  // The plan is wrong.
  }
}

void Paging::Release(PageTables& tables) {
  pool_.Release(tables.pages);
  window_pool_.Release(tables.window_pages);
  tables.published_count = 0;
}

// Both pages of a key are always one sequence's, so there are never more window pages in use than
// others. The plan counts on that.
void Paging::Publish(PageTables& tables, std::span<const TokenId> settled, int computed_count) {
  if (!shares_) return;
  std::vector<PageKey>& keys = tables.keys;
  while (keys.size() < settled.size() / kPageTokenCount) {
    const auto tokens = settled.subspan(keys.size() * kPageTokenCount, kPageTokenCount);
    Hasher hasher;
    hasher.AddField(tables.salt);
    hasher.AddField(keys.empty() ? "" : keys.back());
    hasher.Add({reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes()});
    keys.push_back(hasher.Hex());
  }
  const int count = std::min(computed_count / kPageTokenCount, static_cast<int>(keys.size()));
  for (int& page = tables.published_count; page < count; ++page) {
    pool_.Publish(tables.pages[page], keys[page]);
    if (!tables.window_pages.empty()) window_pool_.Publish(tables.window_pages[page], keys[page]);
  }
}

int Paging::FirstVisiblePage(int page) const {
  if (window_.window_token_count == 0) return page;
  return window_.FirstVisiblePosition(page * kPageTokenCount) / kPageTokenCount;
}

int Paging::Reuse(PageTables& tables, int computed_count, int max_count) {
  const std::vector<PageKey>& keys = tables.keys;
  const int own_count = computed_count / kPageTokenCount;
  const int limit = std::min(max_count / kPageTokenCount, static_cast<int>(keys.size()));
  if (own_count >= limit || !pool_.Has(keys[own_count])) return computed_count;
  int count = 0;
  for (int page = 0, first_in_window = 0; page < limit && pool_.Has(keys[page]); ++page) {
    if (!window_pool_.Has(keys[page])) first_in_window = page + 1;
    if (first_in_window <= FirstVisiblePage(page + 1)) count = page + 1;
  }
  if (count <= own_count) return computed_count;

  PageTables shared;
  for (int page = 0; page < count; ++page) {
    shared.pages.push_back(pool_.Share(keys[page]));
    if (window_.window_token_count == 0) continue;
    shared.window_pages.push_back(page < FirstVisiblePage(count) ? kNoPage
                                                                 : window_pool_.Share(keys[page]));
  }
  Release(tables);
  tables.pages = std::move(shared.pages);
  tables.window_pages = std::move(shared.window_pages);
  tables.published_count = count;
  return count * kPageTokenCount;
}

}  // namespace lockstep::compute
