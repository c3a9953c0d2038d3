// Runs both services in one process. They use the same gRPC protocol as separate processes would,
// over an in-process channel.

#pragma once

#include <memory>

#include "common/rpc/server.h"
#include "compute_service/server/options.h"
#include "compute_service/server/service.h"
#include "grammar_service/server/options.h"

namespace lockstep {

struct HostOptions {
  ServerOptions server;
  compute::ServiceOptions compute;
  grammar::ServiceOptions grammar;
};

// The help's headings for the flags of the two services.
inline constexpr char kEngineGroup[] = "Engine";
inline constexpr char kGrammarGroup[] = "Grammar limits";

// The flags of both services, but for --model.
void AddHostFlags(Command& command, HostOptions& options);

class Host {
 public:
  // Returns once the model is loaded.
  static absl::StatusOr<std::unique_ptr<Host>> Start(const HostOptions& options);

  // Like Start, but shows progress on a terminal.
  static absl::StatusOr<std::unique_ptr<Host>> StartWithProgress(HostOptions options);

  Server& server() { return *server_; }
  compute::Generator& generator() { return compute_->generator(); }

 private:
  Host() = default;

  Metrics metrics_;
  std::unique_ptr<HostedService> grammar_;
  std::unique_ptr<compute::Service> compute_;
  std::unique_ptr<Server> server_;
};

}  // namespace lockstep
