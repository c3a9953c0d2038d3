// Gives sequences their pages of both kinds, and lets them share those of a common prefix. Not
// thread-safe.
//
// A page's key is a SHA-256 of all tokens up to its end. Window layers give back the pages behind
// their window, so a prefix is reused only up to a place whose whole window is still kept.

#pragma once

#include <span>
#include <string>

#include "common/tokens/token_mask.h"
#include "compute_service/kv/kv_cache.h"
#include "compute_service/kv/page_pool.h"

namespace lockstep::compute {

// One sequence's part of the cache.
struct PageTables {
  std::vector<int> pages;
  std::vector<int> window_pages;
  std::string salt;           // Only sequences with equal ones share pages.
  std::vector<PageKey> keys;  // Of its first pages, which need not be computed yet.
  int published_count = 0;    // Its first pages, which others may have found.
};

class Paging {
 public:
  // Without any to keep, no pages are shared either.
  Paging(const KvCacheSpec& spec, int window_token_count, int max_kept_page_count);

  const PagePool& pool() const { return pool_; }
  const PagePool& window_pool() const { return window_pool_; }

  // As PagePool::Grow, for the layers that see everything.
  bool Grow(PageTables& tables, int token_count) { return pool_.Grow(tables.pages, token_count); }
  // Gives back the window pages that no token from `position` on can see.
  void TrimWindow(PageTables& tables, int position);
  // The plan gives window layers enough pages never to run out first.
  void GrowWindow(PageTables& tables, int token_count);
  void Release(PageTables& tables);

  // Makes the keys of `settled`, tokens that will not change or run again once they have run, and
  // publishes the pages among them that are computed.
  void Publish(PageTables& tables, std::span<const TokenId> settled, int computed_count);

  // If a longer prefix than `computed_count` is kept, of at most `max_count` tokens, puts its pages
  // in place of the tables' own. Returns the tokens that are computed then.
  int Reuse(PageTables& tables, int computed_count, int max_count);

 private:
  int FirstVisiblePage(int page) const;

  const AttentionSpec window_;
  const bool shares_;
  PagePool pool_;
  PagePool window_pool_;
};

}  // namespace lockstep::compute
