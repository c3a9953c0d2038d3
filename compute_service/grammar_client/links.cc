#include "compute_service/grammar_client/links.h"

#include <spdlog/spdlog.h>

#include <utility>

namespace lockstep::compute {
namespace {

constexpr size_t kRemoteLinkCount = 4;
constexpr std::chrono::seconds kMaxLinkAge(60);
constexpr std::chrono::seconds kMinChannelAge(1);
constexpr std::chrono::seconds kWarningInterval(10);

}  // namespace

void GrammarLink::SendVocabulary(OnSent on_sent) {
  std::unique_lock lock(mutex_);
  waiters_.push_back(std::move(on_sent));
  if (waiters_.size() > 1) return;
  lock.unlock();
  grammar::v1::Operation operation;
  *operation.mutable_put_vocabulary() = EncodeVocabulary(*vocabulary_);
  stream_->Send(std::move(operation), [self = shared_from_this()](const auto& reply) {
    std::unique_lock answering(self->mutex_);
    const std::vector<OnSent> waiters = std::exchange(self->waiters_, {});
    answering.unlock();
    for (const OnSent& waiter : waiters) waiter(reply.status());
  });
}

bool GrammarLink::TakesSessions() const {
  return !is_retired_ && !stream_->IsBroken() && Clock::now() - start_time_ < kMaxLinkAge;
}

GrammarLinks::GrammarLinks(GrammarPeer peer, std::shared_ptr<const Vocabulary> vocabulary)
    : peer_(std::move(peer)),
      vocabulary_(std::move(vocabulary)),
      links_(peer_.is_in_process ? 1 : kRemoteLinkCount) {}

std::shared_ptr<GrammarLink> GrammarLinks::Next() {
  const std::scoped_lock lock(mutex_);
  if (links_.empty()) return nullptr;
  std::shared_ptr<GrammarLink>& link = links_[turn_++ % links_.size()];
  if (link == nullptr || !link->TakesSessions()) {
    if (link != nullptr) RenewChannel();
    auto stream = GrammarStream::Start(*channel_, peer_.name, vocabulary_->token_count());
    std::erase_if(streams_, [](const auto& weak) { return weak.expired(); });
    streams_.push_back(stream);
    link = std::make_shared<GrammarLink>(std::move(stream), vocabulary_);
  }
  return link;
}

std::shared_ptr<GrammarLink> GrammarLinks::MostRecentlyHeard() {
  std::unique_lock lock(mutex_);
  std::shared_ptr<GrammarLink> best;
  Clock::time_point best_time;
  for (const std::shared_ptr<GrammarLink>& link : links_) {
    if (link == nullptr || !link->TakesSessions() || link->stream().heard_time() <= best_time)
      continue;
    best = link;
    best_time = link->stream().heard_time();
  }
  lock.unlock();
  return best != nullptr ? best : Next();
}

void GrammarLinks::Warn(const absl::Status& error) {
  std::unique_lock lock(mutex_);
  if (Clock::now() < next_warning_time_) return;
  next_warning_time_ = Clock::now() + kWarningInterval;
  lock.unlock();
  spdlog::warn("{}", Message(error));
}

void GrammarLinks::RenewChannel() {
  if (!peer_.reconnect || Clock::now() - channel_time_ < kMinChannelAge) return;
  channel_ = peer_.reconnect().value_or(channel_);
  channel_time_ = Clock::now();
}

void GrammarLinks::Close() {
  std::unique_lock lock(mutex_);
  const auto links = std::exchange(links_, {});
  const auto streams = std::exchange(streams_, {});
  lock.unlock();
  for (const auto& weak : streams) {
    if (const std::shared_ptr<GrammarStream> stream = weak.lock()) stream->Close();
  }
}

}  // namespace lockstep::compute
