#include "compute_service/server/http/connection.h"

#include <boost/asio/post.hpp>
#include <boost/asio/ssl/error.hpp>

#include "common/base/clock.h"

namespace lockstep::compute::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;

constexpr uint32_t kMaxHeaderSizeBytes = 32 << 10;
constexpr size_t kMaxUnparsedSizeBytes = 2 * kMaxHeaderSizeBytes;
// Closing with bytes unread would reset the connection, and the client might miss its answer.
constexpr double kLingerSeconds = 5;

// By ContentType.
constexpr std::array kContentTypes = {"application/json", "text/event-stream; charset=utf-8",
                                      "text/html; charset=utf-8"};
// The page may talk to this server alone, and no other site may frame it.
constexpr std::string_view kPagePolicy =
    "Content-Security-Policy: default-src 'none'; script-src 'unsafe-inline'; style-src "
    "'unsafe-inline'; img-src data:; connect-src 'self'; form-action 'none'; base-uri 'none'; "
    "frame-ancestors 'none'\r\n";

std::string PathOf(beast::string_view target) {
  return std::string(target.substr(0, target.find('?')));
}

std::string HeadOf(const Part& part, bool is_chunked, bool keeps_alive) {
  const auto reason = beast::http::obsolete_reason(beast::http::int_to_status(part.status));
  std::string head = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nCache-Control: no-store\r\nConnection: {}\r\n",
      part.status, std::string_view(reason.data(), reason.size()),
      kContentTypes[static_cast<int>(part.type)], keeps_alive ? "keep-alive" : "close");
  if (part.is_last) head += fmt::format("Content-Length: {}\r\n", part.bytes.size());
  if (is_chunked) head += "Transfer-Encoding: chunked\r\n";
  // Otherwise nginx would buffer the stream.
  if (part.type == ContentType::kEventStream) head += "X-Accel-Buffering: no\r\n";
  if (part.type == ContentType::kPage) head += kPagePolicy;
  if (part.status == 401) head += "WWW-Authenticate: Bearer\r\n";
  if (part.status == 429 || part.status == 503) head += "Retry-After: 1\r\n";
  return head;
}

}  // namespace

Connection::Connection(Socket socket, const Context& context)
    : context_(context), socket_(std::move(socket)), timer_(socket_.get_executor()) {
  if (context_.tls != nullptr) tls_.emplace(socket_, *context_.tls);
}

void Connection::Start(std::optional<HttpError> refusal) {
  refusal_ = std::move(refusal);
  if (!tls_) return AwaitRequest();
  SetTimer(context_.timeout_seconds);
  tls_->async_handshake(
      asio::ssl::stream_base::server, [self = shared_from_this()](const ErrorCode& error) {
        error || self->phase_ == Phase::kClosed ? self->Close() : self->AwaitRequest();
      });
}

void Connection::Close() {
  phase_ = Phase::kClosed;
  response_ = nullptr;
  timer_.cancel();
  ErrorCode error;
  error = socket_.close(error);
}

void Connection::AwaitRequest() {
  phase_ = Phase::kReading;
  request_ = {};
  has_sent_head_ = has_sent_last_ = false;
  parser_.emplace();
  parser_->header_limit(kMaxHeaderSizeBytes);
  parser_->body_limit(context_.max_body_size_bytes);
  SetTimer(refusal_ ? kLingerSeconds : context_.timeout_seconds);
  Parse();
  Read();
}

void Connection::Read() {
  if (is_reading_ || phase_ == Phase::kClosed || unparsed_.size() > kMaxUnparsedSizeBytes) return;
  is_reading_ = true;
  const auto on_read = [self = shared_from_this()](const ErrorCode& error, size_t size_bytes) {
    self->OnRead(error, size_bytes);
  };
  tls_ ? tls_->async_read_some(asio::buffer(read_buffer_), on_read)
       : socket_.async_read_some(asio::buffer(read_buffer_), on_read);
}

void Connection::OnRead(const ErrorCode& error, size_t size_bytes) {
  is_reading_ = false;
  if (error) return Close();
  if (phase_ == Phase::kReading || keeps_alive_) unparsed_.append(read_buffer_.data(), size_bytes);
  Parse();
  Read();
}

void Connection::Parse() {
  while (phase_ == Phase::kReading && !unparsed_.empty()) {
    const bool had_header = parser_->is_header_done();
    ErrorCode error;
    unparsed_.erase(0, parser_->put(asio::buffer(unparsed_), error));
    if (error == beast::http::error::need_more && unparsed_.size() <= kMaxUnparsedSizeBytes) return;
    if (error == beast::http::error::body_limit) {
      return Refuse({413, fmt::format("the body has more than {} bytes (see --max-request-bytes)",
                                      context_.max_body_size_bytes)});
    }
    if (error == beast::http::error::header_limit) {
      return Refuse({431, fmt::format("the header has more than {} bytes", kMaxHeaderSizeBytes)});
    }
    if (error) return Refuse({400, "this is not HTTP/1.1: " + error.message()});
    if (!had_header && parser_->is_header_done() && !OnHeader()) return;
    if (parser_->is_done()) Dispatch();
  }
}

bool Connection::OnHeader() {
  const auto& header = parser_->get();
  request_ = {.method = std::string(header.method_string()),
              .path = PathOf(header.target()),
              .authorization = std::string(header[beast::http::field::authorization]),
              .host = std::string(header[beast::http::field::host]),
              .origin = std::string(header[beast::http::field::origin])};
  if (const auto key = header["x-api-key"]; request_.authorization.empty() && !key.empty())
    request_.authorization = "Bearer " + std::string(key);
  takes_chunks_ = header.version() >= 11;
  keeps_alive_ = header.keep_alive() && takes_chunks_;
  if (!refusal_ && context_.guard.IsPreflight(request_)) {
    AnswerEarly({.bytes = "{}"});
    return false;
  }
  std::optional<HttpError> refusal = refusal_ ? refusal_ : context_.guard.CheckHeaders(request_);
  if (!refusal) refusal = context_.handler.CheckHeaders(request_);
  if (const auto coding = header[beast::http::field::content_encoding];
      !refusal && !coding.empty() && coding != "identity") {
    refusal = {415, "Content-Encoding is not supported; send the body as it is"};
  }
  if (refusal) {
    Refuse(*refusal);
  } else if (beast::iequals(header[beast::http::field::expect], "100-continue")) {
    unwritten_ += "HTTP/1.1 100 Continue\r\n\r\n";
    Write();
  }
  return !refusal;
}

void Connection::Dispatch() {
  phase_ = Phase::kResponding;
  timer_.cancel();
  const auto request = std::make_shared<Request>(request_);
  request->body = std::move(parser_->get().body());
  const auto wake = [weak = weak_from_this(), executor = socket_.get_executor()] {
    asio::post(executor, [weak] {
      if (const auto self = weak.lock()) self->Pull();
    });
  };
  context_.workers.Post([weak = weak_from_this(), executor = socket_.get_executor(),
                         &handler = context_.handler, request, wake] {
    asio::post(executor, [weak, response = handler.Handle(*request, wake)]() mutable {
      const auto self = weak.lock();
      if (self == nullptr || self->phase_ == Phase::kClosed) return;
      self->response_ = std::move(response);
      self->Pull();
    });
  });
}

void Connection::Refuse(const HttpError& error) {
  // The parser has the request's first line, even if the rest of the header is bad.
  AnswerEarly(context_.handler.Refusal(PathOf(parser_->get().target()), error));
}

void Connection::AnswerEarly(const Part& part) {
  phase_ = Phase::kResponding;
  keeps_alive_ = false;
  unparsed_.clear();
  Send(part);
}

// Output that arrives during a write accumulates in the Response.
void Connection::Pull() {
  if (response_ == nullptr || has_sent_last_ || !written_.empty()) return;
  if (const std::optional<Part> part = response_->Take()) Send(*part);
}

void Connection::Send(const Part& part) {
  if (!std::exchange(has_sent_head_, true)) {
    is_chunked_ = !part.is_last && takes_chunks_;
    unwritten_ +=
        HeadOf(part, is_chunked_, keeps_alive_) + context_.guard.HeadersFor(request_) + "\r\n";
  }
  if (request_.method != "HEAD" && !part.bytes.empty()) {
    unwritten_ +=
        is_chunked_ ? fmt::format("{:x}\r\n{}\r\n", part.bytes.size(), part.bytes) : part.bytes;
  }
  if (is_chunked_ && part.is_last) unwritten_ += "0\r\n\r\n";
  has_sent_last_ = part.is_last;
  Write();
}

void Connection::Write() {
  if (written_.empty()) OnWritten({}, 0);
}

void Connection::OnWritten(const ErrorCode& error, size_t size_bytes) {
  if (error || phase_ == Phase::kClosed) return Close();
  written_size_bytes_ += size_bytes;
  if (written_size_bytes_ == written_.size()) {
    written_ = std::exchange(unwritten_, {});
    written_size_bytes_ = 0;
  }
  if (!written_.empty()) {
    if (phase_ == Phase::kResponding) SetTimer(context_.timeout_seconds);
    const auto on_written = [self = shared_from_this()](const ErrorCode& own,
                                                        size_t own_size_bytes) {
      self->OnWritten(own, own_size_bytes);
    };
    const asio::const_buffer rest = asio::buffer(written_) + written_size_bytes_;
    return tls_ ? tls_->async_write_some(rest, on_written)
                : socket_.async_write_some(rest, on_written);
  }
  if (phase_ != Phase::kResponding) return;
  timer_.cancel();
  if (!has_sent_last_) return Pull();
  response_ = nullptr;
  keeps_alive_ ? AwaitRequest() : Linger();
}

void Connection::Linger() {
  phase_ = Phase::kLingering;
  ErrorCode error;
  error = socket_.shutdown(Socket::shutdown_send, error);
  SetTimer(kLingerSeconds);
}

void Connection::SetTimer(double seconds) {
  timer_.expires_after(DurationOf(seconds));
  timer_.async_wait([self = shared_from_this()](const ErrorCode& error) {
    // A timer that had fired may have been set anew before this ran.
    if (!error && self->timer_.expiry() <= Clock::now()) self->OnTimeout();
  });
}

void Connection::OnTimeout() {
  if (phase_ == Phase::kResponding && written_.empty()) return;
  if (phase_ != Phase::kReading || !parser_ || !parser_->got_some()) return Close();
  Refuse({408, fmt::format("the request did not arrive within {} s (see --http-timeout)",
                           context_.timeout_seconds)});
}

}  // namespace lockstep::compute::http
