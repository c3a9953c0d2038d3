#include "compute_service/grammar_client/session.h"

#include <utility>

namespace lockstep::compute {
namespace {

namespace v1 = grammar::v1;

// A busy replica may evict a vocabulary between its upload and the next open, so opens are retried.
constexpr int kMaxOpenCount = 4;
constexpr std::chrono::milliseconds kRetryDelay(50);
// Fractions of the timeout: how long an open may take before its replica is probed, and how long
// the probe's answer may take.
constexpr double kProbeDelayShare = 0.05;
constexpr double kProbeTimeoutShare = 0.25;

}  // namespace

absl::StatusOr<MaskState> GrammarSession::DecodeState(const GrammarStream::State& state) {
  if (state.mask == nullptr) return absl::InternalError("the grammar service sent no mask");
  const v1::State& message = *state.message;
  const auto& sizes = message.sentence_sizes_bytes();
  MaskState taken = {.mask = state.mask,
                     .complete_sizes_bytes = {sizes.begin(), sizes.end()},
                     .forced_bytes = message.forced_bytes(),
                     .ending_start = message.ending_start()};
  if (!spec_.want.ending() || message.is_ending_unknown()) return taken;
  const int repeated_count = message.repeated_ending_token_count();
  if (repeated_count < 0 || repeated_count > std::ssize(last_ending_))
    return absl::InternalError("the grammar service repeats an ending that it never sent");
  last_ending_.erase(last_ending_.begin(), last_ending_.end() - repeated_count);
  last_ending_.insert(last_ending_.begin(), message.ending_token_ids().begin(),
                      message.ending_token_ids().end());
  taken.ending = last_ending_;
  taken.is_ending_final = message.is_ending_final();
  return taken;
}

void GrammarSession::Open(const std::stop_token& stop, OnOpened on_opened) {
  const auto give_up = [weak = weak_from_this()](bool is_cancelled) {
    const auto self = weak.lock();
    if (self == nullptr) return;
    Lock lock(self->mutex_);
    if (!self->on_opened_) return;
    const absl::Status reason = is_cancelled ? absl::CancelledError() : self->TimeOut();
    self->CompleteWait(std::move(lock), reason);
  };
  Lock lock(mutex_);
  on_opened_ = std::move(on_opened);
  SendOpen(std::move(lock));
  timers_.PostAfter(DurationOf(spec_.timeout_seconds), [give_up] { give_up(false); });
  on_stop_.emplace(stop, [give_up] { give_up(true); });
}

void GrammarSession::Close() {
  Lock lock(mutex_);
  state_ = absl::CancelledError();
  Leave(std::move(lock));
}

void GrammarSession::Send(Lock lock, v1::Operation operation, Step step) {
  const std::shared_ptr<GrammarLink> link = link_;
  const uint64_t id = id_;
  const bool is_open = operation.has_open();
  lock.unlock();
  operation.set_session_id(id);
  if (step == nullptr) return link->stream().Send(std::move(operation), nullptr);
  *operation.mutable_want() = spec_.want;
  link->stream().Send(std::move(operation),
                      [self = shared_from_this(), id, step](const Reply& reply) {
                        if (Lock own(self->mutex_); self->id_ == id)
                          ((*self).*step)(std::move(own), reply);
                      });
  // If the session left the replica meanwhile, its close may have been sent before this open. Close
  // it again.
  if (lock.lock(); is_open && id_ != id) {
    lock.unlock();
    link->stream().Abandon(id);
  }
}

void GrammarSession::SendOpen(Lock lock) {
  if (id_ == 0) {
    link_ = std::exchange(has_met_silence_, false) ? links_->MostRecentlyHeard() : links_->Next();
    if (link_ == nullptr)
      return CompleteWait(std::move(lock), Unavailable("the service is stopping"));
    id_ = links_->NewSessionId();
    is_grammar_missing_ = false;
    open_count_ = 0;
    IfStillWaiting(kProbeDelayShare, &GrammarSession::Probe);
  }
  v1::Operation operation;
  operation.mutable_open()->set_vocabulary_hash(link_->vocabulary_hash());
  operation.mutable_open()->set_strips_leading_space(spec_.strips_leading_space);
  if (is_grammar_missing_) {
    *operation.mutable_open()->mutable_grammar() = spec_.grammar;
  } else {
    operation.mutable_open()->set_grammar_hash(GrammarHash(spec_.grammar));
  }
  Send(std::move(lock), std::move(operation), &GrammarSession::OnOpen);
}

void GrammarSession::IfStillWaiting(double share, std::function<void(GrammarSession&, Lock)> step) {
  timers_.PostAfter(DurationOf(share * spec_.timeout_seconds),
                    [weak = weak_from_this(), id = id_, step = std::move(step)] {
                      const auto self = weak.lock();
                      if (self == nullptr) return;
                      if (Lock own(self->mutex_); self->id_ == id && !self->state_)
                        step(*self, std::move(own));
                    });
}

void GrammarSession::Probe(Lock lock) {
  IfStillWaiting(kProbeTimeoutShare, [start = Clock::now()](GrammarSession& self, Lock own) {
    if (self.link_->stream().heard_time() < start) self.MoveFromSilence(std::move(own));
  });
  const std::shared_ptr<GrammarLink> link = link_;
  lock.unlock();
  link->stream().Abandon(links_->NewSessionId());
}

void GrammarSession::OnOpen(Lock lock, const Reply& reply) {
  if (!reply.ok()) return OnError(std::move(lock), reply.status());
  if (!reply->result->has_missing()) {
    if (on_opened_) report_ = reply->result->opened().report();
    if (tokens_.empty()) return OnState(std::move(lock), reply);
    DecodeState(reply->states.front()).IgnoreError();  // The next ending may repeat this one.
    spec_.on_rebuilt();
    v1::Operation operation;
    operation.mutable_advance()->mutable_token_ids()->Add(tokens_.begin(), tokens_.end());
    return Send(std::move(lock), std::move(operation), &GrammarSession::OnState);
  }
  if (++open_count_ == kMaxOpenCount) {
    return OnError(std::move(lock),
                   Unavailable("{} keeps dropping the vocabulary (see its --max-vocabularies)",
                               spec_.peer_name));
  }
  is_grammar_missing_ |= reply->result->missing().grammar();
  if (!reply->result->missing().vocabulary()) return SendOpen(std::move(lock));
  const std::shared_ptr<GrammarLink> link = link_;
  const auto on_sent = [self = shared_from_this(), id = id_](const absl::Status& status) {
    Lock own(self->mutex_);
    if (self->id_ != id) return;
    status.ok() ? self->SendOpen(std::move(own)) : self->OnError(std::move(own), status);
  };
  lock.unlock();
  link->SendVocabulary(on_sent);
}

void GrammarSession::OnState(Lock lock, const Reply& reply) {
  if (!reply.ok()) return OnError(std::move(lock), reply.status());
  absl::StatusOr<MaskState> state = DecodeState(reply->states.front());
  CompleteWait(std::move(lock), std::move(state));
}

void GrammarSession::OnError(Lock lock, const absl::Status& error) {
  if (absl::IsUnauthenticated(error)) {
    // The fault is the operator's, and not the client's.
    const absl::Status fault = Unavailable("{} (see --grammar-token-file)", Message(error));
    links_->Warn(fault);
    return CompleteWait(std::move(lock), fault);
  }
  // If the replica is full, a running request retries, but a new request is refused.
  const bool may_pass =
      absl::IsUnavailable(error) || (absl::IsResourceExhausted(error) && !on_opened_);
  if (!may_pass) return CompleteWait(std::move(lock), error);
  last_error_ = error;
  FailOver(std::move(lock), std::exchange(has_moved_, true) ? kRetryDelay : kRetryDelay.zero());
}

void GrammarSession::FailOver(Lock lock, Clock::duration delay) {
  link_->Retire();
  Leave(std::move(lock));
  timers_.PostAfter(delay, [self = shared_from_this()] {
    if (Lock own(self->mutex_); !self->state_) self->SendOpen(std::move(own));
  });
}

void GrammarSession::MoveFromSilence(Lock lock) {
  has_moved_ = has_met_silence_ = true;
  FailOver(std::move(lock), {});
}

void GrammarSession::Leave(Lock lock) {
  const std::shared_ptr<GrammarLink> link = std::exchange(link_, nullptr);
  const uint64_t id = std::exchange(id_, 0);
  lock.unlock();
  if (link != nullptr) link->stream().Abandon(id);
}

void GrammarSession::CompleteWait(Lock lock, absl::StatusOr<MaskState> state) {
  const OnOpened on_opened = std::exchange(on_opened_, nullptr);
  const absl::Status status = state.status();
  const v1::CompileReport report = std::exchange(report_, {});
  state_ = At("constraint", std::move(state));
  has_moved_ = false;
  last_error_ = absl::OkStatus();
  settled_.notify_one();
  status.ok() ? lock.unlock() : Leave(std::move(lock));
  if (!on_opened) return;
  status.ok() ? on_opened(report) : on_opened(status);
}

absl::Status GrammarSession::TimeOut() {
  if (link_ != nullptr) link_->Retire();
  absl::Status error =
      Unavailable("{} did not answer within {} s (see --grammar-timeout){}{}", spec_.peer_name,
                  spec_.timeout_seconds, last_error_.ok() ? "" : "; last, ", Message(last_error_));
  links_->Warn(error);
  return error;
}

// Some operations are sent without waiting for a reply. If such an operation fails, the next
// advance fails too, because it states the position that it expects.
void GrammarSession::Advance(TokenId token) {
  Lock lock(mutex_);
  v1::Operation operation;
  operation.mutable_advance()->set_position(static_cast<int>(tokens_.size()));
  operation.mutable_advance()->add_token_ids(token);
  tokens_.push_back(token);
  ++change_count_;
  if (!prefetched_.empty() && prefetched_.front().token == token) {
    state_ = std::move(prefetched_.front().state);
    prefetched_.pop_front();
    return Send(std::move(lock), std::move(operation), nullptr);
  }
  prefetched_.clear();
  state_.reset();
  asked_time_ = Clock::now();
  Send(std::move(lock), std::move(operation), &GrammarSession::OnState);
}

void GrammarSession::Rollback() {
  Lock lock(mutex_);
  tokens_.pop_back();
  ++change_count_;
  prefetched_.clear();
  v1::Operation operation;
  operation.mutable_roll_back()->set_position(static_cast<int>(tokens_.size()));
  Send(std::move(lock), std::move(operation), nullptr);
}

void GrammarSession::PrefetchMasks(std::span<const TokenId> tokens) {
  Lock lock(mutex_);
  prefetched_.clear();
  if (link_ == nullptr || has_moved_) return;
  const std::shared_ptr<GrammarLink> link = link_;
  v1::Operation operation;
  operation.set_session_id(id_);
  *operation.mutable_want() = spec_.want;
  operation.mutable_check_draft()->set_position(static_cast<int>(tokens_.size()));
  operation.mutable_check_draft()->mutable_token_ids()->Add(tokens.begin(), tokens.end());
  const auto on_reply = [self = shared_from_this(), id = id_, change_count = ++change_count_,
                         draft = std::vector(tokens.begin(), tokens.end())](const Reply& reply) {
    const std::scoped_lock own(self->mutex_);
    if (!reply.ok() || self->id_ != id) return;
    for (size_t i = 0; i < std::min(draft.size(), reply->states.size()); ++i) {
      // A stale state must be decoded too, since the next ending may be encoded relative to it.
      absl::StatusOr<MaskState> state = self->DecodeState(reply->states[i]);
      if (!state.ok()) return;
      if (self->change_count_ == change_count)
        self->prefetched_.push_back({draft[i], *std::move(state)});
    }
  };
  lock.unlock();
  link->stream().Send(std::move(operation), on_reply);
}

std::vector<std::shared_ptr<const TokenMask>> GrammarSession::PrefetchedMasks() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<const TokenMask>> masks;
  masks.reserve(prefetched_.size());
  for (const Prefetched& each : prefetched_) masks.push_back(each.state.mask);
  return masks;
}

std::optional<absl::StatusOr<MaskState>> GrammarSession::Await(std::chrono::microseconds timeout) {
  Lock lock(mutex_);
  if (timeout.count() > 0) settled_.wait_for(lock, timeout, [&] { return state_.has_value(); });
  if (state_) return state_;
  const double seconds = SecondsSince(asked_time_);
  if (seconds >= spec_.timeout_seconds) {
    const absl::Status error = TimeOut();
    CompleteWait(std::move(lock), error);
    return At("constraint", error);
  }
  // Keepalive pings detect a frozen replica sooner. This handles a replica that answers pings but
  // nothing else.
  if (seconds >= spec_.timeout_seconds / 2 && !has_moved_) MoveFromSilence(std::move(lock));
  return std::nullopt;
}

}  // namespace lockstep::compute
