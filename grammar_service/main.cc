// lockstep-grammar: the grammar service on its own.

#include "common/program/process.h"
#include "common/rpc/server.h"
#include "grammar_service/server/service.h"

namespace lockstep::grammar {
namespace {

absl::Status Serve(const ServerOptions& server_options, const ServiceOptions& service_options) {
  Metrics metrics;
  const std::unique_ptr<HostedService> service = CreateService(service_options, metrics);
  ASSIGN_OR_RETURN(const auto server, Server::Start(server_options, {service.get()}, metrics));
  server->Serve();
  return absl::OkStatus();
}

int Main(int argument_count, const char* const* arguments) {
  SetUpProcess();
  ServerOptions server_options = {.listen_address = "127.0.0.1:50052"};
  ServiceOptions service_options;
  Command command("lockstep-grammar", "Serves masks of the tokens that a grammar allows next.");
  AddServerFlags(command, server_options);
  command.BeginGroup("Limits");
  AddServiceFlags(command, service_options);
  if (const auto exit_status = command.Parse(argument_count, arguments)) return *exit_status;
  SetUpLogs(server_options.log_style());
  return Conclude(Serve(server_options, service_options));
}

}  // namespace
}  // namespace lockstep::grammar

int main(int argc, char** argv) { return lockstep::grammar::Main(argc, argv); }
