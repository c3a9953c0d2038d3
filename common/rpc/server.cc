#include "common/rpc/server.h"

#include <grpc/support/log.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/version_info.h>
#include <spdlog/spdlog.h>

#include <condition_variable>
#include <mutex>

#include "common/program/process.h"
#include "common/program/tcp_listener.h"
#include "common/rpc/channel.h"
#include "grpc/health/v1/health.grpc.pb.h"

namespace lockstep {
namespace {

// Pings find a peer that froze or vanished, and so end its streams and free what they hold.
constexpr int kPingIntervalMilliseconds = 30'000;
constexpr int kPingTimeoutMilliseconds = 20'000;
// After a drain, the last replies get this long to leave before connections close.
constexpr std::chrono::milliseconds kFlushTime{250};

// After a second without a call, gRPC 1.51's callback threads sleep for 100 ms, and a request or a
// mask that comes then waits for them. Checking our own health keeps one awake. It also links in
// the health proto, without which reflection lists a service that it cannot describe.
void KeepAwake(const std::stop_token& stop, const std::shared_ptr<grpc::Channel>& channel,
               const std::function<void()>& on_tick) {
  constexpr std::chrono::milliseconds kInterval{800};
  grpc::health::v1::Health::Stub health(channel);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any timer;
  while (!timer.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); })) {
    on_tick();
    grpc::ClientContext context;
    grpc::health::v1::HealthCheckResponse response;
    health.Check(&context, {}, &response);
  }
}

// Writes gRPC's log lines in our format. Later versions log through Abseil, and have no such hook.
void AdoptGrpcLog() {
#if GRPC_CPP_VERSION_MINOR < 65
  // Never destroyed, since gRPC's threads may log while the program exits.
  static auto* const logger = new std::shared_ptr(spdlog::default_logger());
  gpr_set_log_function([](gpr_log_func_args* line) {
    const bool is_error = line->severity == GPR_LOG_SEVERITY_ERROR;
    (*logger)->log(is_error ? spdlog::level::warn : spdlog::level::info, "gRPC: {}", line->message);
  });
#endif
}

}  // namespace

void AddServerFlags(Command& command, ServerOptions& options) {
  command.AddText({"--listen", "HOST:PORT", "Where to serve gRPC; port 0 takes a free one"},
                  options.listen_address);
  command.AddText({"--metrics", "HOST:PORT", "Where to serve Prometheus metrics"},
                  options.metrics_address);
  command.AddText({"--health", "HOST:PORT", "Where to serve health checks alone, without TLS"},
                  options.health_address);
  command.AddNumber({"--drain-seconds", "S", "How long running work may go on after SIGTERM"},
                    options.drain_seconds, 0.0, 86'400.0);
  command.AddNumber({"--max-request-bytes", "N", "The largest message that a client may send"},
                    options.max_request_size_bytes, 1024);
  command.AddNumber(
      {"--max-connection-seconds", "S", "Then have clients connect anew, and so find new replicas"},
      options.max_connection_seconds, 1.0, 86'400.0);
  command.AddSwitch({"--log-json", "", "Write each line of the log as JSON"}, options.logs_json);
  AddSecurityFlags(command, options.security);
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      std::vector<HostedService*> services,
                                                      const Metrics& metrics) {
  std::unique_ptr<Server> server(new Server(options, std::move(services)));
  if (!options.listen_address.empty()) {
    EndOnStopSignal();
    AdoptGrpcLog();
  }
  ASSIGN_OR_RETURN(const auto credentials, CredentialsOf(options.security));
  ASSIGN_OR_RETURN(server->tokens_, At("--token-file", Tokens::Read(options.security.token_file)));
  for (HostedService* service : server->services_) service->tokens_ = server->tokens_;
  if (!options.metrics_address.empty()) {
    ASSIGN_OR_RETURN(server->metrics_endpoint_,
                     At("--metrics", MetricsEndpoint::Start(options.metrics_address, metrics)));
  }

  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kMinPingIntervalMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  if (options.max_connection_seconds) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               static_cast<int>(1000 * *options.max_connection_seconds));
  }
  builder.SetMaxReceiveMessageSize(options.max_request_size_bytes);
  for (HostedService* service : server->services_) builder.RegisterService(&service->handlers());
  ASSIGN_OR_RETURN(server->server_, At("--listen", server->Listen(builder, options.listen_address,
                                                                  credentials, "listening on")));
  if (!options.health_address.empty()) {
    grpc::ServerBuilder plain;
    ASSIGN_OR_RETURN(
        server->health_server_,
        At("--health", server->Listen(plain, options.health_address,
                                      grpc::InsecureServerCredentials(), "health checks at")));
  }
  server->SetServing(false);
  server->waker_ = std::jthread(KeepAwake, server->InProcessChannel(),
                                [self = server.get()] { self->ReportHealth(); });
  return server;
}

Server::Server(ServerOptions options, std::vector<HostedService*> services)
    : options_(std::move(options)), services_(std::move(services)) {}

// gRPC's own listener stops accepting for good once the process runs out of file descriptors, so
// gRPC gets its sockets from a TcpListener.
absl::StatusOr<std::unique_ptr<grpc::Server>> Server::Listen(
    grpc::ServerBuilder& builder, const std::string& address,
    const std::shared_ptr<grpc::ServerCredentials>& credentials, std::string_view words) {
  if (address.empty()) {
    if (std::unique_ptr<grpc::Server> server = builder.BuildAndStart()) return server;
    return Unavailable("gRPC does not start");
  }
  ASSIGN_OR_RETURN(std::unique_ptr<TcpListener> listener, TcpListener::Bind(address));
  const std::shared_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor =
      builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return Unavailable("gRPC cannot serve on {}", address);
  listener->Start([acceptor](TcpListener::Socket socket) {
    boost::system::error_code error;
    socket.remote_endpoint(error);
    if (error) return;  // It was reset, as by a load balancer's check, and gRPC would log that.
    error = socket.native_non_blocking(true, error);
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
    connection.fd = socket.release(error);
    if (!error) acceptor->HandleNewConnection(&connection);
  });
  spdlog::info("{} {}", words, listener->address().ToString());
  listeners_.push_back(std::move(listener));
  return server;
}

Server::~Server() {
  if (server_ == nullptr) return;
  waker_ = {};
  listeners_.clear();
  const auto grace = options_.listen_address.empty() ? kFlushTime.zero() : kFlushTime;
  if (health_server_ != nullptr) health_server_->Shutdown(std::chrono::system_clock::now());
  server_->Shutdown(std::chrono::system_clock::now() + grace);
}

std::shared_ptr<grpc::Channel> Server::InProcessChannel() {
  return ConnectInProcess(*server_, tokens_);
}

void Server::Serve() {
  WaitForStopSignal([&] {
    SetServing(true);
    spdlog::info("ready");
  });
  SetServing(false);
  spdlog::info("draining for up to {} s; a second signal stops at once", options_.drain_seconds);
  const auto deadline = std::chrono::steady_clock::now() + DurationOf(options_.drain_seconds);
  for (HostedService* service : services_) {
    if (!service->Drain(deadline)) spdlog::warn("{}: cancelling what still runs", service->name());
  }
}

void Server::SetServing(bool is_serving) {
  {
    const std::scoped_lock lock(health_mutex_);
    is_serving_ = is_serving;
  }
  ReportHealth();
}

void Server::ReportHealth() {
  const std::scoped_lock lock(health_mutex_);
  const auto report = [&](const std::string& name, bool status) {
    // gRPC notifies its watchers on every update, even if the status has not changed.
    if (const auto last = reported_.find(name); last != reported_.end() && last->second == status)
      return;
    reported_[name] = status;
    for (grpc::Server* server : {server_.get(), health_server_.get()}) {
      if (server != nullptr) server->GetHealthCheckService()->SetServingStatus(name, status);
    }
  };
  const bool is_live = std::ranges::all_of(services_, &HostedService::is_healthy);
  if (const auto last = reported_.find("liveness");
      !is_live && last != reported_.end() && last->second) {
    spdlog::error("liveness fails: the device is lost, or no step has ended for --stall-seconds");
  }
  report("liveness", is_live);
  report("", is_serving_ && is_live);
  for (const HostedService* service : services_)
    report(service->name(), is_serving_ && service->is_healthy());
}

}  // namespace lockstep
