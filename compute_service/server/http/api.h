// The routes of the OpenAI-compatible API.

#pragma once

#include "compute_service/api/generator.h"
#include "compute_service/server/http/exchange.h"

namespace lockstep::compute::http {

// Each is called from any thread.
struct Backing {
  // Checks the value of an Authorization header.
  std::function<absl::Status(std::string_view)> authenticate;
  // The generator outlives the handler.
  std::function<absl::StatusOr<Generator*>()> generator;
  std::function<bool()> is_serving;
};

std::unique_ptr<Handler> CreateApi(Backing backing);

}  // namespace lockstep::compute::http
