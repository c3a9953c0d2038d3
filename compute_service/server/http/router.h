// Sends each HTTP request to its endpoint, and answers /health and /v1/models itself.

#pragma once

#include "compute_service/api/generator.h"
#include "compute_service/server/http/exchange.h"

namespace lockstep::compute::http {

// Each is called from any thread.
struct RouterDependencies {
  // Checks the value of an Authorization header.
  std::function<absl::Status(std::string_view)> authenticate;
  // The generator outlives the handler.
  std::function<absl::StatusOr<Generator*>()> generator;
  std::function<bool()> is_serving;
};

std::unique_ptr<Handler> CreateRouter(RouterDependencies backing);

}  // namespace lockstep::compute::http
