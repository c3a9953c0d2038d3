// Keeps web pages away from a server that has no token. A browser lets any page send requests to
// any address, and names that page in Origin. A page can also have its own name resolve to
// 127.0.0.1 (DNS rebinding); the Host is then that name. Immutable.

#pragma once

#include <span>
#include <vector>

#include "common/base/status.h"
#include "compute_service/server/http/exchange.h"

namespace lockstep::compute::http {

class SiteGuard {
 public:
  struct Spec {
    bool has_token = false;  // With a bearer token, nothing is refused.
    bool is_on_loopback = false;
    std::string listen_host;
    // As the flags give them: each may be a list with commas.
    std::span<const std::string> hosts;
    std::span<const std::string> origins;
  };

  static absl::StatusOr<SiteGuard> Create(const Spec& spec);

  // Whether it is the request with which an allowed origin's browser asks for permission.
  bool IsPreflight(const Request& request) const {
    return request.method == "OPTIONS" && IsListedOrigin(request.origin);
  }
  std::optional<HttpError> CheckHeaders(const Request& request) const;
  // The lines of a reply's header that let an allowed origin's page read it.
  std::string HeadersFor(const Request& request) const;

 private:
  // In lower case. What is left out matches anything, as does the host "*".
  struct Site {
    static std::optional<Site> Parse(std::string_view text);
    bool Covers(const Site& other) const;

    std::string scheme;
    std::string host;
    std::string port;
  };

  static absl::StatusOr<std::vector<Site>> ParseAll(std::span<const std::string> lists);

  bool IsListedOrigin(std::string_view origin) const;
  bool IsKnownHost(std::string_view host) const;

  bool checks_origin_ = false;
  bool checks_host_ = false;
  std::vector<Site> hosts_;
  std::vector<Site> origins_;
};

}  // namespace lockstep::compute::http
