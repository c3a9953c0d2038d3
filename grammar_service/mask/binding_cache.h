// Finds a grammar's binding, and holds all bindings of one vocabulary to one budget. Thread-safe.
//
// A binding is found for as long as a matcher has it. Those used last are also kept without one.
// The others lose their masks, which are made again when they are needed.

#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "grammar_service/mask/binding.h"

namespace lockstep::grammar {

class BindingCache {
 public:
  explicit BindingCache(size_t max_size_bytes) : max_size_bytes_(max_size_bytes) {}

  // For Binding::Shared.
  std::atomic<size_t>* growth_bytes() { return &growth_bytes_; }

  // Null if there is none.
  std::shared_ptr<Binding> Find(const CompiledGrammar& grammar);
  void Add(const std::shared_ptr<Binding>& binding);
  // Costs next to nothing, unless the bindings have grown by a share of the budget.
  void TrimIfGrown();

  // Of the kept bindings, and the masks of the others.
  size_t size_bytes() const;

 private:
  struct Entry {
    std::weak_ptr<Binding> binding;
    std::shared_ptr<Binding> kept;
  };

  const size_t max_size_bytes_;
  std::atomic<size_t> growth_bytes_ = 0;
  std::atomic<size_t> next_trim_bytes_ = 0;  // Of growth.
  mutable std::mutex mutex_;
  std::unordered_multimap<const CompiledGrammar*, Entry> entries_;
};

}  // namespace lockstep::grammar
