// The engine's thread. Other threads put new sequences and cancellations into an inbox. Each step
// reads the inbox, collects the masks that have arrived, asks the Scheduler for the next batch,
// runs it as one Pass, and reports the sequences that finished. The thread sleeps while there are
// no sequences. Thread-safe.

#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "compute_service/engine/counters.h"
#include "compute_service/engine/pass.h"
#include "compute_service/engine/scheduler.h"

namespace lockstep::compute {

class Loop {
 public:
  Loop(const Plan& plan, std::unique_ptr<Runner> runner, DraftPlanner::Parts draft_parts);
  // Fails what is left with UNAVAILABLE.
  ~Loop();

  absl::Status Add(std::unique_ptr<Sequence> sequence);
  void Cancel(RequestId id);
  EngineCounters counters() const;
  absl::Status health() const;
  double stalled_seconds() const;

 private:
  void Run();
  // Sleeps while there is nothing to do. False once the loop must end.
  bool ReadInbox();
  void AwaitBlocked(std::chrono::microseconds patience);
  void AwaitStatesForDrafts();
  void LoseDevice(const absl::Status& error);
  void ReportFinished();
  void PublishCounters();
  void WarnOfFullCache();

  mutable std::mutex mutex_;  // Guards the next seven members.
  std::condition_variable inbox_changed_;
  std::vector<std::unique_ptr<Sequence>> arrived_;
  std::vector<RequestId> cancelled_;
  bool stopping_ = false;
  EngineCounters published_;
  absl::Status health_;
  Clock::time_point progress_time_;

  // Only the engine's thread uses the following members.
  EngineCounters counters_;
  DraftPlanner drafts_;
  Scheduler scheduler_;
  Pass pass_;
  Clock::time_point next_warning_time_;
  int64_t warned_full_total_ = 0;

  std::jthread thread_;
};

}  // namespace lockstep::compute
