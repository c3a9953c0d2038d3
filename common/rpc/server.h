// Hosts services over gRPC, with TLS, bearer tokens, health checks, reflection, metrics and
// graceful shutdown. Not thread-safe.

#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "common/base/status.h"
#include "common/program/flags.h"
#include "common/program/logs.h"
#include "common/program/metrics_endpoint.h"
#include "common/rpc/security.h"

namespace grpc {
class Channel;
class Server;
class ServerBuilder;
class Service;
}  // namespace grpc

namespace lockstep {

class TcpListener;

// What a server needs of a service that it hosts.
class HostedService {
 public:
  virtual ~HostedService() = default;

  virtual grpc::Service& handlers() = 0;
  // The name in its proto, by which health checks ask for it.
  virtual std::string name() const = 0;
  // Asked about once a second, from any thread. False means that it should be restarted.
  virtual bool is_healthy() const { return true; }
  // Refuses new work. Returns whether the running work ended before the deadline.
  virtual bool Drain(std::chrono::steady_clock::time_point deadline) = 0;

 protected:
  // Every handler calls this first.
  absl::Status Authenticate(const grpc::CallbackServerContext& context) const {
    return tokens_.Check(AuthorizationOf(context));
  }
  const Tokens& tokens() const { return tokens_; }

 private:
  friend class Server;

  Tokens tokens_;
};

struct ServerOptions {
  std::string listen_address;   // Without one, only in-process channels reach the server.
  std::string metrics_address;  // Without one, metrics are not served.
  std::string health_address;   // For probes that have no TLS.
  int max_request_size_bytes = 16 << 20;
  double drain_seconds = 30;
  std::optional<double> max_connection_seconds;
  bool logs_json = false;
  ServerSecurity security;

  LogStyle log_style() const { return logs_json ? LogStyle::kServerJson : LogStyle::kServer; }
};

void AddServerFlags(Command& command, ServerOptions& options);

class Server {
 public:
  // Listens, and reports "not serving" until Serve. The services and the metrics must outlive the
  // server. Put a service before those that it calls: they drain in this order.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       std::vector<HostedService*> services,
                                                       const Metrics& metrics);

  // Cancels the calls that are left, and waits for their handlers.
  ~Server();

  std::shared_ptr<grpc::Channel> InProcessChannel();

  // Reports "serving" while the services are healthy. The "liveness" check does the same for the
  // server's whole lifetime. On SIGTERM or SIGINT, the server drains. A second signal ends the
  // process.
  void Serve();

 private:
  Server(ServerOptions options, std::vector<HostedService*> services);

  // Listens nowhere if `address` is empty. `words` begin the line that logs the address.
  absl::StatusOr<std::unique_ptr<grpc::Server>> Listen(
      grpc::ServerBuilder& builder, const std::string& address,
      const std::shared_ptr<grpc::ServerCredentials>& credentials, std::string_view words);
  void SetServing(bool is_serving);
  void ReportHealth();

  const ServerOptions options_;
  const std::vector<HostedService*> services_;
  Tokens tokens_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::Server> health_server_;          // May be null.
  std::vector<std::unique_ptr<TcpListener>> listeners_;  // The listeners of those two servers.
  std::unique_ptr<MetricsEndpoint> metrics_endpoint_;
  std::mutex health_mutex_;  // Guards the next two.
  bool is_serving_ = false;
  std::map<std::string, bool> reported_;
  std::jthread waker_;
};

}  // namespace lockstep
