#include "cli/host.h"

#include "cli/output.h"
#include "grammar_service/server/service.h"

namespace lockstep {

void AddHostFlags(Command& command, HostOptions& options) {
  command.BeginGroup(kEngineGroup);
  compute::AddEngineFlags(command, options.compute);
  command.BeginGroup(kGrammarGroup);
  grammar::AddServiceFlags(command, options.grammar);
}

absl::StatusOr<std::unique_ptr<Host>> Host::Start(const HostOptions& options) {
  std::unique_ptr<Host> host(new Host());
  host->grammar_ = grammar::CreateService(options.grammar, host->metrics_);
  host->compute_ = compute::Service::Create(host->metrics_);
  compute::Service& compute = *host->compute_;
  ASSIGN_OR_RETURN(host->server_,
                   Server::Start(options.server, {&compute, host->grammar_.get()}, host->metrics_));
  RETURN_IF_ERROR(
      compute.Load(options.server, options.compute,
                   {.channel = compute::GrammarChannel::OverGrpc(host->server_->InProcessChannel()),
                    .is_in_process = true}));
  return host;
}

absl::StatusOr<std::unique_ptr<Host>> Host::StartWithProgress(HostOptions options) {
  std::optional<StatusLine> line;
  options.compute.on_fetched = [&] {
    line.emplace([](int seconds) { return fmt::format("Loading the model: {} s", seconds); });
  };
  return Start(options);
}

}  // namespace lockstep
