// Channels to our services.

#pragma once

#include <memory>
#include <string>

#include "common/rpc/security.h"

namespace grpc {
class Channel;
class Server;
}  // namespace grpc

namespace lockstep {

// Servers take pings this often. A peer that pings faster is turned away.
inline constexpr int kMinPingIntervalMilliseconds = 100;

struct ChannelOptions {
  ClientSecurity security;
  // A replica that answers no ping is given up within this time.
  double silence_seconds = 50;
};

// Connects to any gRPC target. Calls are balanced round-robin over its replicas that are up. The
// channel connects at once, and reconnects after a failure.
absl::StatusOr<std::shared_ptr<grpc::Channel>> Connect(const std::string& target,
                                                       const ChannelOptions& options);

std::shared_ptr<grpc::Channel> ConnectInProcess(grpc::Server& server, const Tokens& tokens);

}  // namespace lockstep
