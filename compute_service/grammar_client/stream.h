// One stream to the grammar service. Thread-safe. Operations that arrive during a write leave
// together in the next one. Once the stream breaks it stays broken.

#pragma once

#include <grpcpp/channel.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/rpc/grammar_wire.h"
#include "lockstep/grammar/v1/grammar.grpc.pb.h"

namespace lockstep::compute {

class GrammarStream final : private grpc::ClientBidiReactor<grammar::v1::RunSessionsRequest,
                                                            grammar::v1::RunSessionsResponse> {
 public:
  struct State {
    const grammar::v1::State* message;
    std::shared_ptr<const TokenMask> mask;  // If it has one.
  };
  // A result that is no error, valid during the call alone.
  struct Reply {
    const grammar::v1::Result* result;
    std::vector<State> states;  // Those of a draft, or else one, which may be empty.
  };
  using OnReply = std::function<void(const absl::StatusOr<Reply>&)>;

  // `peer` names the service in errors. Masks must be `token_count` wide.
  static std::shared_ptr<GrammarStream> Start(const std::shared_ptr<grpc::Channel>& channel,
                                              std::string peer, int token_count);

  // Gives the operation its id, and never blocks. `on_reply`, which may be null, is called once
  // and without a lock: on one of gRPC's threads, or at once if the stream has ended.
  void Send(grammar::v1::Operation operation, OnReply on_reply);

  // Closes a session at any time, even while it opens or after it has closed. For an id that no
  // session has, the service answers at once.
  void Abandon(uint64_t session_id);

  bool IsBroken() const;
  // When its last message came, or else the clock's epoch.
  Clock::time_point heard_time() const { return heard_time_; }

  // Breaks the stream.
  void Cancel() { context_.TryCancel(); }

  // That, and waits until every operation has been answered.
  void Close();

 private:
  GrammarStream(std::string peer, int token_count);

  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnDone(const grpc::Status& status) override;

  absl::Status Dispatch(const grammar::v1::Result& result);
  // Needs the lock.
  void WriteNext();

  const std::string peer_;
  std::shared_ptr<GrammarStream> self_;  // Until gRPC is done with the reactor.
  grpc::ClientContext context_;
  std::atomic<Clock::time_point> heard_time_ = Clock::time_point();

  // For the reads alone.
  grammar::v1::RunSessionsResponse response_;
  MaskDecoder masks_;
  absl::Status protocol_error_;

  mutable std::mutex mutex_;
  std::condition_variable closed_;
  std::deque<grammar::v1::Operation> unsent_;
  grammar::v1::RunSessionsRequest request_;
  std::unordered_map<uint64_t, OnReply> unanswered_;
  uint64_t last_operation_id_ = 0;
  bool is_writing_ = false;
  bool is_broken_ = false;
  absl::Status end_;  // An error once gRPC has said why the stream broke.
  bool is_closed_ = false;
};

}  // namespace lockstep::compute
