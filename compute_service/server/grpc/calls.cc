#include "compute_service/server/grpc/calls.h"

#include <grpcpp/server_context.h>

#include <deque>
#include <mutex>
#include <optional>

#include "common/base/clock.h"
#include "common/rpc/grpc_status.h"
#include "common/rpc/security.h"
#include "compute_service/api/reply.h"

namespace lockstep::compute {
namespace {

// gRPC cancels a call whose deadline has passed.
template <typename Reactor>
class GenerationCall : public Reactor,
                       public ResponseSink,
                       public std::enable_shared_from_this<GenerationCall<Reactor>> {
 public:
  explicit GenerationCall(const CallSpec& spec)
      : timers_(spec.timers),
        unread_timeout_seconds_(spec.unread_timeout_seconds),
        context_(&spec.context) {}

  Reactor* Start(const CallSpec& spec) {
    self_ = this->shared_from_this();
    if (spec.generator.ok()) {
      cancel_ = (*spec.generator)
                    ->Generate(spec.generation, TenantOf(AuthorizationOf(spec.context)), self_);
    } else {
      Conclude(spec.generator.status());
    }
    return this;
  }

  void OnFinish(const absl::Status& status) final {
    timers_.PostAfter(DurationOf(unread_timeout_seconds_), [weak = this->weak_from_this()] {
      if (const auto self = weak.lock()) self->GiveUp();
    });
    Conclude(status);
  }

  void OnCancel() final {
    if (cancel_) cancel_();
  }

  void OnDone() final {
    const auto self = std::move(self_);
    const std::scoped_lock lock(context_mutex_);
    context_ = nullptr;
  }

  // Sends what is left, and the status.
  virtual void Conclude(const absl::Status& status) = 0;

 private:
  void GiveUp() {
    const std::scoped_lock lock(context_mutex_);
    if (context_ != nullptr) context_->TryCancel();
  }

  WorkerPool& timers_;
  const double unread_timeout_seconds_;
  std::shared_ptr<GenerationCall> self_;
  Generator::Cancel cancel_;
  std::mutex context_mutex_;
  grpc::CallbackServerContext* context_;  // Null once gRPC is done with the call.
};

class UnaryCall final : public GenerationCall<grpc::ServerUnaryReactor> {
 public:
  UnaryCall(const CallSpec& spec, v1::GenerateResponse& response)
      : GenerationCall(spec), first_index_(spec.generation.sample_index()), response_(response) {}

  void OnOutput(int sample_index, const v1::Output& part) override {
    const int index = IndexOf(sample_index);
    Append(part, index < 0 ? *response_.mutable_output()
                           : *response_.mutable_further_samples(index)->mutable_output());
  }

  void OnSummary(v1::Summary summary) override {
    const int index = IndexOf(summary.sample_index());
    (index < 0 ? response_.mutable_summary()
               : response_.mutable_further_samples(index)->mutable_summary())
        ->Swap(&summary);
  }

  void Conclude(const absl::Status& status) override { Finish(ToGrpc(status)); }

 private:
  // The sample's index in `further_samples`, which is extended to include it, or -1 for the first
  // sample.
  int IndexOf(uint32_t sample_index) {
    const int index = static_cast<int>(sample_index - first_index_) - 1;
    while (response_.further_samples_size() <= index) response_.add_further_samples();
    return index;
  }

  const uint32_t first_index_;
  v1::GenerateResponse& response_;
};

// Tokens that arrive during a write accumulate in their sample's next message. So a slow reader
// never blocks the engine, and costs no more memory than a unary call.
class StreamCall final
    : public GenerationCall<grpc::ServerWriteReactor<v1::GenerateStreamResponse>> {
 public:
  using GenerationCall::GenerationCall;

  void OnOutput(int sample_index, const v1::Output& part) override {
    const std::scoped_lock lock(mutex_);
    Append(part, *GatheredFor(sample_index).mutable_output());
    Continue();
  }

  void OnSummary(v1::Summary summary) override {
    const std::scoped_lock lock(mutex_);
    GatheredFor(summary.sample_index()).mutable_summary()->Swap(&summary);
    Continue();
  }

  void Conclude(const absl::Status& status) override {
    const std::scoped_lock lock(mutex_);
    end_ = status;
    Continue();
  }

  void OnWriteDone(bool ok) override {
    const std::scoped_lock lock(mutex_);
    is_writing_ = false;
    is_broken_ |= !ok;
    Continue();
  }

 private:
  v1::GenerateStreamResponse& GatheredFor(uint32_t sample_index) {
    const auto found =
        std::ranges::find(gathered_, sample_index, &v1::GenerateStreamResponse::sample_index);
    if (found != gathered_.end()) return *found;
    gathered_.emplace_back().set_sample_index(sample_index);
    return gathered_.back();
  }

  void Continue() {
    if (is_writing_) return;
    if (!is_broken_ && !gathered_.empty()) {
      written_ = std::move(gathered_.front());
      gathered_.pop_front();
      is_writing_ = true;
      StartWrite(&written_);
    } else if (end_) {
      Finish(ToGrpc(*end_));
    }
  }

  std::mutex mutex_;
  std::deque<v1::GenerateStreamResponse> gathered_;
  v1::GenerateStreamResponse written_;
  bool is_writing_ = false;
  bool is_broken_ = false;
  std::optional<absl::Status> end_;
};

}  // namespace

grpc::ServerUnaryReactor* StartUnaryCall(const CallSpec& spec, v1::GenerateResponse& response) {
  return std::make_shared<UnaryCall>(spec, response)->Start(spec);
}

grpc::ServerWriteReactor<v1::GenerateStreamResponse>* StartStreamCall(const CallSpec& spec) {
  return std::make_shared<StreamCall>(spec)->Start(spec);
}

}  // namespace lockstep::compute
