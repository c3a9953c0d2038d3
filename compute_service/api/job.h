// Runs one request from its admission to its end (generator.h shows the whole path). Thread-safe.
//
// The job resolves the request once, on a worker thread. For each of the `n` samples, it then opens
// a grammar session if there is a constraint, submits the sample to the engine, and forwards the
// output to the ResponseSink. The job ends exactly once: when its last sample succeeds, or at the
// first error, which cancels the other samples.

#pragma once

#include <mutex>
#include <stop_token>

#include "compute_service/api/generator.h"
#include "compute_service/api/resolved_request.h"

namespace lockstep::compute {

class Job : public std::enable_shared_from_this<Job> {
 public:
  // All must outlive the job.
  struct Context {
    const ServedModel& model;
    GrammarClient& grammar_client;
    WorkerPool& pool;
    const ServerMetrics& metrics;
  };

  struct Permits {
    Semaphore::Permit call;     // Held as long as the job.
    Semaphore::Permit samples;  // Released when the request ends.
  };

  Job(Context context, std::string id, std::string tenant, v1::Generation generation,
      std::shared_ptr<ResponseSink> sink)
      : context_(context),
        id_(std::move(id)),
        tenant_(std::move(tenant)),
        generation_(std::move(generation)),
        sink_(std::move(sink)) {}

  // Without `resolved`, the request gets the server's defaults.
  void Start(Permits permits, std::optional<ResolvedRequest> resolved);
  // Ends the request at once, and stops its work. Does nothing if it has already ended.
  void Fail(const absl::Status& error);

 private:
  class Sample;

  absl::Status Prepare(std::optional<ResolvedRequest> resolved);
  void Open(const std::shared_ptr<Sample>& sample, const Request& request);
  void Submit(const std::shared_ptr<Sample>& sample, Request request);
  void Deliver(int sample_index, const v1::Output& part);
  void Succeed(Sample& sample);
  // Ends the request. It receives the held lock, and releases it.
  void End(std::unique_lock<std::mutex> lock, const absl::Status& status);
  // Logs one line, which contains none of the client's text. The caller must hold the lock.
  void Log(const absl::Status& status, const v1::Summary* summary) const;

  const Context context_;
  const std::string id_;
  const std::string tenant_;
  const v1::Generation generation_;
  const Clock::time_point arrival_time_ = Clock::now();
  Permits permits_;
  std::stop_source stop_;
  ResolvedRequest resolved_;  // Set under the lock, before any sample starts.

  std::mutex mutex_;                    // Held while the sink is called.
  std::shared_ptr<ResponseSink> sink_;  // Null once the request has ended.
  std::vector<RequestId> engine_ids_;
  int unfinished_count_ = 0;
};

}  // namespace lockstep::compute
