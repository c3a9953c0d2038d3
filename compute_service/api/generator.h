// The entry point for generation, shared by gRPC, HTTP and the command line. It uses the proto
// messages, but knows no transport. Thread-safe, and no call blocks.
//
// A request takes this path:
//
//   1. A transport translates it into a v1::Generation and calls Generate.
//   2. Generate admits it, or refuses it if the queue is full, and starts a Job (job.h).
//   3. On a worker thread, Resolve (resolved_request.h) fills in the defaults, renders the chat
//      template, tokenizes the prompt and builds the constraint.
//   4. For each of the `n` samples, the job opens a grammar session if there is a constraint
//      (grammar_client/client.h), and submits the sample to the engine (engine/engine.h).
//   5. The engine's tokens go through the tool call parser, if there are tools, to the
//      transport's ResponseSink. Each sample ends with a summary, which holds any receipt.

#pragma once

#include <functional>
#include <memory>

#include "common/program/semaphore.h"
#include "common/program/worker_pool.h"
#include "compute_service/api/resolved_request.h"
#include "compute_service/api/served_model.h"
#include "compute_service/api/server_metrics.h"
#include "compute_service/grammar_client/client.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute {

inline int SampleCountOf(const v1::Generation& generation) {
  return generation.has_n() ? generation.n() : 1;
}

std::string NewRequestId();

// Gets one request's output. The calls come one at a time, from any thread, and must not block.
class ResponseSink {
 public:
  virtual ~ResponseSink() = default;

  // Comes before any output, once the prompt has been tokenized.
  virtual void OnPrompt(int /*token_count*/) {}
  virtual void OnOutput(int sample_index, const v1::Output& part) = 0;
  // Ends a sample.
  virtual void OnSummary(v1::Summary summary) = 0;
  // The last call, made exactly once: after every sample's summary, or with the first error.
  virtual void OnFinish(const absl::Status& status) = 0;
};

class Generator {
 public:
  // Ends the request with CANCELLED, unless it has ended already. A graceful shutdown waits for as
  // long as this function object exists, so destroy it once the reply has been sent.
  using Cancel = std::function<void()>;
  using OnTokenized = std::function<void(absl::StatusOr<v1::TokenizeResponse>)>;

  // `metrics` must outlive the generator.
  Generator(ServedModel model, GrammarPeer grammar_peer, double grammar_timeout_seconds,
            const ServerMetrics& metrics);
  ~Generator();

  // Starts a request. A refusal is also reported to the sink, perhaps before this returns. Only
  // requests of the same tenant share the prefix cache.
  Cancel Generate(const v1::Generation& generation, std::string tenant,
                  std::shared_ptr<ResponseSink> sink, std::string id = NewRequestId());

  // Like Generate, but replays a receipt. `resolved` has the receipt's defaults instead of this
  // server's.
  Cancel Replay(const v1::Generation& generation, ResolvedRequest resolved,
                std::shared_ptr<ResponseSink> sink);

  // `request` must stay valid until `done` is called.
  void Tokenize(const v1::TokenizeRequest& request, const OnTokenized& done);

  const ServedModel& model() const { return model_; }
  // The most samples that may be running or waiting at once.
  int max_sample_count() const;
  Semaphore& call_permits() { return calls_; }

 private:
  Cancel Start(const v1::Generation& generation, std::string tenant,
               std::optional<ResolvedRequest> resolved, std::shared_ptr<ResponseSink> sink,
               std::string id);

  const ServerMetrics& metrics_;
  // Limits open calls. A permit is held until the reply has been read, so that slow readers take
  // bounded memory.
  Semaphore calls_;
  // Limits running and waiting samples. Permits are acquired before any work is done for a request.
  Semaphore samples_;
  WorkerPool pool_;  // For templates, tokenizing and timeouts.
  ServedModel model_;
  // Declared last so that it is destroyed first: a session that opens calls the engine.
  GrammarClient grammar_client_;
};

}  // namespace lockstep::compute
