// Runs the typed requests of one HTTP request, and gathers their outputs until the connection takes
// them.

#pragma once

#include <functional>
#include <memory>
#include <string>

#include "compute_service/api/generator.h"
#include "compute_service/server/http/endpoint.h"
#include "compute_service/server/http/exchange.h"

namespace lockstep::compute::http {

struct GenerationSpec {
  std::unique_ptr<Translation> translation;
  ErrorWriter write_error;
  std::string request_id;
  std::string tenant;
};

// Nothing is sent before the first token, so that a refusal has its own HTTP status. `generator`
// must outlive the response.
std::unique_ptr<Response> StartGeneration(Generator& generator, GenerationSpec spec,
                                          std::function<void()> wake);

}  // namespace lockstep::compute::http
