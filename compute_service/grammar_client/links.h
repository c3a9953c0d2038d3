// The pool of streams to the grammar service's replicas. Thread-safe.
//
// The gRPC channel balances new streams over the replicas that are up, so a few streams are enough
// to spread the sessions. A stream stops taking new sessions after a while and is replaced, which
// lets new replicas take their share.

#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/tokens/vocabulary.h"
#include "compute_service/grammar_client/client.h"
#include "compute_service/grammar_client/stream.h"

namespace lockstep::compute {

// One stream, with the state of the vocabulary upload on it. Destroying the link cancels the
// stream.
class GrammarLink : public std::enable_shared_from_this<GrammarLink> {
 public:
  using OnSent = std::function<void(const absl::Status&)>;

  GrammarLink(std::shared_ptr<GrammarStream> stream, std::shared_ptr<const Vocabulary> vocabulary)
      : stream_(std::move(stream)), vocabulary_(std::move(vocabulary)) {}
  ~GrammarLink() { stream_->Cancel(); }

  GrammarStream& stream() const { return *stream_; }
  const std::string& vocabulary_hash() const { return vocabulary_->hash(); }

  // Calls that overlap share one upload.
  void SendVocabulary(OnSent on_sent);

  // The link's sessions continue, but it gets no new sessions.
  void Retire() { is_retired_ = true; }
  bool TakesSessions() const;

 private:
  const std::shared_ptr<GrammarStream> stream_;
  const std::shared_ptr<const Vocabulary> vocabulary_;
  const Clock::time_point start_time_ = Clock::now();
  std::atomic<bool> is_retired_ = false;
  std::mutex mutex_;
  std::vector<OnSent> waiters_;
};

class GrammarLinks {
 public:
  GrammarLinks(GrammarPeer peer, std::shared_ptr<const Vocabulary> vocabulary);

  // Returns the next link in round-robin order, replacing it if it no longer takes sessions.
  // Returns null after Close.
  std::shared_ptr<GrammarLink> Next();
  // Among the links that take sessions, returns the one that received a message most recently.
  // Falls back to Next if none has received any.
  std::shared_ptr<GrammarLink> MostRecentlyHeard();
  // Logs why a session failed, at a limited rate.
  void Warn(const absl::Status& error);
  uint64_t NewSessionId() { return ++last_session_id_; }

  // Breaks every stream, and waits until all their operations have been answered.
  void Close();

 private:
  // Replaces the channel. gRPC resolves a name again only when a connection ends, so it would find
  // neither a new replica nor the successor of a draining replica. The caller must hold the lock.
  void RenewChannel();

  const GrammarPeer peer_;
  const std::shared_ptr<const Vocabulary> vocabulary_;
  std::atomic<uint64_t> last_session_id_ = 0;

  std::mutex mutex_;
  std::vector<std::shared_ptr<GrammarLink>> links_;  // Empty once closed.
  size_t turn_ = 0;
  Clock::time_point next_warning_time_;
  std::shared_ptr<GrammarChannel> channel_ = peer_.channel;
  Clock::time_point channel_time_ = Clock::now();
  std::vector<std::weak_ptr<GrammarStream>> streams_;  // Includes the streams of retired links.
};

}  // namespace lockstep::compute
