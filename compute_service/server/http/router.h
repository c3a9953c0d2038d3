// Sends each HTTP request to its endpoint, and answers /, /health and /v1/models itself.
//
// The listener (listener.h) accepts a connection (connection.h), which reads a request and passes
// it here. The endpoint (endpoint.h) translates the body into typed requests. StartGeneration
// (generation_response.h) gives those to the Generator (api/generator.h), and turns their outputs
// into the response that the connection writes.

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
