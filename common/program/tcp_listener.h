// Accepts TCP connections, and runs their work, on a thread of its own. When the process has no
// file left to open, it pauses and tries again, so the port recovers by itself and does not spin.

#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <functional>
#include <thread>

#include "common/program/address.h"

namespace lockstep {

class TcpListener {
 public:
  using Socket = boost::asio::ip::tcp::socket;

  // `text` is an Address. Also raises the process's limit on open files as far as it may.
  static absl::StatusOr<std::unique_ptr<TcpListener>> Bind(std::string_view text);

  // Drops what the sockets still wait for.
  ~TcpListener();

  // With the port that it got.
  const Address& address() const { return address_; }
  bool is_on_loopback() const { return is_on_loopback_; }

  // Call it once. `on_connection` runs on the thread.
  void Start(std::function<void(Socket)> on_connection);
  // Stops accepting, calls `close_connections` on the thread, and waits until it has no more work.
  void Stop(const std::function<void()>& close_connections);

 private:
  explicit TcpListener(Address address) : address_(std::move(address)) {}

  void Accept();

  Address address_;
  bool is_on_loopback_ = false;
  std::function<void(Socket)> on_connection_;
  boost::asio::io_context io_{1};
  boost::asio::ip::tcp::acceptor acceptor_{io_};
  boost::asio::steady_timer pause_{io_};
  std::jthread thread_;
};

}  // namespace lockstep
