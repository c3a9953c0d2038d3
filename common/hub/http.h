// One HTTP GET from a hub, with redirects followed and failures turned into advice.

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/hub/hub.h"

namespace lockstep {

// Receives the body in order. `offset` is the position of `bytes` in the whole file, and starts at
// 0 if the server would not resume.
using BodySink = std::function<absl::Status(uint64_t offset, std::string_view bytes)>;

// Fetches `url` from byte `offset` on, and returns the address of the next page, or "". The token
// goes only to the endpoint's own scheme, host and port. Unavailable means that another try may
// work.
absl::StatusOr<std::string> HttpGet(const HubOptions& options, const std::string& url,
                                    uint64_t offset, const BodySink& sink);

// How long the hub has asked us to wait, in an error of HttpGet.
std::optional<std::chrono::seconds> AskedDelay(const absl::Status& error);

// Percent-encodes all but letters, digits, "-._~" and the characters of `keep`.
std::string EscapeForUrl(std::string_view text, std::string_view keep = "");

}  // namespace lockstep
