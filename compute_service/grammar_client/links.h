// The streams to the grammar service's replicas. Thread-safe.
//
// The channel deals new streams out to the replicas that are up, so a few streams spread the
// sessions. Each is given no new session after a while, which lets new replicas take their share.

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

// A stream, and the sending of the vocabulary on it. The stream ends with the link.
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

  // Its sessions go on, but it gets no new one.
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

  // The next in turn, started anew if need be. Null once closed.
  std::shared_ptr<GrammarLink> Next();
  // Of those that take sessions, the one that was heard last; if none was, as Next.
  std::shared_ptr<GrammarLink> Liveliest();
  // Tells the operator why a session was given up, but not too often.
  void Warn(const absl::Status& error);
  uint64_t NewSessionId() { return ++last_session_id_; }

  // Breaks every stream, and waits until all their operations have been answered.
  void Close();

 private:
  // gRPC looks a name up again only when a connection ends, and so would find neither a replica
  // that was added nor the successor of one that drains. Needs the lock.
  void RenewChannel();

  const GrammarPeer peer_;
  const std::shared_ptr<const Vocabulary> vocabulary_;
  std::atomic<uint64_t> last_session_id_ = 0;

  std::mutex mutex_;
  std::vector<std::shared_ptr<GrammarLink>> links_;  // Empty once closed.
  size_t turn_ = 0;
  Clock::time_point next_warning_time_;
  std::shared_ptr<grpc::Channel> channel_ = peer_.channel;
  Clock::time_point channel_time_ = Clock::now();
  std::vector<std::weak_ptr<GrammarStream>> streams_;  // Those of retired links too.
};

}  // namespace lockstep::compute
