#include "common/program/metrics_endpoint.h"

#include <spdlog/spdlog.h>

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <deque>

#include "common/program/tcp_listener.h"

namespace lockstep {
namespace {

namespace http = boost::beast::http;
using ErrorCode = boost::system::error_code;

constexpr std::chrono::seconds kTimeout(30);
// Past this many connections, a new connection replaces the oldest.
constexpr size_t kMaxConnectionCount = 64;

// One request and its reply.
class Scrape : public std::enable_shared_from_this<Scrape> {
 public:
  explicit Scrape(TcpListener::Socket socket) : stream_(std::move(socket)) {}

  void Start(const Metrics& metrics) {
    stream_.expires_after(kTimeout);
    http::async_read(stream_, buffer_, request_,
                     [self = shared_from_this(), &metrics](const ErrorCode& error, size_t) {
                       if (!error) self->Reply(metrics);
                     });
  }

  void Close() { stream_.close(); }

 private:
  void Reply(const Metrics& metrics) {
    const bool is_known = request_.target().substr(0, request_.target().find('?')) == "/metrics";
    reply_.result(is_known ? http::status::ok : http::status::not_found);
    reply_.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
    reply_.keep_alive(false);
    reply_.body() = is_known ? metrics.Text() : "The only page is /metrics.\n";
    reply_.prepare_payload();
    if (request_.method() == http::verb::head) reply_.body().clear();
    http::async_write(stream_, reply_, [self = shared_from_this()](const ErrorCode&, size_t) {});
  }

  boost::beast::tcp_stream stream_;
  boost::beast::flat_buffer buffer_;
  http::request<http::empty_body> request_;
  http::response<http::string_body> reply_;
};

class Endpoint final : public MetricsEndpoint {
 public:
  Endpoint(std::unique_ptr<TcpListener> listener, const Metrics& metrics)
      : listener_(std::move(listener)) {
    listener_->Start([this, &metrics](TcpListener::Socket socket) {
      std::erase_if(scrapes_, [](const auto& weak) { return weak.expired(); });
      if (scrapes_.size() == kMaxConnectionCount) {
        scrapes_.front().lock()->Close();
        scrapes_.pop_front();
      }
      const auto scrape = std::make_shared<Scrape>(std::move(socket));
      scrapes_.push_back(scrape);
      scrape->Start(metrics);
    });
  }

 private:
  std::deque<std::weak_ptr<Scrape>> scrapes_;
  std::unique_ptr<TcpListener> listener_;  // Declared last, so that its thread stops first.
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsEndpoint>> MetricsEndpoint::Start(const std::string& address,
                                                                        const Metrics& metrics) {
  ASSIGN_OR_RETURN(std::unique_ptr<TcpListener> listener, TcpListener::Bind(address));
  spdlog::info("metrics at http://{}/metrics", listener->address().ToString());
  return std::make_unique<Endpoint>(std::move(listener), metrics);
}

}  // namespace lockstep
