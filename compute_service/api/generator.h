// Takes requests from their arrival to their end: admission, the prompt, the grammar session and
// the engine. Thread-safe, and no call blocks. It knows the protos, but no transport.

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

  virtual void OnOutput(int sample_index, const v1::Output& part) = 0;
  // Ends a sample.
  virtual void OnSummary(v1::Summary summary) = 0;
  // The last call, made exactly once: after every sample's summary, or with the first error.
  virtual void OnFinish(const absl::Status& status) = 0;
};

class Generator {
 public:
  // Ends its request with CANCELLED, unless it has ended already. A drain waits while it is held,
  // so let it go once the reply has been sent.
  using Cancel = std::function<void()>;
  using OnTokenized = std::function<void(absl::StatusOr<v1::TokenizeResponse>)>;

  // `metrics` must outlive the generator.
  Generator(ServedModel model, GrammarPeer grammar_peer, double grammar_timeout_seconds,
            const ServerMetrics& metrics);
  ~Generator();

  // A refusal also goes to the sink, perhaps before this returns. Only requests of one
  // tenant share the prefix cache.
  Cancel Generate(const v1::Generation& generation, std::string tenant,
                  std::shared_ptr<ResponseSink> sink, std::string id = NewRequestId());

  // The same for a receipt's replay, whose defaults are not this server's.
  Cancel Replay(const v1::Generation& generation, ResolvedRequest resolved,
                std::shared_ptr<ResponseSink> sink);

  // `request` must stay valid until `done` is called.
  void Tokenize(const v1::TokenizeRequest& request, const OnTokenized& done);

  const ServedModel& model() const { return model_; }
  // The samples that may run or wait.
  int place_count() const;
  Semaphore& call_permits() { return calls_; }

 private:
  Cancel Start(const v1::Generation& generation, std::string tenant,
               std::optional<ResolvedRequest> resolved, std::shared_ptr<ResponseSink> sink,
               std::string id);

  const ServerMetrics& metrics_;
  Semaphore calls_;   // Until their replies are read, so that slow readers take bounded memory.
  Semaphore places_;  // In the batch and the queue, from before any work is done for a request.
  WorkerPool pool_;   // For templates, tokenizing and timeouts.
  ServedModel model_;
  GrammarClient grammar_client_;  // Goes first, since a session that opens enters the engine.
};

}  // namespace lockstep::compute
