// The grammar service, for a server to host.

#pragma once

#include <memory>

#include "common/rpc/server.h"
#include "grammar_service/server/options.h"

namespace lockstep::grammar {

// Registers its metrics in `metrics`, which must outlive it. Draining waits for the open sessions.
std::unique_ptr<HostedService> CreateService(const ServiceOptions& options, Metrics& metrics);

}  // namespace lockstep::grammar
