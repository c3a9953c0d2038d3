// A cache of immutable values, keyed by fingerprint and bounded in total size. Thread-safe. It
// evicts by the clock (second-chance) algorithm instead of by exact LRU order, so that a look-up
// needs only a shared lock.

#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <utility>

#include "absl/container/node_hash_map.h"
#include "grammar_service/regex/fingerprint.h"

namespace lockstep::grammar {

template <typename Value>
class SharedCache {
 public:
  explicit SharedCache(size_t max_size_bytes) : max_size_bytes_(max_size_bytes) {}

  // Null if absent.
  std::shared_ptr<const Value> Find(const Fingerprint& key) const {
    const std::shared_lock lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    if (!found->second.is_used) found->second.is_used = true;
    return found->second.value;
  }

  // Adds the value unless the key has one already, and returns whichever the key now has.
  std::shared_ptr<const Value> Add(const Fingerprint& key, std::shared_ptr<const Value> value,
                                   size_t size_bytes) {
    size_bytes += kEntrySizeBytes;
    if (size_bytes > max_size_bytes_) return value;
    const std::scoped_lock lock(mutex_);
    if (const auto known = entries_.find(key); known != entries_.end()) return known->second.value;
    for (; size_bytes_ + size_bytes > max_size_bytes_; order_.pop_front()) {
      const auto oldest = entries_.find(order_.front());
      if (oldest->second.is_used.exchange(false)) {
        order_.push_back(oldest->first);
      } else {
        size_bytes_ -= oldest->second.size_bytes;
        entries_.erase(oldest);
      }
    }
    Entry& entry = entries_[key];
    entry.size_bytes = size_bytes;
    size_bytes_ += size_bytes;
    order_.push_back(key);
    return entry.value = std::move(value);
  }

  size_t size_bytes() const {
    const std::shared_lock lock(mutex_);
    return size_bytes_;
  }

 private:
  static constexpr size_t kEntrySizeBytes = 128;

  struct Entry {
    std::shared_ptr<const Value> value;
    size_t size_bytes = 0;
    mutable std::atomic<bool> is_used = false;
  };

  const size_t max_size_bytes_;
  mutable std::shared_mutex mutex_;
  absl::node_hash_map<Fingerprint, Entry> entries_;
  std::deque<Fingerprint> order_;
  size_t size_bytes_ = 0;
};

}  // namespace lockstep::grammar
