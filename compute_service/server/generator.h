// Takes requests from their arrival to their end: admission, the prompt, the grammar session and
// the engine. Thread-safe, and no call blocks. It knows the protos, but no transport.

#pragma once

#include <functional>
#include <memory>

#include "common/rpc/gate.h"
#include "common/rpc/worker_pool.h"
#include "compute_service/server/grammar_client.h"
#include "compute_service/server/series.h"
#include "compute_service/server/served_model.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute {

void Append(const GeneratedToken& token, v1::Output& output);

// Gets one request's output. The calls come one at a time, from any thread, and must not block.
class Recipient {
 public:
  virtual ~Recipient() = default;

  virtual void OnToken(const GeneratedToken& token) = 0;
  // The last call, made exactly once.
  virtual void OnFinish(absl::StatusOr<v1::Summary> summary) = 0;
};

class Generator {
 public:
  // Ends its request with CANCELLED, unless it has ended already. A drain waits while it is held,
  // so let it go once the reply has been sent.
  using Cancel = std::function<void()>;
  using OnTokenized = std::function<void(absl::StatusOr<v1::TokenizeResponse>)>;

  // `series` must outlive the generator.
  Generator(ServedModel model, GrammarPeer grammar_peer, double grammar_timeout_seconds,
            const Series& series);
  ~Generator();

  // A refusal also goes to the recipient, perhaps before this returns.
  Cancel Generate(const v1::Generation& generation, std::shared_ptr<Recipient> recipient);

  // `request` must stay valid until `done` is called.
  void Tokenize(const v1::TokenizeRequest& request, const OnTokenized& done);

  const ServedModel& model() const { return model_; }
  Gate& gate() { return gate_; }

 private:
  class Job;

  const Series& series_;
  Gate gate_;
  WorkerPool pool_;  // For templates, tokenizing and timeouts.
  ServedModel model_;
  GrammarClient grammar_client_;  // Goes first, since a session that opens enters the engine.
};

}  // namespace lockstep::compute
