#include "compute_service/server/service.h"

#include <spdlog/spdlog.h>

#include <atomic>
#include <mutex>
#include <optional>

#include "common/rpc/grpc_status.h"
#include "compute_service/server/generator.h"
#include "lockstep/compute/v1/compute.grpc.pb.h"

namespace lockstep::compute {
namespace {

absl::Status StillLoading() { return Unavailable("the model is still loading"); }

// A call that generates. It owns itself until gRPC is done with it. gRPC cancels a call whose
// deadline has passed.
template <typename Reactor>
class GenerationCall : public Reactor, public Recipient {
 public:
  static Reactor* Start(const std::shared_ptr<GenerationCall>& call, Generator* generator,
                        const v1::Generation& generation) {
    call->self_ = call;
    if (generator == nullptr) {
      call->OnFinish(StillLoading());
    } else {
      call->cancel_ = generator->Generate(generation, call);
    }
    return call.get();
  }

  void OnCancel() final {
    if (cancel_) cancel_();
  }

  void OnDone() final { self_ = nullptr; }

 private:
  std::shared_ptr<GenerationCall> self_;
  Generator::Cancel cancel_;
};

class UnaryCall final : public GenerationCall<grpc::ServerUnaryReactor> {
 public:
  explicit UnaryCall(v1::GenerateResponse& response) : response_(response) {}

  void OnToken(const GeneratedToken& token) override { Append(token, *response_.mutable_output()); }

  void OnFinish(absl::StatusOr<v1::Summary> summary) override {
    if (summary.ok()) *response_.mutable_summary() = *summary;
    Finish(ToGrpc(summary.status()));
  }

 private:
  v1::GenerateResponse& response_;
};

// Tokens that come during a write gather in the next message. So a slow reader never holds up the
// engine, and costs no more memory than a unary call.
class StreamCall final
    : public GenerationCall<grpc::ServerWriteReactor<v1::GenerateStreamResponse>> {
 public:
  void OnToken(const GeneratedToken& token) override {
    const std::scoped_lock lock(mutex_);
    Append(token, *gathered_.mutable_output());
    Continue();
  }

  void OnFinish(absl::StatusOr<v1::Summary> summary) override {
    const std::scoped_lock lock(mutex_);
    if (summary.ok()) *gathered_.mutable_summary() = *summary;
    end_ = summary.status();
    Continue();
  }

  void OnWriteDone(bool ok) override {
    const std::scoped_lock lock(mutex_);
    is_writing_ = false;
    is_broken_ |= !ok;
    Continue();
  }

 private:
  void Continue() {
    if (is_writing_) return;
    if (!is_broken_ && (gathered_.has_output() || gathered_.has_summary())) {
      written_ = std::exchange(gathered_, {});
      is_writing_ = true;
      StartWrite(&written_);
    } else if (end_) {
      Finish(ToGrpc(*end_));
    }
  }

  std::mutex mutex_;
  v1::GenerateStreamResponse gathered_;
  v1::GenerateStreamResponse written_;
  bool is_writing_ = false;
  bool is_broken_ = false;
  std::optional<absl::Status> end_;
};

class Handlers final : public Service, private v1::ComputeService::CallbackService {
 public:
  explicit Handlers(Metrics& metrics)
      : series_(metrics, [this] {
          const Generator* generator = loaded_;
          return generator == nullptr ? EngineCounters() : generator->model().engine().counters();
        }) {}

  absl::Status Load(const ServiceOptions& options, GrammarPeer grammar_peer) override {
    spdlog::info("loading {}", options.model);
    ASSIGN_OR_RETURN(ServedModel model, ServedModel::Load(options));
    spdlog::info("fingerprint {}", model.fingerprint());
    series_.CountDowngrades(model.engine().plan());
    loaded_ = &generator_.emplace(std::move(model), std::move(grammar_peer),
                                  options.grammar_timeout_seconds, series_);
    return absl::OkStatus();
  }

  grpc::Service& handlers() override { return *this; }
  std::string name() const override { return v1::ComputeService::service_full_name(); }
  bool is_healthy() const override {
    const Generator* generator = loaded_;
    return generator == nullptr || generator->model().engine().health().ok();
  }

  bool Drain(std::chrono::steady_clock::time_point deadline) override {
    return !generator_ || generator_->gate().Drain(deadline);
  }

 private:
  using Context = grpc::CallbackServerContext;

  grpc::ServerUnaryReactor* Generate(Context*, const v1::GenerateRequest* request,
                                     v1::GenerateResponse* response) override {
    return UnaryCall::Start(std::make_shared<UnaryCall>(*response), loaded_, request->generation());
  }

  grpc::ServerWriteReactor<v1::GenerateStreamResponse>* GenerateStream(
      Context*, const v1::GenerateStreamRequest* request) override {
    return StreamCall::Start(std::make_shared<StreamCall>(), loaded_, request->generation());
  }

  grpc::ServerUnaryReactor* Tokenize(Context* context, const v1::TokenizeRequest* request,
                                     v1::TokenizeResponse* response) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    const auto done = [reactor, response](absl::StatusOr<v1::TokenizeResponse> tokenized) {
      if (tokenized.ok()) response->Swap(&*tokenized);
      reactor->Finish(ToGrpc(tokenized.status()));
    };
    if (Generator* generator = loaded_) {
      generator->Tokenize(*request, done);
    } else {
      done(StillLoading());
    }
    return reactor;
  }

  grpc::ServerUnaryReactor* GetModelInfo(Context* context, const v1::GetModelInfoRequest*,
                                         v1::GetModelInfoResponse* response) override {
    const Generator* generator = loaded_;
    if (generator != nullptr) *response = generator->model().Describe();
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(generator != nullptr ? grpc::Status::OK : ToGrpc(StillLoading()));
    return reactor;
  }

  std::atomic<Generator*> loaded_ = nullptr;  // How other threads see `generator_`.
  const Series series_;
  std::optional<Generator> generator_;
};

}  // namespace

std::unique_ptr<Service> Service::Create(Metrics& metrics) {
  return std::make_unique<Handlers>(metrics);
}

}  // namespace lockstep::compute
