// A TCP address to listen on.

#pragma once

#include <string>
#include <string_view>

#include "common/base/status.h"

namespace lockstep {

struct Address {
  // Reads HOST:PORT or [IPV6]:PORT. PORT and :PORT mean loopback.
  static absl::StatusOr<Address> Parse(std::string_view text);

  std::string ToString() const { return fmt::format("{}:{}", host, port); }

  std::string host;  // An IPv6 address keeps its brackets.
  int port = 0;      // 0 asks for a free one.
};

}  // namespace lockstep
