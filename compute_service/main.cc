// lockstep-compute: the compute service on its own.

#include "common/program/process.h"
#include "common/rpc/channel.h"
#include "common/rpc/server.h"
#include "compute_service/server/service.h"

namespace lockstep::compute {
namespace {

absl::Status Serve(const ServerOptions& server_options, const ServiceOptions& service_options,
                   const std::string& grammar_target, const ClientSecurity& grammar_security) {
  // Detecting a silent replica within 30% of the timeout leaves most of it for failing over to
  // another replica.
  const ChannelOptions options = {grammar_security, 0.3 * service_options.grammar_timeout_seconds};
  const auto connect = [&]() -> absl::StatusOr<std::shared_ptr<GrammarChannel>> {
    ASSIGN_OR_RETURN(auto channel, Connect(grammar_target, options));
    return GrammarChannel::OverGrpc(std::move(channel));
  };
  ASSIGN_OR_RETURN(const auto channel, At("--grammar-service", connect()));
  Metrics metrics;
  const std::unique_ptr<Service> service = Service::Create(metrics);
  ASSIGN_OR_RETURN(const auto server, Server::Start(server_options, {service.get()}, metrics));
  RETURN_IF_ERROR(service->Load(server_options, service_options,
                                {.channel = channel,
                                 .name = "the grammar service at " + grammar_target,
                                 .reconnect = connect}));
  server->Serve();
  return absl::OkStatus();
}

int Main(int argument_count, const char* const* arguments) {
  SetUpProcess();
  ServerOptions server_options = {.listen_address = kDefaultAddress};
  ServiceOptions service_options;
  std::string grammar_target;
  ClientSecurity grammar_security = {.flag_prefix = "grammar-"};
  Command command("lockstep-compute", "Serves a language model, with masks from lockstep-grammar.");
  AddModelFlag(command, service_options);
  command.RequireOne({"--model"});
  command.AddText({"--grammar-service", "TARGET", "Where lockstep-grammar is: any gRPC target"},
                  grammar_target);
  command.RequireOne({"--grammar-service"});
  AddServerFlags(command, server_options);
  AddServingFlags(command, service_options);
  command.BeginGroup("To the grammar service");
  AddSecurityFlags(command, grammar_security);
  command.BeginGroup("Engine");
  AddEngineFlags(command, service_options);
  if (const auto exit_status = command.Parse(argument_count, arguments)) return *exit_status;
  SetUpLogs(server_options.log_style());
  return Conclude(Serve(server_options, service_options, grammar_target, grammar_security));
}

}  // namespace
}  // namespace lockstep::compute

int main(int argc, char** argv) { return lockstep::compute::Main(argc, argv); }
