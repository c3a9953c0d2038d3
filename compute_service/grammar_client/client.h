// The compute service's client for the grammar service. It opens sessions and presents each to the
// engine as a MaskSource. Thread-safe.
//
// A GrammarSession (session.h) sends its operations over a GrammarStream (stream.h), which many
// sessions share. GrammarLinks (links.h) spreads the streams over the replicas. If a replica fails,
// its sessions are rebuilt on another replica. If no replica answers within the timeout, they fail
// with UNAVAILABLE.

#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "common/program/worker_pool.h"
#include "common/tokens/vocabulary.h"
#include "compute_service/engine/mask_source.h"
#include "compute_service/grammar_client/channel.h"
#include "lockstep/grammar/v1/grammar.pb.h"

namespace lockstep::compute {

struct GrammarPeer {
  std::shared_ptr<GrammarChannel> channel;
  std::string name = "the grammar service";  // For errors.
  bool is_in_process = false;
  // Creates a new channel, which resolves the target's name again. Null if that would not help.
  std::function<absl::StatusOr<std::shared_ptr<GrammarChannel>>()> reconnect;
};

class GrammarLinks;

class GrammarClient {
 public:
  struct OpenedSession {
    std::unique_ptr<MaskSource> masks;  // Its first state has arrived. It may outlive the client.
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

  // Opens a session without blocking. `on_opened` is called once, on any thread. A stop request or
  // the timeout abandons the wait, and the grammar's compilation with it.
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
