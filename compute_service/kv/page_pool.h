// Lends out the numbers of KV pages. Not thread-safe. A page is free exactly when no sequence
// holds it. The lowest free page goes first, so the cache touches no more memory than its fullest
// moment needed.
//
// A full page may be given a key, by which others find and share it. When it is free it keeps its
// key and its contents, until there is no other page to lend or too many are kept.

#pragma once

#include <functional>
#include <map>
#include <queue>
#include <string>
#include <unordered_map>
#include <vector>

namespace lockstep::compute {

// In a page table, where the page has been given back.
inline constexpr int kNoPage = -1;

using PageKey = std::string;

class PagePool {
 public:
  explicit PagePool(int page_count, int max_kept_count = 0)
      : page_count_(page_count), max_kept_count_(max_kept_count) {}

  int page_count() const { return page_count_; }
  int used_count() const {
    return static_cast<int>(pages_.size() - returned_.size() - kept_.size());
  }

  // Lengthens a sequence's page table to hold `token_count` tokens, or changes nothing and returns
  // false.
  bool Grow(std::vector<int>& pages, int token_count);

  // Takes back the pages that lie wholly before `position`.
  void ReleaseBefore(std::vector<int>& pages, int position);

  // Empties a page table.
  void Release(std::vector<int>& pages);

  // Names a page that is held and will not be written again. Any other page loses that key.
  void Publish(int page, const PageKey& key);
  bool Has(const PageKey& key) const { return by_key_.contains(key); }
  // Holds the page of that key, which there must be.
  int Share(const PageKey& key);

 private:
  struct Page {
    int holder_count = 0;
    PageKey key;
    int64_t release_time = 0;  // If it is kept.
  };

  void Forget(int page);

  int page_count_;
  size_t max_kept_count_;
  std::vector<Page> pages_;  // Those that were ever used.
  std::priority_queue<int, std::vector<int>, std::greater<>> returned_;
  std::map<int64_t, int> kept_;  // By release time.
  int64_t time_ = 0;
  std::unordered_map<PageKey, int> by_key_;
};

}  // namespace lockstep::compute
