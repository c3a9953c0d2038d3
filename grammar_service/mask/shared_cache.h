// Immutable values by fingerprint, up to a total size. Thread-safe, and a look-up takes only a
// shared lock. When it is full, it drops the oldest entries that have not been found since it last
// looked at them (the clock algorithm).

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

  // Returns the value that the key had already, or else this one.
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
