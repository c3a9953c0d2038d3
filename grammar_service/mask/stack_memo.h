// Caches results that depend on a parser stack, for one automaton. Not thread-safe.
//
// The key is whatever else the result depends on, and as many of the stack's top nodes as computing
// it read. A mask inside a string therefore hits at any depth of nesting, as long as those top
// nodes match. The caller's key must cover what the result takes from the stack's layout.

#pragma once

#include <memory>

#include "grammar_service/parser/recognizer.h"
#include "grammar_service/regex/fingerprint_map.h"

namespace lockstep::grammar {

// A result that depends on more stack nodes than this is unlikely to be needed again.
inline constexpr size_t kMaxKeyNodeCount = 32;

// The key of a result that also depends on this node, but not on those below it.
inline Fingerprint ExtendedKey(const Fingerprint& key, const StackNode& node) {
  return Fingerprinter().Add(key, node.state, node.frame).Finish();
}

// Null at the bottom, and where the stack forks. No key goes below such a node.
inline const StackNode* OnlyParentOf(const StackNode& node) {
  return node.parents.size() == 1 ? node.parents[0].get() : nullptr;
}

template <typename Value>
class StackMemo {
 public:
  explicit StackMemo(Recognizer& recognizer) : recognizer_(recognizer) {}

  // Returns null on a miss. The result is valid until the next Add. After a hit, the shifter counts
  // the nodes that the value depends on as read.
  const Value* Find(Fingerprint key, const Stack& stack) const {
    int64_t lowest_height = kUnbounded;
    for (const StackNode* node = stack.get();;) {
      key = ExtendedKey(key, *node);
      const auto known = values_.find(key);
      if (known == values_.end()) return nullptr;
      if (known->second != nullptr) {
        recognizer_.shifter().NoteRead(lowest_height);
        return known->second.get();
      }
      const StackNode* parent = OnlyParentOf(*node);
      if (parent == nullptr) return nullptr;
      lowest_height = std::min(lowest_height, Shifter::HeightOfRead(*node, *parent));
      node = parent;
    }
  }

  // The value depends on no stack node below `lowest_height`, counted from the stack's bottom. It
  // owns `size_bytes` besides its own size. Moves from it and returns it as Find would, or returns
  // null if it is not worth keeping.
  const Value* Add(const Fingerprint& key, const Stack& stack, int64_t lowest_height, Value& value,
                   size_t size_bytes) {
    const StackNode* node = stack.get();
    absl::InlinedVector<Fingerprint, kMaxKeyNodeCount> keys = {ExtendedKey(key, *node)};
    while (node->height > lowest_height) {
      node = OnlyParentOf(*node);
      if (node == nullptr || keys.size() == kMaxKeyNodeCount) return nullptr;
      keys.push_back(ExtendedKey(keys.back(), *node));
    }
    const size_t old_count = values_.size();
    if (old_count == 0) values_.reserve(kFirstEntryCount);
    for (size_t i = 0; i + 1 < keys.size(); ++i) values_.try_emplace(keys[i]);
    const Value* kept = (values_[keys.back()] = std::make_unique<Value>(std::move(value))).get();
    recognizer_.budget().Allocate(sizeof(value) + size_bytes +
                                  (values_.size() - old_count) * kEntrySizeBytes);
    return kept;
  }

 private:
  static constexpr size_t kEntrySizeBytes = 48;
  static constexpr size_t kFirstEntryCount = 200;  // A short output adds about this many.

  Recognizer& recognizer_;
  // A null value means that the key must be extended by the next node down.
  FingerprintMap<std::unique_ptr<const Value>> values_;
};

}  // namespace lockstep::grammar
