#include "compute_service/server/service.h"

#include <spdlog/spdlog.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>

#include "common/rpc/grpc_status.h"
#include "compute_service/server/generator.h"
#include "compute_service/server/http/api.h"
#include "compute_service/server/http/listener.h"
#include "compute_service/server/messages.h"
#include "lockstep/compute/v1/compute.grpc.pb.h"

namespace lockstep::compute {
namespace {

// A call that generates. It owns itself until gRPC is done with it. gRPC cancels a call whose
// deadline has passed.
template <typename Reactor>
class GenerationCall : public Reactor, public Recipient {
 public:
  static Reactor* Start(const std::shared_ptr<GenerationCall>& call,
                        const absl::StatusOr<Generator*>& generator,
                        const v1::Generation& generation) {
    call->self_ = call;
    if (generator.ok()) {
      call->cancel_ = (*generator)->Generate(generation, call);
    } else {
      call->OnFinish(generator.status());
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
  UnaryCall(const v1::Generation& generation, v1::GenerateResponse& response)
      : first_index_(generation.sample_index()), response_(response) {}

  void OnOutput(int sample_index, const v1::Output& part) override {
    const int place = PlaceOf(sample_index);
    Append(part, place < 0 ? *response_.mutable_output()
                           : *response_.mutable_further_samples(place)->mutable_output());
  }

  void OnSummary(v1::Summary summary) override {
    const int place = PlaceOf(summary.sample_index());
    (place < 0 ? response_.mutable_summary()
               : response_.mutable_further_samples(place)->mutable_summary())
        ->Swap(&summary);
  }

  void OnFinish(const absl::Status& status) override { Finish(ToGrpc(status)); }

 private:
  // Among the further samples, which then reach it; -1 for the first.
  int PlaceOf(uint32_t sample_index) {
    const int place = static_cast<int>(sample_index - first_index_) - 1;
    while (response_.further_samples_size() <= place) response_.add_further_samples();
    return place;
  }

  const uint32_t first_index_;
  v1::GenerateResponse& response_;
};

// Tokens that come during a write gather in their sample's next message. So a slow reader never
// holds up the engine, and costs no more memory than a unary call.
class StreamCall final
    : public GenerationCall<grpc::ServerWriteReactor<v1::GenerateStreamResponse>> {
 public:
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

  void OnFinish(const absl::Status& status) override {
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

class Handlers final : public Service, private v1::ComputeService::CallbackService {
 public:
  explicit Handlers(Metrics& metrics)
      : series_(metrics, [this] {
          const Generator* generator = loaded_;
          return generator == nullptr ? EngineCounters() : generator->model().engine().counters();
        }) {}

  absl::Status Load(const ServerOptions& server_options, const ServiceOptions& options,
                    GrammarPeer grammar_peer) override {
    if (!options.http_address.empty()) {
      ASSIGN_OR_RETURN(http_listener_,
                       At("--http", http::Listener::Start(server_options, options, *http_api_)));
    }
    spdlog::info("loading {}", options.model);
    ASSIGN_OR_RETURN(ServedModel model, ServedModel::Load(options));
    spdlog::info("fingerprint {}", model.fingerprint());
    series_.CountDowngrades(model.engine().plan());
    stall_seconds_ = options.stall_seconds;
    loaded_ = &generator_.emplace(std::move(model), std::move(grammar_peer),
                                  options.grammar_timeout_seconds, series_);
    return absl::OkStatus();
  }

  grpc::Service& handlers() override { return *this; }
  std::string name() const override { return v1::ComputeService::service_full_name(); }
  bool is_healthy() const override {
    const Generator* generator = loaded_;
    if (generator == nullptr) return true;
    const Engine& engine = generator->model().engine();
    return engine.health().ok() && engine.stalled_seconds() < stall_seconds_;
  }

  bool Drain(std::chrono::steady_clock::time_point deadline) override {
    is_draining_ = true;
    return !generator_ || generator_->gate().Drain(deadline);
  }

 private:
  using Context = grpc::CallbackServerContext;

  absl::StatusOr<Generator*> GeneratorFor(const Context& context) const {
    RETURN_IF_ERROR(Authenticate(context));
    return LoadedGenerator();
  }

  absl::StatusOr<Generator*> LoadedGenerator() const {
    if (Generator* generator = loaded_) return generator;
    return Unavailable("the model is still loading");
  }

  grpc::ServerUnaryReactor* Generate(Context* context, const v1::GenerateRequest* request,
                                     v1::GenerateResponse* response) override {
    return UnaryCall::Start(std::make_shared<UnaryCall>(request->generation(), *response),
                            GeneratorFor(*context), request->generation());
  }

  grpc::ServerWriteReactor<v1::GenerateStreamResponse>* GenerateStream(
      Context* context, const v1::GenerateStreamRequest* request) override {
    return StreamCall::Start(std::make_shared<StreamCall>(), GeneratorFor(*context),
                             request->generation());
  }

  grpc::ServerUnaryReactor* Tokenize(Context* context, const v1::TokenizeRequest* request,
                                     v1::TokenizeResponse* response) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    const auto done = [reactor, response](absl::StatusOr<v1::TokenizeResponse> tokenized) {
      if (tokenized.ok()) response->Swap(&*tokenized);
      reactor->Finish(ToGrpc(tokenized.status()));
    };
    if (const absl::StatusOr<Generator*> generator = GeneratorFor(*context); generator.ok()) {
      (*generator)->Tokenize(*request, done);
    } else {
      done(generator.status());
    }
    return reactor;
  }

  grpc::ServerUnaryReactor* GetModelInfo(Context* context, const v1::GetModelInfoRequest*,
                                         v1::GetModelInfoResponse* response) override {
    const absl::StatusOr<Generator*> generator = GeneratorFor(*context);
    if (generator.ok()) *response = (*generator)->model().Describe();
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(ToGrpc(generator.status()));
    return reactor;
  }

  double stall_seconds_ = 0;
  std::atomic<Generator*> loaded_ = nullptr;  // How other threads see `generator_`.
  const Series series_;
  std::optional<Generator> generator_;
  std::atomic<bool> is_draining_ = false;
  const std::unique_ptr<http::Handler> http_api_ = http::CreateApi(
      {.authenticate = [this](std::string_view header) { return tokens().Check(header); },
       .generator = [this] { return LoadedGenerator(); },
       .is_serving = [this] { return is_healthy() && !is_draining_; }});
  std::unique_ptr<http::Listener> http_listener_;
};

}  // namespace

std::unique_ptr<Service> Service::Create(Metrics& metrics) {
  return std::make_unique<Handlers>(metrics);
}

}  // namespace lockstep::compute
