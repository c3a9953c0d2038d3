#include "compute_service/server/service.h"

#include <spdlog/spdlog.h>

#include <atomic>
#include <optional>

#include "common/program/logs.h"
#include "common/rpc/grpc_status.h"
#include "compute_service/api/generator.h"
#include "compute_service/server/grpc/calls.h"
#include "compute_service/server/http/listener.h"
#include "compute_service/server/http/router.h"
#include "lockstep/compute/v1/compute.grpc.pb.h"

namespace lockstep::compute {
namespace {

class Handlers final : public Service, private v1::ComputeService::CallbackService {
 public:
  explicit Handlers(Metrics& metrics)
      : metrics_(metrics, [this] {
          const Generator* generator = loaded_;
          return generator == nullptr ? EngineCounters() : generator->model().engine().counters();
        }) {}

  absl::Status Load(const ServerOptions& server_options, const ServiceOptions& options,
                    GrammarPeer grammar_peer) override {
    if (!options.http_address.empty()) {
      ASSIGN_OR_RETURN(http_listener_, http::Listener::Start(server_options, options, *http_api_));
    }
    spdlog::info("loading {}", options.model);
    ASSIGN_OR_RETURN(ServedModel model, ServedModel::Load(options));
    spdlog::info("fingerprint {}", model.fingerprint());
    metrics_.CountDowngrades(model.engine().plan());
    stall_seconds_ = options.stall_seconds;
    unread_timeout_seconds_ = options.unread_timeout_seconds;
    loaded_ = &generator_.emplace(std::move(model), std::move(grammar_peer),
                                  options.grammar_timeout_seconds, metrics_);
    return absl::OkStatus();
  }

  Generator& generator() override { return *loaded_; }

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
    return !generator_ || generator_->call_permits().Drain(deadline);
  }

 private:
  using Context = grpc::CallbackServerContext;

  // Logs and counts a failed authentication. Such a call never becomes a Job, which would otherwise
  // do that.
  absl::Status Noted(absl::Status authentication) const {
    if (authentication.ok()) return authentication;
    metrics_.CountFailure(authentication);
    LogRecord("request", {{"id", NewRequestId()},
                          {"status", absl::StatusCodeToString(authentication.code())}});
    return authentication;
  }

  absl::StatusOr<Generator*> GeneratorFor(const Context& context) const {
    RETURN_IF_ERROR(Noted(Authenticate(context)));
    return LoadedGenerator();
  }

  CallSpec SpecOf(Context& context, const v1::Generation& generation) {
    absl::StatusOr<Generator*> generator = GeneratorFor(context);
    return {context, generation, std::move(generator), unread_timeout_seconds_, timers_};
  }

  absl::StatusOr<Generator*> LoadedGenerator() const {
    if (Generator* generator = loaded_) return generator;
    return Unavailable("the model is still loading");
  }

  grpc::ServerUnaryReactor* Generate(Context* context, const v1::GenerateRequest* request,
                                     v1::GenerateResponse* response) override {
    return StartUnaryCall(SpecOf(*context, request->generation()), *response);
  }

  grpc::ServerWriteReactor<v1::GenerateStreamResponse>* GenerateStream(
      Context* context, const v1::GenerateStreamRequest* request) override {
    return StartStreamCall(SpecOf(*context, request->generation()));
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
  std::atomic<double> unread_timeout_seconds_ = 0;
  WorkerPool timers_{1};
  std::atomic<Generator*> loaded_ = nullptr;  // How other threads see `generator_`.
  const ServerMetrics metrics_;
  std::optional<Generator> generator_;
  std::atomic<bool> is_draining_ = false;
  const std::unique_ptr<http::Handler> http_api_ = http::CreateRouter(
      {.authenticate = [this](std::string_view header) { return Noted(tokens().Check(header)); },
       .generator = [this] { return LoadedGenerator(); },
       .is_serving = [this] { return is_healthy() && !is_draining_; }});
  std::unique_ptr<http::Listener> http_listener_;
};

}  // namespace

std::unique_ptr<Service> Service::Create(Metrics& metrics) {
  return std::make_unique<Handlers>(metrics);
}

}  // namespace lockstep::compute
