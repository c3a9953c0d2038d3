// Opens sessions of the grammar service, as mask sources for the engine. Thread-safe.
//
// Sessions move to another replica when theirs fails. With none that answers for too long, they are
// UNAVAILABLE.

#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "common/program/worker_pool.h"
#include "common/tokens/vocabulary.h"
#include "compute_service/engine/mask_source.h"
#include "lockstep/grammar/v1/grammar.pb.h"

namespace grpc {
class Channel;
}

namespace lockstep::compute {

struct GrammarPeer {
  std::shared_ptr<grpc::Channel> channel;
  std::string name = "the grammar service";  // For errors.
  bool is_in_process = false;
  // Makes another channel, which looks the target's name up again. Null if there is no use in that.
  std::function<absl::StatusOr<std::shared_ptr<grpc::Channel>>()> reconnect;
};

class GrammarLinks;

class GrammarClient {
 public:
  struct OpenedSession {
    std::unique_ptr<MaskSource> masks;  // Its first state is there. It may outlive the client.
    grammar::v1::CompileReport report;
  };
  using OnOpened = std::function<void(absl::StatusOr<OpenedSession>)>;

  struct SessionOptions {
    bool strips_leading_space = false;
    // What each state holds besides its mask.
    bool sentence_sizes = false;
    bool ending = false;
    bool ending_start = false;
    bool forced_bytes = false;
  };

  // `timers` must stop before the client is destroyed, and be destroyed after it.
  GrammarClient(GrammarPeer peer, std::shared_ptr<const Vocabulary> vocabulary,
                double timeout_seconds, WorkerPool& timers, std::function<void()> on_rebuilt);

  // Breaks the streams. No session gets another state.
  ~GrammarClient();

  // Does not wait for the service. `on_opened` is called once, on any thread. `stop`,
  // like the timeout, gives up the wait and the compile behind it.
  void Open(grammar::v1::Grammar grammar, SessionOptions options, const std::stop_token& stop,
            OnOpened on_opened);

 private:
  const std::string peer_name_;
  const double timeout_seconds_;
  WorkerPool& timers_;
  const std::function<void()> on_rebuilt_;
  const std::shared_ptr<GrammarLinks> links_;
};

}  // namespace lockstep::compute
