#include "common/program/tcp_listener.h"

#include <sys/resource.h>

#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/post.hpp>

namespace lockstep {
namespace {

using Tcp = boost::asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr std::chrono::milliseconds kAcceptPause(100);

// A shell's usual limit is 1,024.
void AllowAllFiles() {
  if (rlimit limit = {}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<TcpListener>> TcpListener::Bind(std::string_view text) {
  ASSIGN_OR_RETURN(const Address address, Address::Parse(text));
  AllowAllFiles();
  std::unique_ptr<TcpListener> listener(new TcpListener(address));
  Tcp::acceptor& acceptor = listener->acceptor_;
  const bool is_bracketed = address.host.starts_with('[');
  const std::string host =
      is_bracketed ? address.host.substr(1, address.host.size() - 2) : address.host;
  ErrorCode error;
  const auto found =
      Tcp::resolver(listener->io_)
          .resolve(host, std::to_string(address.port), Tcp::resolver::passive, error);
  const Tcp::endpoint endpoint = error ? Tcp::endpoint() : found.begin()->endpoint();
  if (!error) error = acceptor.open(endpoint.protocol(), error);
  if (!error) error = acceptor.set_option(Tcp::acceptor::reuse_address(true), error);
  if (!error && endpoint.address().is_v6()) {
    error = acceptor.set_option(boost::asio::ip::v6_only(false), error);
  }
  if (!error) error = acceptor.bind(endpoint, error);
  if (!error) error = acceptor.listen(Tcp::acceptor::max_listen_connections, error);
  if (error == boost::asio::error::address_in_use) {
    return Unavailable("cannot listen on {}: the port is in use", text);
  }
  if (error) return Unavailable("cannot listen on {}: {}", text, error.message());
  listener->address_.port = acceptor.local_endpoint().port();
  listener->is_on_loopback_ = endpoint.address().is_loopback();
  return listener;
}

TcpListener::~TcpListener() { io_.stop(); }

void TcpListener::Start(std::function<void(Socket)> on_connection) {
  on_connection_ = std::move(on_connection);
  Accept();
  thread_ = std::jthread([this] { io_.run(); });
}

void TcpListener::Stop(const std::function<void()>& close_connections) {
  if (!thread_.joinable()) return;
  boost::asio::post(io_, [&] {
    ErrorCode error;
    error = acceptor_.close(error);
    close_connections();
  });
  thread_.join();
}

void TcpListener::Accept() {
  if (!acceptor_.is_open()) return;
  acceptor_.async_accept([this](ErrorCode error, Socket socket) {
    if (!acceptor_.is_open()) return;
    if (error) {
      pause_.expires_after(kAcceptPause);
      return pause_.async_wait([this](const ErrorCode&) { Accept(); });
    }
    error = socket.set_option(Tcp::no_delay(true), error);
    on_connection_(std::move(socket));
    Accept();
  });
}

}  // namespace lockstep
