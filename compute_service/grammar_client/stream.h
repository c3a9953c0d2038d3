// One bidirectional gRPC stream to the grammar service, shared by many sessions. Thread-safe.
// Operations that arrive during a write are batched into the next write. Once the stream breaks, it
// stays broken.

#pragma once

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
#include "compute_service/grammar_client/channel.h"

namespace lockstep::compute {

class GrammarStream final : private GrammarCall::Listener {
 public:
  struct State {
    const grammar::v1::State* message;
    std::shared_ptr<const TokenMask> mask;  // Null if the state has no mask.
  };
  // A successful result. It is valid only during the callback.
  struct Reply {
    const grammar::v1::Result* result;
    // One state for each draft token, or else a single state, which may be empty.
    std::vector<State> states;
  };
  using OnReply = std::function<void(const absl::StatusOr<Reply>&)>;

  // `peer` names the service in errors. Masks must be `token_count` wide.
  static std::shared_ptr<GrammarStream> Start(GrammarChannel& channel, std::string peer,
                                              int token_count);

  // Gives the operation its id, and never blocks. `on_reply`, which may be null, is called once
  // and without a lock: on one of gRPC's threads, or at once if the stream has ended.
  void Send(grammar::v1::Operation operation, OnReply on_reply);

  // Closes a session at any time, even while it opens or after it has closed. For an id that no
  // session has, the service answers at once.
  void Abandon(uint64_t session_id);

  bool IsBroken() const;
  // When the last message was received, or the clock's epoch if there was none.
  Clock::time_point heard_time() const { return heard_time_; }

  // Breaks the stream.
  void Cancel() { call_->Cancel(); }

  // Breaks the stream, and waits until every operation has been answered.
  void Close();

 private:
  GrammarStream(std::string peer, int token_count);

  bool OnResponse(const grammar::v1::RunSessionsResponse& response) override;
  void OnResponsesEnded() override;
  void OnWriteDone(bool ok) override;
  void OnDone(const absl::Status& status) override;

  absl::Status Dispatch(const grammar::v1::Result& result);
  // Needs the lock.
  void WriteNext();

  const std::string peer_;
  std::shared_ptr<GrammarStream> self_;  // Keeps the stream alive until the call is done.
  std::unique_ptr<GrammarCall> call_;
  std::atomic<Clock::time_point> heard_time_ = Clock::time_point();

  // Only the thread that reads responses uses the next two members.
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
