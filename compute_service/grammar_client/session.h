// The client side of one grammar session, with failover between replicas. Thread-safe.
//
// A session is fully determined by its grammar and its tokens, and this class keeps both. If the
// replica dies, drains or stops answering while a state is awaited, the session is opened on
// another replica and all its tokens are replayed there. This repeats until the state arrives or
// the timeout passes.
//
// An open first sends only the hashes of the grammar and the vocabulary, and uploads whichever the
// replica lacks. For speculative decoding, PrefetchMasks fetches the state after each draft token
// in one round trip. An Advance over the next draft token then has its state at once.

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

  // `on_opened` is called once, on any thread. `stop` abandons the wait, and the grammar's
  // compilation with it.
  void Open(const std::stop_token& stop, OnOpened on_opened);
  void Close();

  // These implement the methods of MaskSource with the same names.
  void Advance(TokenId token);
  void Rollback();
  void PrefetchMasks(std::span<const TokenId> tokens);
  std::vector<std::shared_ptr<const TokenMask>> PrefetchedMasks();
  std::optional<absl::StatusOr<MaskState>> Await(std::chrono::microseconds timeout);

 private:
  using Reply = absl::StatusOr<GrammarStream::Reply>;
  using Lock = std::unique_lock<std::mutex>;
  // A reply handler. Every method with a Lock parameter receives the held lock, and may release it.
  using Step = void (GrammarSession::*)(Lock lock, const Reply& reply);

  // A reply reaches `step` unless the session has left that replica meanwhile.
  void Send(Lock lock, grammar::v1::Operation operation, Step step);
  void SendOpen(Lock lock);
  // Runs `step` after the fraction `share` of the timeout, if the session is then still waiting on
  // the same replica.
  void IfStillWaiting(double share, std::function<void(GrammarSession&, Lock)> step);
  // An open gets no reply while its grammar compiles, so silence alone does not show a failure.
  // Probe sends an operation that a healthy replica answers at once, and fails over if nothing
  // comes back.
  void Probe(Lock lock);
  // Decodes a state. The caller must hold the lock, and must pass every state from the replica in
  // order, because an ending is encoded relative to the previous ending.
  absl::StatusOr<MaskState> DecodeState(const GrammarStream::State& state);
  void OnOpen(Lock lock, const Reply& reply);
  void OnState(Lock lock, const Reply& reply);
  void OnError(Lock lock, const absl::Status& error);
  // Leaves the current replica, and reopens the session on the next replica after `delay`.
  void FailOver(Lock lock, Clock::duration delay);
  void MoveFromSilence(Lock lock);
  void Leave(Lock lock);
  // Ends the wait for a state.
  void CompleteWait(Lock lock, absl::StatusOr<MaskState> state);
  // Retires the link, and returns the timeout error.
  absl::Status TimeOut();

  const Spec spec_;
  const std::shared_ptr<GrammarLinks> links_;
  WorkerPool& timers_;
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;

  std::mutex mutex_;
  std::condition_variable settled_;
  OnOpened on_opened_;
  grammar::v1::CompileReport report_;  // Kept until it is passed to `on_opened_`.
  std::vector<TokenId> tokens_;
  // The service omits the tail that the next ending shares with this.
  std::vector<TokenId> last_ending_;
  std::optional<absl::StatusOr<MaskState>> state_;  // Empty while a state is awaited.
  Clock::time_point asked_time_;
  bool has_moved_ = false;        // The session has failed over during the current wait.
  bool has_met_silence_ = false;  // A replica went silent, and the next is not chosen yet.
  absl::Status last_error_;

  // The following members describe the session on its current replica.
  std::shared_ptr<GrammarLink> link_;
  uint64_t id_ = 0;  // 0 while the session is on no replica.
  bool is_grammar_missing_ = false;
  int open_count_ = 0;

  struct Prefetched {
    TokenId token;
    MaskState state;
  };
  std::deque<Prefetched> prefetched_;
  int64_t change_count_ = 0;  // Counts changes to the tokens, to detect a stale prefetch reply.
};

}  // namespace lockstep::compute
