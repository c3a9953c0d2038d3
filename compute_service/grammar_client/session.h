// One session of the grammar service, on whichever replica serves. Thread-safe.
//
// A session is only its grammar and its tokens. When its replica dies, drains or falls silent while
// a state is awaited, it is opened on another and advanced by all of them. That goes on until the
// state has come, or the timeout has passed.

#pragma once

#include <condition_variable>
#include <deque>

#include "compute_service/grammar_client/links.h"

namespace lockstep::compute {

class GrammarSession : public std::enable_shared_from_this<GrammarSession> {
 public:
  struct Spec {
    grammar::v1::Grammar grammar;
    grammar::v1::StateParts want;
    bool strips_leading_space = false;
    std::string peer_name;
    double timeout_seconds = 0;
    std::function<void()> on_rebuilt;
  };
  using OnOpened = std::function<void(absl::StatusOr<grammar::v1::CompileReport>)>;

  // `timers` must outlive it.
  GrammarSession(Spec spec, std::shared_ptr<GrammarLinks> links, WorkerPool& timers)
      : spec_(std::move(spec)), links_(std::move(links)), timers_(timers) {}

  // `on_opened` is called once, on any thread. `stop` gives up the wait and the compile behind it.
  void Open(const std::stop_token& stop, OnOpened on_opened);
  void Close();

  // As MaskSource has them.
  void Advance(TokenId token);
  void TakeBack();
  void Foresee(std::span<const TokenId> tokens);
  std::vector<std::shared_ptr<const TokenMask>> ForeseenMasks();
  std::optional<absl::StatusOr<MaskState>> Await(std::chrono::microseconds timeout);

 private:
  using Reply = absl::StatusOr<GrammarStream::Reply>;
  using Lock = std::unique_lock<std::mutex>;
  // Each takes the lock, and may release it.
  using Step = void (GrammarSession::*)(Lock lock, const Reply& reply);

  // A reply reaches `step` unless the session has left that replica meanwhile.
  void Send(Lock lock, grammar::v1::Operation operation, Step step);
  void SendOpen(Lock lock);
  // Runs `step` after a share of the timeout, if the session then waits on the same replica.
  void IfStillWaiting(double share, std::function<void(GrammarSession&, Lock)> step);
  // An open is silent for as long as its compile takes. So this asks what a sound replica answers
  // at once, and leaves one that does not.
  void Probe(Lock lock);
  // Needs the lock, and every state of the replica in turn.
  absl::StatusOr<MaskState> Read(const GrammarStream::State& state);
  void OnOpen(Lock lock, const Reply& reply);
  void OnState(Lock lock, const Reply& reply);
  void OnError(Lock lock, const absl::Status& error);
  // Leaves the replica, and opens the session on the next after `delay`.
  void Move(Lock lock, Clock::duration delay);
  void MoveFromSilence(Lock lock);
  void Leave(Lock lock);
  // Ends the wait for a state.
  void Settle(Lock lock, absl::StatusOr<MaskState> state);
  // Retires the link, and returns the error.
  absl::Status TimeOut();

  const Spec spec_;
  const std::shared_ptr<GrammarLinks> links_;
  WorkerPool& timers_;
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;

  std::mutex mutex_;
  std::condition_variable settled_;
  OnOpened on_opened_;
  grammar::v1::CompileReport report_;  // Until `on_opened_` has it.
  std::vector<TokenId> tokens_;
  std::vector<TokenId> last_ending_;  // The service leaves out what the next one repeats.
  std::optional<absl::StatusOr<MaskState>> state_;  // Nothing while one is awaited.
  Clock::time_point asked_time_;
  bool has_moved_ = false;        // During this wait.
  bool has_met_silence_ = false;  // And is yet to choose another replica.
  absl::Status last_error_;

  // On this replica.
  std::shared_ptr<GrammarLink> link_;
  uint64_t id_ = 0;  // 0 while it is on none.
  bool is_grammar_missing_ = false;
  int open_count_ = 0;

  struct Foreseen {
    TokenId token;
    MaskState state;
  };
  std::deque<Foreseen> foreseen_;
  int64_t change_count_ = 0;  // Of the tokens. Tells whether a late foresight still holds.
};

}  // namespace lockstep::compute
