// Serves HTTP on a thread of its own while it lives.

#pragma once

#include <memory>

#include "common/rpc/server.h"
#include "compute_service/server/http/exchange.h"
#include "compute_service/server/options.h"

namespace lockstep::compute::http {

class Listener {
 public:
  // Uses the gRPC server's TLS settings and request size limit. `handler` must outlive the
  // listener.
  static absl::StatusOr<std::unique_ptr<Listener>> Start(const ServerOptions& server,
                                                         const ServiceOptions& service,
                                                         Handler& handler);

  // Closes the connections that are left.
  virtual ~Listener() = default;
};

}  // namespace lockstep::compute::http
