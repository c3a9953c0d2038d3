#include "common/program/address.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>

namespace lockstep {
namespace {

bool IsHost(std::string_view host) {
  const bool is_ipv6 = host.size() > 2 && host.front() == '[' && host.back() == ']';
  if (is_ipv6) host = host.substr(1, host.size() - 2);
  const std::string_view marks = is_ipv6 ? ":.%" : "-._";
  return std::ranges::all_of(host, [&](unsigned char c) {
    return std::isalnum(c) != 0 || marks.find(c) != std::string_view::npos;
  });
}

}  // namespace

absl::StatusOr<Address> Address::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  const bool has_colon = colon != std::string_view::npos;
  std::string_view host = text.substr(0, has_colon ? colon : 0);
  const std::string_view digits = text.substr(has_colon ? colon + 1 : 0);
  uint16_t port = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), port);
  if (error != std::errc() || end != digits.end() || !IsHost(host)) {
    return InvalidArgument("\"{}\" is not HOST:PORT, such as 127.0.0.1:50051", text);
  }
  // A server binds to the first address that a name resolves to, so use an address that every
  // system has.
  if (host.empty() || host == "localhost") host = "127.0.0.1";
  return Address{.host = std::string(host), .port = port};
}

}  // namespace lockstep
