#include "compute_service/server/http/listener.h"

#include <spdlog/spdlog.h>

#include "common/program/tcp_listener.h"
#include "compute_service/server/http/connection.h"
#include "compute_service/server/http/errors.h"

namespace lockstep::compute::http {
namespace {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;

constexpr int kWorkerCount = 2;
// Past the connection limit, this many more connections get an error response. Any further
// connections are just closed.
constexpr size_t kMaxRefusedCount = 256;

absl::StatusOr<std::unique_ptr<asio::ssl::context>> TlsOf(const ServerSecurity& security) {
  ASSIGN_OR_RETURN(const ServerKeys keys, ReadKeys(security));
  if (keys.key.empty()) return nullptr;
  auto tls = std::make_unique<asio::ssl::context>(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(tls->native_handle(), TLS1_2_VERSION);
  ErrorCode error;
  error = tls->use_certificate_chain(asio::buffer(keys.certificates), error);
  if (!error) error = tls->use_private_key(asio::buffer(keys.key), asio::ssl::context::pem, error);
  if (!error && !keys.client_authorities.empty()) {
    tls->set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert);
    // Without it, a client that resumes its session is refused.
    const unsigned char session_context = 1;
    SSL_CTX_set_session_id_context(tls->native_handle(), &session_context, 1);
    error = tls->add_certificate_authority(asio::buffer(keys.client_authorities), error);
  }
  if (error) return InvalidArgument("the files for TLS cannot be used: {}", error.message());
  return tls;
}

class Acceptor final : public Listener {
 public:
  Acceptor(const ServerOptions& server, const ServiceOptions& service, Handler& handler,
           std::unique_ptr<asio::ssl::context> tls, SiteGuard guard,
           std::unique_ptr<TcpListener> listener)
      : max_count_(service.max_http_connection_count),
        tls_(std::move(tls)),
        guard_(std::move(guard)),
        listener_(std::move(listener)),
        context_{handler,
                 guard_,
                 workers_,
                 tls_.get(),
                 static_cast<size_t>(server.max_request_size_bytes),
                 service.http_timeout_seconds} {
    spdlog::info("the playground at http{0}://{1}/ and the API at http{0}://{1}/v1",
                 tls_ ? "s" : "", listener_->address().ToString());
    listener_->Start([this](Connection::Socket socket) { Admit(std::move(socket)); });
  }

  ~Acceptor() override {
    workers_.Stop();
    listener_->Stop([this] {
      for (const auto& weak : connections_) {
        if (const auto connection = weak.lock()) connection->Close();
      }
    });
  }

 private:
  void Admit(Connection::Socket socket) {
    std::erase_if(connections_, [](const auto& weak) { return weak.expired(); });
    if (connections_.size() >= max_count_ + kMaxRefusedCount) return;
    std::optional<HttpError> refusal;
    if (connections_.size() >= max_count_) {
      refusal = {503,
                 fmt::format("{} connections are open (see --max-http-connections)", max_count_)};
    }
    const auto connection = std::make_shared<Connection>(std::move(socket), context_);
    connections_.push_back(connection);
    connection->Start(std::move(refusal));
  }

  const size_t max_count_;
  const std::unique_ptr<asio::ssl::context> tls_;
  const SiteGuard guard_;
  const std::unique_ptr<TcpListener> listener_;
  WorkerPool workers_{kWorkerCount};
  const Connection::Context context_;
  std::vector<std::weak_ptr<Connection>> connections_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(const ServerOptions& server,
                                                          const ServiceOptions& service,
                                                          Handler& handler) {
  ASSIGN_OR_RETURN(auto tls, TlsOf(server.security));
  ASSIGN_OR_RETURN(auto listener, At("--http", TcpListener::Bind(service.http_address)));
  ASSIGN_OR_RETURN(SiteGuard guard,
                   SiteGuard::Create({.has_token = !server.security.token_file.empty(),
                                      .is_on_loopback = listener->is_on_loopback(),
                                      .listen_host = listener->address().host,
                                      .hosts = service.allowed_hosts,
                                      .origins = service.allowed_origins}));
  return std::make_unique<Acceptor>(server, service, handler, std::move(tls), std::move(guard),
                                    std::move(listener));
}

}  // namespace lockstep::compute::http
