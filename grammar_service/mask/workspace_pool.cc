#include "grammar_service/mask/workspace_pool.h"

#include <utility>
#include <vector>

namespace lockstep::grammar {

WorkspacePool::Entry WorkspacePool::Take(const CompiledGrammar& grammar, Id user, Id wanted) {
  const std::scoped_lock lock(mutex_);
  if (const Entry* entry = entries_.Peek(wanted)) {
    if (!entry->is_private || entry->last_user == user) return Unregister(entries_.Take(wanted));
  }
  const auto group = groups_.find(&grammar);
  if (group == groups_.end() || group->second.unowned.empty()) return {};
  // The workspace with the lowest id was created first, so its caches are the warmest.
  return Unregister(entries_.Take(*group->second.unowned.begin()));
}

void WorkspacePool::Put(Entry entry) {
  const CompiledGrammar& grammar = entry.workspace->grammar();
  if (entry.workspace->size_bytes() + grammar.size_bytes() > max_idle_bytes_) return;
  std::vector<Entry> dropped;  // They are freed after the lock is.
  const std::scoped_lock lock(mutex_);
  Group& group = groups_[&grammar];
  idle_bytes_ += entry.workspace->size_bytes() + (group.count++ == 0 ? grammar.size_bytes() : 0);
  if (!entry.is_private) group.unowned.insert(entry.id);
  const Id id = entry.id;
  entries_.Add(id, std::move(entry));
  while (idle_bytes_ > max_idle_bytes_) dropped.push_back(Unregister(entries_.TakeOldest()));
}

WorkspacePool::Entry WorkspacePool::Unregister(Entry entry) {
  const CompiledGrammar& grammar = entry.workspace->grammar();
  Group& group = groups_.at(&grammar);
  group.unowned.erase(entry.id);
  idle_bytes_ -= entry.workspace->size_bytes();
  if (--group.count == 0) {
    idle_bytes_ -= grammar.size_bytes();
    groups_.erase(&grammar);
  }
  return entry;
}

size_t WorkspacePool::idle_size_bytes() const {
  const std::scoped_lock lock(mutex_);
  return idle_bytes_;
}

}  // namespace lockstep::grammar
