#include "compute_service/grammar_client/stream.h"

#include <utility>

#include "compute_service/grammar_client/schema_note.h"

namespace lockstep::compute {
namespace {

namespace v1 = grammar::v1;

// Far below the service's default limits. A larger operation travels alone.
constexpr size_t kMaxBatchSizeBytes = 64 << 10;
constexpr int kMaxBatchOperationCount = 256;

}  // namespace

std::shared_ptr<GrammarStream> GrammarStream::Start(GrammarChannel& channel, std::string peer,
                                                    int token_count) {
  std::shared_ptr<GrammarStream> stream(new GrammarStream(std::move(peer), token_count));
  stream->self_ = stream;
  stream->call_ = channel.NewCall(*stream);
  stream->call_->Start();
  return stream;
}

GrammarStream::GrammarStream(std::string peer, int token_count)
    : peer_(std::move(peer)), masks_(token_count) {}

void GrammarStream::Send(v1::Operation operation, OnReply on_reply) {
  std::unique_lock lock(mutex_);
  if (!end_.ok()) {
    lock.unlock();
    if (on_reply) on_reply(end_);
    return;
  }
  operation.set_id(++last_operation_id_);
  if (on_reply) unanswered_[operation.id()] = std::move(on_reply);
  unsent_.push_back(std::move(operation));
  WriteNext();
}

void GrammarStream::Abandon(uint64_t session_id) {
  v1::Operation operation;
  operation.set_session_id(session_id);
  operation.mutable_close()->set_abandon(true);
  Send(std::move(operation), nullptr);
}

bool GrammarStream::IsBroken() const {
  const std::scoped_lock lock(mutex_);
  return is_broken_;
}

void GrammarStream::Close() {
  call_->Cancel();
  std::unique_lock lock(mutex_);
  closed_.wait(lock, [&] { return is_closed_; });
}

void GrammarStream::WriteNext() {
  if (is_writing_ || is_broken_ || unsent_.empty()) return;
  request_ = {};
  size_t size_bytes = 0;
  while (!unsent_.empty() && request_.operations_size() < kMaxBatchOperationCount) {
    size_bytes += unsent_.front().ByteSizeLong();
    if (size_bytes > kMaxBatchSizeBytes && !request_.operations().empty()) break;
    *request_.add_operations() = std::move(unsent_.front());
    unsent_.pop_front();
  }
  is_writing_ = true;
  call_->Write(request_);
}

void GrammarStream::OnWriteDone(bool ok) {
  const std::scoped_lock lock(mutex_);
  is_writing_ = false;
  is_broken_ |= !ok;
  WriteNext();
}

bool GrammarStream::OnResponse(const v1::RunSessionsResponse& response) {
  heard_time_ = Clock::now();
  for (const v1::Result& result : response.results()) protocol_error_.Update(Dispatch(result));
  masks_.Retire(response);
  return protocol_error_.ok();
}

void GrammarStream::OnResponsesEnded() {
  const std::scoped_lock lock(mutex_);
  is_broken_ = true;
}

absl::Status GrammarStream::Dispatch(const v1::Result& result) {
  Reply reply = {.result = &result};
  for (const v1::State& state : result.checked_draft().states()) reply.states.push_back({&state});
  if (!result.has_checked_draft()) {
    reply.states.push_back({result.has_opened() ? &result.opened().state() : &result.state()});
  }
  for (State& state : reply.states) {
    if (!state.message->has_mask()) continue;
    ASSIGN_OR_RETURN(state.mask, masks_.Decode(state.message->mask()));
  }
  std::unique_lock lock(mutex_);
  const auto on_reply = unanswered_.extract(result.operation_id());
  lock.unlock();
  if (on_reply.empty()) return absl::OkStatus();
  if (result.has_error()) {
    on_reply.mapped()(ErrorFromProto(result.error()));
  } else {
    on_reply.mapped()(reply);
  }
  return absl::OkStatus();
}

void GrammarStream::OnDone(const absl::Status& status) {
  const std::shared_ptr<GrammarStream> self = std::move(self_);
  std::string reason(status.ok() ? "it ended the stream" : Message(status));
  if (!protocol_error_.ok()) reason = Message(protocol_error_);

  std::unique_lock lock(mutex_);
  const bool is_refused = absl::IsUnauthenticated(status);
  end_ = Error(is_refused ? absl::StatusCode::kUnauthenticated : absl::StatusCode::kUnavailable,
               "{} is unavailable: {}", peer_, reason);
  unsent_.clear();
  auto unanswered = std::exchange(unanswered_, {});
  lock.unlock();
  for (const auto& [id, on_reply] : unanswered) on_reply(end_);
  unanswered.clear();

  lock.lock();
  is_closed_ = true;
  closed_.notify_all();
}

}  // namespace lockstep::compute
