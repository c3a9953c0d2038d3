// The transport under the grammar client. It is the one seam that tests replace, so that the
// client's threads can run under ThreadSanitizer, which cannot see into gRPC.

#pragma once

#include <memory>

#include "common/base/status.h"
#include "lockstep/grammar/v1/grammar.pb.h"

namespace grpc {
class Channel;
}

namespace lockstep::compute {

// One call of RunSessions. Thread-safe. No method calls the listener before it returns.
class GrammarCall {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;

    // Responses come one at a time. Returning false cancels the call.
    virtual bool OnResponse(const grammar::v1::RunSessionsResponse& response) = 0;
    virtual void OnWriteDone(bool ok) = 0;
    // No response follows, and nothing may be written once this has returned.
    virtual void OnResponsesEnded() = 0;
    // The last call. It may destroy the GrammarCall.
    virtual void OnDone(const absl::Status& status) = 0;
  };

  virtual ~GrammarCall() = default;

  virtual void Start() = 0;
  // One write at a time. `request` must stay unchanged until OnWriteDone.
  virtual void Write(const grammar::v1::RunSessionsRequest& request) = 0;
  virtual void Cancel() = 0;
};

// Spreads new calls over the replicas that are up. Thread-safe.
class GrammarChannel {
 public:
  static std::shared_ptr<GrammarChannel> OverGrpc(std::shared_ptr<grpc::Channel> channel);

  virtual ~GrammarChannel() = default;

  // The call must be started, and must then live until the listener's OnDone.
  virtual std::unique_ptr<GrammarCall> NewCall(GrammarCall::Listener& listener) = 0;
};

}  // namespace lockstep::compute
