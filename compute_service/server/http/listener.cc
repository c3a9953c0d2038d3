#include "compute_service/server/http/listener.h"

#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include "common/rpc/address.h"
#include "compute_service/server/http/connection.h"
#include "compute_service/server/http/errors.h"

namespace lockstep::compute::http {
namespace {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr int kWorkerCount = 2;
// Past the limit, so many more are told why. The rest are closed.
constexpr size_t kMaxRefusedCount = 256;
constexpr std::chrono::milliseconds kAcceptPause(100);

// A shell's usual limit is below that on connections.
void AllowAllFiles() {
  if (rlimit limit = {}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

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
           std::unique_ptr<asio::ssl::context> tls)
      : max_count_(service.max_http_connection_count),
        tls_(std::move(tls)),
        context_{handler, workers_, tls_.get(), static_cast<size_t>(server.max_request_size_bytes),
                 service.http_timeout_seconds} {}

  ~Acceptor() override {
    workers_.Stop();
    asio::post(io_, [this] {
      ErrorCode error;
      error = acceptor_.close(error);
      for (const auto& weak : connections_) {
        if (const auto connection = weak.lock()) connection->Close();
      }
    });
  }

  absl::Status Listen(Address address) {
    const bool is_bracketed = address.host.starts_with('[');
    const std::string host =
        is_bracketed ? address.host.substr(1, address.host.size() - 2) : address.host;
    ErrorCode error;
    const auto found = Tcp::resolver(io_).resolve(host, std::to_string(address.port),
                                                  Tcp::resolver::passive, error);
    const Tcp::endpoint endpoint = error ? Tcp::endpoint() : found.begin()->endpoint();
    if (!error) error = acceptor_.open(endpoint.protocol(), error);
    if (!error) error = acceptor_.set_option(Tcp::acceptor::reuse_address(true), error);
    if (!error) error = acceptor_.bind(endpoint, error);
    if (!error) error = acceptor_.listen(Tcp::acceptor::max_listen_connections, error);
    if (error) return Unavailable("cannot listen on {}: {}", address.ToString(), error.message());
    address.port = acceptor_.local_endpoint().port();
    spdlog::info("OpenAI's API at http{}://{}/v1", tls_ ? "s" : "", address.ToString());
    Accept();
    thread_ = std::jthread([this] { io_.run(); });
    return absl::OkStatus();
  }

 private:
  void Accept() {
    if (!acceptor_.is_open()) return;
    acceptor_.async_accept([this](const ErrorCode& error, Tcp::socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) {  // Such as too many open files.
        pause_.expires_after(kAcceptPause);
        return pause_.async_wait([this](const ErrorCode&) { Accept(); });
      }
      Admit(std::move(socket));
      Accept();
    });
  }

  void Admit(Tcp::socket socket) {
    std::erase_if(connections_, [](const auto& weak) { return weak.expired(); });
    if (connections_.size() >= max_count_ + kMaxRefusedCount) return;
    std::optional<Part> refusal;
    if (connections_.size() >= max_count_) {
      refusal = ErrorPart(
          503, fmt::format("{} connections are open (see --max-http-connections)", max_count_));
    }
    const auto connection = std::make_shared<Connection>(std::move(socket), context_);
    connections_.push_back(connection);
    connection->Start(std::move(refusal));
  }

  const size_t max_count_;
  const std::unique_ptr<asio::ssl::context> tls_;
  asio::io_context io_{1};
  WorkerPool workers_{kWorkerCount};
  const Connection::Context context_;
  Tcp::acceptor acceptor_{io_};
  asio::steady_timer pause_{io_};
  std::vector<std::weak_ptr<Connection>> connections_;
  std::jthread thread_;  // Ends once all is closed.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(const ServerOptions& server,
                                                          const ServiceOptions& service,
                                                          Handler& handler) {
  ASSIGN_OR_RETURN(const Address address, Address::Parse(service.http_address));
  ASSIGN_OR_RETURN(auto tls, TlsOf(server.security));
  AllowAllFiles();
  auto acceptor = std::make_unique<Acceptor>(server, service, handler, std::move(tls));
  RETURN_IF_ERROR(acceptor->Listen(address));
  return acceptor;
}

}  // namespace lockstep::compute::http
