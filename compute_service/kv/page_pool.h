// Allocates KV page numbers with reference counts, like vLLM's block pool. Not thread-safe.
//
// A page is free exactly when no sequence holds it. The lowest free page is allocated first, so the
// cache touches no more memory than it needed at its peak.
//
// For the prefix cache, a full page may be given a key, by which other sequences find and share it.
// Such a page keeps its key and its contents after it is freed. It is evicted, least recently freed
// first, when no other page is available or more than `max_kept_count` free pages are cached.

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <queue>
#include <string>
#include <unordered_map>
#include <vector>

namespace lockstep::compute {

// Marks an entry of a page table whose page has been released.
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

  // Takes one free page, if there is one.
  std::optional<int> Take();
  // Gives up one reference to a page.
  void Release(int number);

  // Lengthens a sequence's page table to hold `token_count` tokens, or changes nothing and returns
  // false.
  bool Grow(std::vector<int>& pages, int token_count);

  // Releases the pages that lie wholly before `position`.
  void ReleaseBefore(std::vector<int>& pages, int position);

  // Empties a page table.
  void Release(std::vector<int>& pages);

  // Enters a page into the prefix cache under `key`. The page must be held, and must not be written
  // again. Any other page loses that key.
  void Publish(int page, const PageKey& key);
  bool Has(const PageKey& key) const { return by_key_.contains(key); }
  // Adds a reference to the page with this key, which must exist, and returns its number.
  int Share(const PageKey& key);
  // Takes the page with this key, if there is one, out of the prefix cache.
  void Unpublish(const PageKey& key);

 private:
  struct Page {
    int holder_count = 0;
    PageKey key;
    int64_t release_time = 0;  // Valid while the page is free but cached.
  };

  void Forget(int page);

  int page_count_;
  size_t max_kept_count_;
  std::vector<Page> pages_;  // Every page that was ever allocated.
  std::priority_queue<int, std::vector<int>, std::greater<>> returned_;
  std::map<int64_t, int> kept_;  // The free but cached pages, by release time.
  int64_t time_ = 0;
  std::unordered_map<PageKey, int> by_key_;
};

}  // namespace lockstep::compute
