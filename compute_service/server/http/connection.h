// One client's HTTP/1.1 connection, with or without TLS: a request at a time, each within limits of
// size and time. Only the thread of its socket's context uses it.

#pragma once

#include <array>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "common/program/worker_pool.h"
#include "compute_service/server/http/site_guard.h"

namespace lockstep::compute::http {

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Socket = boost::asio::ip::tcp::socket;

  // All must outlive the connection.
  struct Context {
    Handler& handler;
    const SiteGuard& guard;
    WorkerPool& workers;             // They run the handler, since parsing a large body is slow.
    boost::asio::ssl::context* tls;  // May be null.
    size_t max_body_size_bytes;
    double timeout_seconds;
  };

  Connection(Socket socket, const Context& context);

  // If `refusal` is set, it is the response to the connection's first request.
  void Start(std::optional<HttpError> refusal);
  // Stops its response's work too.
  void Close();

 private:
  using ErrorCode = boost::system::error_code;
  enum class Phase { kReading, kResponding, kLingering, kClosed };

  // Beast's own string body would allocate all that Content-Length announces before any of it has
  // arrived.
  struct GrowingBody : boost::beast::http::string_body {
    // NOLINTBEGIN(readability-identifier-naming): Beast's names.
    struct reader : boost::beast::http::string_body::reader {
      using boost::beast::http::string_body::reader::reader;
      static void init(const boost::optional<uint64_t>&, ErrorCode& error) { error = {}; }
    };
    // NOLINTEND(readability-identifier-naming)
  };

  void AwaitRequest();
  void Read();
  void OnRead(const ErrorCode& error, size_t size_bytes);
  void Parse();
  // False if the request has been refused.
  bool OnHeader();
  void Dispatch();
  // Answers without reading the rest of the request, and so ends the connection.
  void AnswerEarly(const Part& part);
  void Refuse(const HttpError& error);

  void Pull();
  void Send(const Part& part);
  void Write();
  void OnWritten(const ErrorCode& error, size_t size_bytes);
  void Linger();

  void SetTimer(double seconds);
  void OnTimeout();

  const Context context_;
  Socket socket_;
  std::optional<boost::asio::ssl::stream<Socket&>> tls_;
  boost::asio::steady_timer timer_;
  Phase phase_ = Phase::kReading;
  std::optional<HttpError> refusal_;

  // A read is also pending while the response is sent, which is how a closed connection is noticed.
  bool is_reading_ = false;
  std::array<char, 16 << 10> read_buffer_;
  std::string unparsed_;
  std::optional<boost::beast::http::request_parser<GrowingBody>> parser_;
  Request request_;
  bool keeps_alive_ = false;
  bool takes_chunks_ = false;

  std::shared_ptr<Response> response_;
  bool has_sent_head_ = false;
  bool has_sent_last_ = false;
  bool is_chunked_ = false;
  std::string unwritten_;  // Waits for the write under way.
  std::string written_;
  size_t written_size_bytes_ = 0;
};

}  // namespace lockstep::compute::http
