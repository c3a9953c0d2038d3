#include "compute_service/server/http/site_guard.h"

#include <arpa/inet.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "common/base/json_fields.h"
#include "common/program/address.h"

namespace lockstep::compute::http {
namespace {

constexpr size_t kMaxShownSizeBytes = 200;

bool IsIpLiteral(const std::string& host) {
  in_addr address = {};
  return host.starts_with('[') || inet_pton(AF_INET, host.c_str(), &address) == 1;
}

}  // namespace

// [SCHEME://]HOST[:PORT][/]
std::optional<SiteGuard::Site> SiteGuard::Site::Parse(std::string_view text) {
  std::string rest = absl::AsciiStrToLower(std::string(text));
  Site site;
  if (const size_t end = rest.find("://"); end != std::string::npos) {
    site.scheme = rest.substr(0, end);
    site.port = site.scheme == "https" ? "443" : site.scheme == "http" ? "80" : "";
    rest.erase(0, end + 3);
  }
  if (rest.ends_with('/')) rest.pop_back();
  if (const size_t colon = rest.rfind(':'); colon != std::string::npos && !rest.ends_with(']')) {
    site.port = rest.substr(colon + 1);
    rest.erase(colon);
  }
  if (rest.ends_with('.')) rest.pop_back();
  site.host = rest;
  const bool is_valid =
      rest == "*" || (!rest.empty() && Address::Parse(rest + ":0" + site.port).ok());
  return is_valid ? std::optional(site) : std::nullopt;
}

bool SiteGuard::Site::Covers(const Site& other) const {
  return (host == "*" || host == other.host) && (scheme.empty() || scheme == other.scheme) &&
         (port.empty() || port == other.port);
}

absl::StatusOr<std::vector<SiteGuard::Site>> SiteGuard::ParseAll(
    std::span<const std::string> lists) {
  std::vector<Site> sites;
  for (const std::string& list : lists) {
    for (const auto item : absl::StrSplit(list, absl::ByAnyChar(", "), absl::SkipEmpty())) {
      const std::optional<Site> site = Site::Parse(std::string(item));
      if (!site || site->host.starts_with('.') || site->scheme == "*") {
        return InvalidArgument("\"{}\" is not [SCHEME://]HOST[:PORT], or *", std::string(item));
      }
      sites.push_back(*site);
    }
  }
  return sites;
}

absl::StatusOr<SiteGuard> SiteGuard::Create(const Spec& spec) {
  SiteGuard guard;
  ASSIGN_OR_RETURN(guard.hosts_, At("--allow-host", ParseAll(spec.hosts)));
  ASSIGN_OR_RETURN(guard.origins_, At("--allow-origin", ParseAll(spec.origins)));
  guard.checks_origin_ = !spec.has_token;
  guard.checks_host_ = !spec.has_token && (spec.is_on_loopback || !guard.hosts_.empty());
  for (const std::string& host : {std::string("localhost"), std::string("host.docker.internal"),
                                  absl::AsciiStrToLower(spec.listen_host)}) {
    guard.hosts_.push_back({.host = host});
  }
  return guard;
}

bool SiteGuard::IsListedOrigin(std::string_view origin) const {
  const std::optional<Site> site = Site::Parse(origin);
  return site &&
         std::ranges::any_of(origins_, [&](const Site& each) { return each.Covers(*site); });
}

// The port is ignored, since it says nothing about who owns a name.
bool SiteGuard::IsKnownHost(std::string_view host) const {
  const std::optional<Site> site = Site::Parse(host);
  const auto names_it = [&](const Site& each) {
    return each.host == "*" || each.host == site->host;
  };
  return site && (IsIpLiteral(site->host) || std::ranges::any_of(hosts_, names_it));
}

std::optional<HttpError> SiteGuard::CheckHeaders(const Request& request) const {
  const bool is_listed = IsListedOrigin(request.origin);
  if (request.path == kHealthPath) return std::nullopt;
  if (checks_host_ && !request.host.empty() && !IsKnownHost(request.host)) {
    return HttpError{403,
                     fmt::format("this server has no token, and so does not answer to the host "
                                 "\"{}\"; allow it with --allow-host",
                                 Excerpt(request.host, kMaxShownSizeBytes))};
  }
  if (request.origin.empty() || is_listed) return std::nullopt;
  const std::optional<Site> origin = Site::Parse(request.origin);
  // Under the origin's scheme, a Host without a port has the same default one.
  const std::optional<Site> own =
      origin ? Site::Parse(origin->scheme + "://" + request.host) : std::nullopt;
  if (!checks_origin_ || (own && own->host == origin->host && own->port == origin->port)) {
    return std::nullopt;
  }
  return HttpError{403,
                   fmt::format("this server has no token, and so refuses requests from the page "
                               "\"{}\"; allow it with --allow-origin",
                               Excerpt(request.origin, kMaxShownSizeBytes))};
}

std::string SiteGuard::HeadersFor(const Request& request) const {
  if (!IsListedOrigin(request.origin)) return "";
  // The wildcard covers every header but Authorization.
  return fmt::format(
      "Access-Control-Allow-Origin: {}\r\nAccess-Control-Allow-Headers: *, Authorization\r\n"
      "Vary: Origin\r\n",
      request.origin);
}

}  // namespace lockstep::compute::http
