// The gRPC calls that generate. Each passes its Generation to the Generator (api/generator.h), and
// writes the outputs back, as a stream or as one reply. Each owns itself until gRPC is done with
// it.

#pragma once

#include <grpcpp/support/server_callback.h>

#include "compute_service/api/generator.h"

namespace lockstep::compute {

struct CallSpec {
  grpc::CallbackServerContext& context;
  const v1::Generation& generation;
  absl::StatusOr<Generator*> generator;  // Or the error with which the call is refused.
  // A reply that is unread this long after its end is cancelled, so that stalled readers cannot
  // keep all the calls that the generator allows.
  double unread_timeout_seconds;
  WorkerPool& timers;
};

grpc::ServerUnaryReactor* StartUnaryCall(const CallSpec& spec, v1::GenerateResponse& response);
grpc::ServerWriteReactor<v1::GenerateStreamResponse>* StartStreamCall(const CallSpec& spec);

}  // namespace lockstep::compute
