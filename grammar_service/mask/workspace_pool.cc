#include "grammar_service/mask/workspace_pool.h"

#include <utility>
#include <vector>

namespace lockstep::grammar {

WorkspacePool::Entry WorkspacePool::Take(const CompiledGrammar& grammar, Id user, Id wanted) {
  const std::scoped_lock lock(mutex_);
  if (const auto place = places_.find(wanted); place != places_.end()) {
    if (!place->second->is_private || place->second->last_user == user)
      return Remove(place->second);
  }
  const auto group = groups_.find(&grammar);
  if (group == groups_.end() || group->second.unowned.empty()) return {};
  return Remove(places_.at(*group->second.unowned.begin()));  // The oldest has seen the most.
}

void WorkspacePool::Put(Entry entry) {
  const CompiledGrammar& grammar = entry.workspace->grammar();
  if (entry.workspace->size_bytes() + grammar.size_bytes() > max_idle_bytes_) return;
  std::vector<Entry> dropped;  // They are freed after the lock is.
  const std::scoped_lock lock(mutex_);
  Group& group = groups_[&grammar];
  idle_bytes_ += entry.workspace->size_bytes() + (group.count++ == 0 ? grammar.size_bytes() : 0);
  if (!entry.is_private) group.unowned.insert(entry.id);
  entries_.push_front(std::move(entry));
  places_[entries_.front().id] = entries_.begin();
  while (idle_bytes_ > max_idle_bytes_) dropped.push_back(Remove(std::prev(entries_.end())));
}

WorkspacePool::Entry WorkspacePool::Remove(Entries::iterator place) {
  Entry entry = std::move(*place);
  entries_.erase(place);
  places_.erase(entry.id);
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
