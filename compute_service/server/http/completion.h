// Runs an order, and answers it in OpenAI's form: whole, or as server-sent events.

#pragma once

#include "compute_service/api/generator.h"
#include "compute_service/server/http/exchange.h"
#include "compute_service/server/http/order.h"

namespace lockstep::compute::http {

// Nothing is sent before the first token, so that a refusal has its own status. `generator` must
// outlive the response.
std::unique_ptr<Response> StartCompletion(Generator& generator, Order order,
                                          const std::string& tenant, std::function<void()> wake);

}  // namespace lockstep::compute::http
