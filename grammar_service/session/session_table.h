// The sessions of one stream. Operations run in order within a session, and in parallel between
// sessions. Thread-safe. Destroying the table ends its sessions.
//
// A client that stops reading costs bounded memory. Once the results fill the buffer, no operation
// starts. Once either results or queued operations fill it, HasRoom tells the caller to stop
// reading.

#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <unordered_map>
#include <vector>

#include "common/program/metrics.h"
#include "common/program/semaphore.h"
#include "grammar_service/session/grammar_store.h"
#include "grammar_service/session/mask_pool.h"
#include "grammar_service/session/operation.h"
#include "grammar_service/session/options.h"

namespace lockstep::grammar {

// What all streams share. It must outlive their tables.
struct SessionHost {
  SessionHost(const ServiceOptions& service_options, Metrics& metrics);
  ~SessionHost();

  const ServiceOptions options;
  Semaphore session_permits;  // A permit for each session that is open or opening.
  prometheus::Histogram& mask_seconds;
  prometheus::Counter& errors;
  GrammarStore store;
  MaskPool pool;
};

class SessionTable : public std::enable_shared_from_this<SessionTable> {
 public:
  // `on_result` is called without a lock, on any thread, whenever there is a new result to take.
  static std::shared_ptr<SessionTable> Create(SessionHost& host, std::function<void()> on_result);

  // Stops waiting for the compiles that its sessions requested.
  ~SessionTable();

  void Submit(Operation operation);
  std::vector<Result> TakeResults();

  bool HasRoom() const;
  // Whether every operation's result has been taken.
  bool IsIdle() const;

 private:
  // Exists while its session is open or has operations.
  struct Slot {
    std::deque<Operation> queue;
    // While this is set, only the running operation may use `session` and `permit`.
    bool is_busy = false;
    std::optional<Session> session;
    Semaphore::Permit permit;
    int64_t last_step_count = 0;  // The cost of its last operation that asked for StateParts.
    std::stop_source opens;       // Stops the opens submitted since the last Close with `abandon`.
  };

  SessionTable(SessionHost& host, std::function<void()> on_result);

  // These run a session's current operation. A slot is not erased while it is busy.
  void RunNext(uint64_t session_id, MaskPool::Priority priority);
  void BeginOpen(Operation operation, Slot& slot, MaskPool::Priority priority);
  // Runs the operation and queues its result, or reschedules it if it needs a longer slice.
  void RunWithSlice(Operation operation, Slot& slot, MaskPool::Priority priority);
  absl::StatusOr<Result::Outcome> Run(const Operation& operation, Slot& slot);
  absl::StatusOr<Result::Opened> Start(const Operation& operation, Slot& slot, Slice slice);
  // Puts the operation back at the front of its session's queue.
  void PutBack(Operation operation, MaskPool::Priority priority);
  absl::StatusOr<Result::Outcome> Fork(const Slot& parent, uint64_t new_session_id,
                                       StateParts want);

  void PutVocabulary(Operation operation);
  // Queues the result, and schedules the next operation of each of these sessions.
  void Finish(Result result, const std::vector<uint64_t>& session_ids);
  // These need the lock.
  void Schedule(uint64_t session_id);
  void Schedule(uint64_t session_id, MaskPool::Priority priority);

  SessionHost& host_;
  const std::function<void()> on_result_;

  mutable std::mutex mutex_;
  std::unordered_map<uint64_t, Slot> slots_;
  int64_t operation_size_bytes_ = 0;  // Of those that have not started.
  int64_t untaken_count_ = 0;         // Operations whose results have not been taken.
  std::vector<Result> results_;
  int64_t result_size_bytes_ = 0;
  // Sessions whose next operation waits for room in the buffer of results.
  std::vector<std::pair<uint64_t, MaskPool::Priority>> parked_;
};

}  // namespace lockstep::grammar
