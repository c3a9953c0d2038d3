// The compute service, for a server to host. It answers UNAVAILABLE until its model is loaded, so
// that the server can report its health meanwhile.

#pragma once

#include <memory>

#include "common/rpc/server.h"
#include "compute_service/grammar_client/client.h"
#include "compute_service/server/options.h"

namespace lockstep::compute {

class Generator;

class Service : public HostedService {
 public:
  // Registers the service's metrics with `metrics`, which must outlive it.
  static std::unique_ptr<Service> Create(Metrics& metrics);

  // Call it once, after the server has started. It first opens the HTTP API, if there is to be one.
  // The grammar service is not needed until a request has a constraint.
  virtual absl::Status Load(const ServerOptions& server_options, const ServiceOptions& options,
                            GrammarPeer grammar_peer) = 0;

  // For a caller in the same process, once Load has succeeded.
  virtual Generator& generator() = 0;
};

}  // namespace lockstep::compute
