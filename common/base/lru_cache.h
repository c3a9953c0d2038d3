// A map that keeps its entries in the order of their last use. Each entry has a weight, such as its
// size in bytes. Only AddWithin and TakeOldest evict entries. Not thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <unordered_map>
#include <utility>

namespace lockstep {

template <typename Key, typename Value, typename Hash = std::hash<Key>,
          typename Equal = std::equal_to<Key>>
class LruCache {
 public:
  LruCache() = default;
  LruCache(const LruCache&) = delete;
  LruCache& operator=(const LruCache&) = delete;

  // Returns the key's value and counts that as a use, or returns null if the key is absent. A
  // pointer to a value is valid until its entry is removed.
  Value* Find(const Key& key) {
    const auto found = index_.find(key);
    return found == index_.end() ? nullptr : Use(found->second);
  }

  // Like Find, but does not count as a use.
  const Value* Peek(const Key& key) const {
    const auto found = index_.find(key);
    return found == index_.end() ? nullptr : &found->second->value;
  }

  // Adds an entry unless the key has one, and counts as a use either way. Returns the key's value
  // and whether it was added.
  std::pair<Value*, bool> Add(const Key& key, Value value, int64_t weight = 1) {
    const auto [slot, is_new] = index_.try_emplace(key);
    if (is_new) {
      slot->second = entries_.insert(entries_.begin(), {&slot->first, std::move(value), weight});
      weight_ += weight;
    }
    return {Use(slot->second), is_new};
  }

  // Like Add, but then evicts the least recently used entries until the rest weigh at most
  // `max_weight`. A value that alone weighs more than that is not added.
  void AddWithin(int64_t max_weight, const Key& key, Value value, int64_t weight = 1) {
    if (weight > max_weight) return;
    Add(key, std::move(value), weight);
    while (weight_ > max_weight) TakeOldest();
  }

  // Removes an entry, which must exist, and returns its value.
  Value Take(const Key& key) {
    const auto slot = index_.find(key);
    Value value = std::move(slot->second->value);
    weight_ -= slot->second->weight;
    entries_.erase(slot->second);
    index_.erase(slot);
    return value;
  }

  // Takes the least recently used entry. The cache must not be empty.
  Value TakeOldest() { return Take(*entries_.back().key); }

  bool empty() const { return entries_.empty(); }
  size_t size() const { return entries_.size(); }
  // The total weight of the entries.
  int64_t weight() const { return weight_; }

 private:
  struct Entry {
    const Key* key;  // Owned by `index_`.
    Value value;
    int64_t weight;
  };
  using Iterator = typename std::list<Entry>::iterator;

  Value* Use(Iterator entry) {
    entries_.splice(entries_.begin(), entries_, entry);
    return &entry->value;
  }

  std::list<Entry> entries_;  // The most recently used comes first.
  std::unordered_map<Key, Iterator, Hash, Equal> index_;
  int64_t weight_ = 0;
};

}  // namespace lockstep
