#include "grammar_service/mask/binding_cache.h"

#include <algorithm>
#include <vector>

namespace lockstep::grammar {
namespace {

constexpr size_t kTrimsPerBudget = 8;

}  // namespace

std::shared_ptr<Binding> BindingCache::Find(const CompiledGrammar& grammar) {
  const std::scoped_lock lock(mutex_);
  for (auto [at, end] = entries_.equal_range(&grammar); at != end; ++at) {
    const std::shared_ptr<Binding> binding = at->second.binding.lock();
    if (binding != nullptr && !binding->IsWorn()) return at->second.kept = binding;
  }
  return nullptr;
}

void BindingCache::Add(const std::shared_ptr<Binding>& binding) {
  growth_bytes_ += binding->grammar()->size_bytes();  // It may outlive every other holder.
  const std::scoped_lock lock(mutex_);
  entries_.emplace(binding->grammar().get(), Entry{binding, binding});
}

void BindingCache::TrimIfGrown() {
  const size_t step_bytes = max_size_bytes_ / kTrimsPerBudget;
  if (size_t due = next_trim_bytes_;
      growth_bytes_ <= due ||
      !next_trim_bytes_.compare_exchange_strong(due, growth_bytes_ + step_bytes)) {
    return;
  }
  struct Use {
    size_t time;
    std::shared_ptr<Binding> binding;
    Entry* entry;
  };
  std::vector<Use> uses;  // What ends here is freed after the lock is.
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [](const auto& each) { return each.second.binding.expired(); });
  for (auto& [grammar, entry] : entries_) {
    if (const auto binding = entry.binding.lock()) {
      uses.push_back({binding->last_use_time(), binding, &entry});
    }
  }
  std::ranges::sort(uses, std::greater(), &Use::time);
  for (size_t size_bytes = step_bytes; const auto& [time, binding, entry] : uses) {
    // Nobody can ask again for a grammar that only its binding holds.
    if (binding->IsWorn() || binding->grammar().use_count() == 1) entry->kept = nullptr;
    if (binding.use_count() == 1) continue;
    size_bytes += entry->kept != nullptr ? binding->size_bytes() : binding->memo_size_bytes();
    if (size_bytes <= max_size_bytes_) continue;
    entry->kept = nullptr;
    if (binding.use_count() > 1) binding->ForgetMasks();
  }
}

size_t BindingCache::size_bytes() const {
  size_t size_bytes = 0;
  const std::scoped_lock lock(mutex_);
  for (const auto& [grammar, entry] : entries_) {
    if (const auto binding = entry.binding.lock()) {
      size_bytes += entry.kept != nullptr ? binding->size_bytes() : binding->memo_size_bytes();
    }
  }
  return size_bytes;
}

}  // namespace lockstep::grammar
