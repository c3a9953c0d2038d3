// Allocates sequences' pages in every cache group, and implements the prefix cache, through which
// sequences share the pages of a common prefix. Not thread-safe.
//
// A full page's key is a SHA-256 of the salt and all tokens up to the page's end. For example, with
// pages of 32 tokens, two prompts that agree in their first 70 tokens share two pages. A group with
// a sliding window releases the pages behind the window. So a prefix can be reused only up to a
// position for which every group still has all the pages that are visible from there, and at
// which the recurrent layers, if there are any, have a saved state.

#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "common/tokens/token_mask.h"
#include "compute_service/kv/kv_cache.h"
#include "compute_service/kv/page_pool.h"
#include "compute_service/kv/state_pool.h"

namespace lockstep::compute {

// One sequence's part of the cache.
struct PageTables {
  std::array<std::vector<int>, kMaxCacheGroupCount> pages;  // [cache group, page]
  std::string salt;           // Only sequences with equal salts share pages.
  std::vector<PageKey> keys;  // The keys of its first pages, which need not be computed yet.
  int published_count = 0;    // How many of its first pages other sequences can find.
  RopeLength rope_length = RopeLength::kShort;  // It changes every key and value.
  SequenceStates states;
};

class Paging {
 public:
  // The prefix cache keeps up to `max_kept_page_count` free pages in each group. 0 turns it off.
  Paging(const KvCacheSpec& spec, int max_kept_page_count);

  // The pool of the full-attention group, which decides whether a sequence fits. The plan gives the
  // window groups so many pages that they never run out first.
  const PagePool& pool() const { return groups_[0].pool; }
  int UsedWindowPageCount() const;
  int used_state_count() const { return states_ ? states_->used_count() : 0; }

  // As PagePool::Grow, for the full-attention group. It also takes the slot for a recurrent state.
  bool Grow(PageTables& tables, int token_count) {
    return (!states_ || states_->Reserve(tables.states)) &&
           groups_[0].pool.Grow(tables.pages[0], token_count);
  }
  // As StatePool::PlanRun, if the model has recurrent layers.
  void PlanStates(PageTables& tables, int position) {
    if (states_) states_->PlanRun(tables.states, tables.keys, position);
  }
  // Gives back the pages that no token from `position` on can see.
  void TrimWindows(PageTables& tables, int position);
  void GrowWindows(PageTables& tables, int token_count);
  void Release(PageTables& tables);

  // Computes the keys of `settled`, which are tokens that will neither change nor run again. Their
  // pages enter the prefix cache as far as they lie within the first `computed_count` tokens.
  void Publish(PageTables& tables, std::span<const TokenId> settled, int computed_count);
  // If the prefix cache has a prefix longer than `computed_count`, of at most `max_count` tokens,
  // its pages replace those in `tables`. Returns how many tokens are computed afterwards.
  int Reuse(PageTables& tables, int computed_count, int max_count);

 private:
  struct Group {
    int FirstVisiblePosition(int position) const;
    // The first page that a token at the start of `page` can see.
    int FirstVisiblePage(int page) const;

    int window_token_count;
    PagePool pool;
  };

  // The lengths, in pages, of the longest cached prefix from which a sequence can continue, and of
  // the longest that lacks at most a recurrent state.
  struct Match {
    int usable_count = 0;
    int paged_count = 0;
  };
  Match FindPrefix(std::span<const PageKey> keys) const;
  void ReleasePages(PageTables& tables);

  const bool has_prefix_cache_;
  std::vector<Group> groups_;
  std::optional<StatePool> states_;
};

}  // namespace lockstep::compute
