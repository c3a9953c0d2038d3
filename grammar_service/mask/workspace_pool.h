// Keeps a vocabulary's idle workspaces, so that the next output under the same grammar starts with
// a warm automaton. It also tracks the memory of the workspaces that are in use. Thread-safe.

#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "common/base/lru_cache.h"
#include "grammar_service/mask/workspace.h"

namespace lockstep::grammar {

class WorkspacePool {
 public:
  // Counts from 1, for workspaces and for their users.
  using Id = uint64_t;

  struct Entry {
    std::unique_ptr<Workspace> workspace;
    Id id = 0;
    Id last_user = 0;
    bool is_private = false;  // It holds text from that user's output, so no other user may get it.
  };

  WorkspacePool(size_t max_idle_bytes, int64_t max_held_bytes)
      : max_idle_bytes_(max_idle_bytes), max_held_bytes_(max_held_bytes) {}

  Id NewId() { return ++last_id_; }

  // Takes the workspace `wanted` if the user may have it, or else another one for the grammar. The
  // result has no workspace if there is none.
  Entry Take(const CompiledGrammar& grammar, Id user, Id wanted);
  // Adds an idle workspace, and evicts those that have been idle longest to make room.
  void Put(Entry entry);

  // Users report the memory that they hold. While the total is too high, they return their
  // workspaces after each call.
  void AddHeld(int64_t size_bytes) { held_bytes_ += size_bytes; }
  bool holds_too_much() const { return held_bytes_ > max_held_bytes_; }

  size_t idle_size_bytes() const;

 private:
  // The idle workspaces of one grammar.
  struct Group {
    size_t count = 0;
    std::set<Id> unowned;  // Those that are not private.
  };

  // Updates the groups and the size for an entry that was taken from `entries_`, and returns it.
  Entry Unregister(Entry entry);

  const size_t max_idle_bytes_;
  const int64_t max_held_bytes_;
  std::atomic<Id> last_id_ = 0;
  std::atomic<int64_t> held_bytes_ = 0;

  mutable std::mutex mutex_;
  LruCache<Id, Entry> entries_;
  absl::flat_hash_map<const CompiledGrammar*, Group> groups_;
  size_t idle_bytes_ = 0;  // Includes the grammars, which the workspaces keep alive.
};

}  // namespace lockstep::grammar
