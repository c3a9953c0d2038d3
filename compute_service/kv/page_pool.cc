#include "compute_service/kv/page_pool.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "common/base/rounding.h"
#include "compute_service/backend/tensor.h"

namespace lockstep::compute {

std::optional<int> PagePool::Take() {
  if (used_count() == page_count_) return std::nullopt;
  if (returned_.empty() && std::ssize(pages_) < page_count_) {
    returned_.push(static_cast<int>(pages_.size()));
    pages_.emplace_back();
  }
  if (returned_.empty()) Forget(kept_.begin()->second);
  const int number = returned_.top();
  returned_.pop();
  pages_[number].holder_count = 1;
  return number;
}

void PagePool::Release(int number) {
  Page& page = pages_[number];
  if (--page.holder_count > 0) return;
  if (page.key.empty()) return returned_.push(number);
  page.release_time = ++time_;
  kept_[page.release_time] = number;
  if (kept_.size() > max_kept_count_) Forget(kept_.begin()->second);
}

bool PagePool::Grow(std::vector<int>& pages, int token_count) {
  const int missing_count =
      CeilDivide(token_count, kPageTokenCount) - static_cast<int>(pages.size());
  if (missing_count > page_count_ - used_count()) return false;
  for (int i = 0; i < missing_count; ++i) pages.push_back(Take().value_or(kNoPage));
  return true;
}

// Releases from the last page to the first, so that a prefix is evicted later than what follows it.
void PagePool::ReleaseBefore(std::vector<int>& pages, int position) {
  const int64_t end = std::min<int64_t>(position / kPageTokenCount, std::ssize(pages));
  for (int64_t i = end - 1; i >= 0 && pages[i] != kNoPage; --i)
    Release(std::exchange(pages[i], kNoPage));
}

void PagePool::Release(std::vector<int>& pages) {
  ReleaseBefore(pages, std::numeric_limits<int>::max());
  pages.clear();
}

void PagePool::Unpublish(const PageKey& key) {
  if (const auto found = by_key_.find(key); found != by_key_.end()) Forget(found->second);
}

void PagePool::Publish(int page, const PageKey& key) {
  Unpublish(key);
  pages_[page].key = key;
  by_key_[key] = page;
}

int PagePool::Share(const PageKey& key) {
  const int number = by_key_.at(key);
  if (pages_[number].holder_count++ == 0) kept_.erase(pages_[number].release_time);
  return number;
}

void PagePool::Forget(int page) {
  by_key_.erase(std::exchange(pages_[page].key, {}));
  if (pages_[page].holder_count > 0) return;
  kept_.erase(pages_[page].release_time);
  returned_.push(page);
}

}  // namespace lockstep::compute
