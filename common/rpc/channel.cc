#include "common/rpc/channel.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/support/client_interceptor.h>

#include <algorithm>
#include <cstdlib>

namespace lockstep {
namespace {

namespace hooks = grpc::experimental;
using Hooks = std::vector<std::unique_ptr<hooks::ClientInterceptorFactoryInterface>>;

// gRPC's own call credentials need TLS, which a mesh or a sidecar may provide in our place.
class TokenSender final : public hooks::ClientInterceptorFactoryInterface {
 public:
  explicit TokenSender(std::string header) : header_(std::move(header)) {}

  hooks::Interceptor* CreateClientInterceptor(hooks::ClientRpcInfo*) override {
    return new Call(header_);
  }

 private:
  struct Call final : hooks::Interceptor {
    explicit Call(std::string own) : header(std::move(own)) {}

    void Intercept(hooks::InterceptorBatchMethods* batch) override {
      if (batch->QueryInterceptionHookPoint(
              hooks::InterceptionHookPoints::PRE_SEND_INITIAL_METADATA)) {
        batch->GetSendInitialMetadata()->emplace("authorization", header);
      }
      batch->Proceed();
    }

    const std::string header;
  };

  const std::string header_;
};

Hooks HooksFor(const Tokens& tokens) {
  Hooks all;
  if (!tokens.header().empty()) all.push_back(std::make_unique<TokenSender>(tokens.header()));
  return all;
}

// gRPC frees its callback threads' queue with the last channel or server that has used it. If that
// channel is dropped inside a callback, the thread goes on with a freed queue, and the process
// aborts. So one channel, which connects to nothing, makes a call and is never destroyed.
void KeepCallbackQueue() {
  struct Keeper {
    Keeper() {
      stub.UnaryCall(&context, "", {}, &request, &response, [](const grpc::Status&) {});
    }

    grpc::GenericStub stub{grpc::CreateChannel("", /*creds=*/nullptr)};
    grpc::ClientContext context;
    grpc::ByteBuffer request{nullptr, 0};
    grpc::ByteBuffer response;
  };
  // The pointer must be stored although nothing reads it, or LeakSanitizer reports the keeper.
  [[gnu::used]] static const auto* const keeper = new Keeper();
}

grpc::ChannelArguments CommonArguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  return arguments;
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::Channel>> Connect(const std::string& target,
                                                       const ChannelOptions& options) {
  KeepCallbackQueue();
  const ClientSecurity& security = options.security;
  ASSIGN_OR_RETURN(const auto credentials, CredentialsOf(security));
  ASSIGN_OR_RETURN(const Tokens tokens, At("--" + security.flag_prefix + "token-file",
                                           Tokens::Read(security.token_file)));
  grpc::ChannelArguments arguments = CommonArguments();
  const int silence_milliseconds =
      std::max(10 * kMinPingIntervalMilliseconds, static_cast<int>(1000 * options.silence_seconds));
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, silence_milliseconds / 3);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, silence_milliseconds / 3 * 2);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // The defaults leave a restarted service unused for up to two minutes.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // This is also how long an address that drops packets is tried.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 3000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetLoadBalancingPolicyName("round_robin");
  // A web proxy, as downloads may need, must not be used to reach our own services.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, std::getenv("grpc_proxy") != nullptr ? 1 : 0);
  const bool is_port = target.find_first_not_of("0123456789") == std::string::npos;
  auto channel = hooks::CreateCustomChannelWithInterceptors(
      is_port ? "127.0.0.1:" + target : target, credentials, arguments, HooksFor(tokens));
  // A new channel is idle, unless gRPC could not read its target.
  if (channel->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_IDLE) {
    return InvalidArgument("\"{}\" is not a gRPC target, such as HOST:PORT or dns:///HOST:PORT",
                           target);
  }
  channel->GetState(/*try_to_connect=*/true);
  return channel;
}

std::shared_ptr<grpc::Channel> ConnectInProcess(grpc::Server& server, const Tokens& tokens) {
  KeepCallbackQueue();
  return server.experimental().InProcessChannelWithInterceptors(CommonArguments(),
                                                                HooksFor(tokens));
}

}  // namespace lockstep
