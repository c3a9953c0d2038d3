// The compute service's settings, and their flags.

#pragma once

#include <string>

#include "common/rpc/flags.h"
#include "compute_service/engine/plan.h"

namespace lockstep::compute {

inline constexpr char kDefaultAddress[] = "127.0.0.1:50051";

struct ServiceOptions {
  std::string model;  // A folder or a Hugging Face name. As typed, it is the served name.
  EngineOptions engine;
  // The longest wait for the grammar service to open a session or to send a mask.
  double grammar_timeout_seconds = 10;
  // Liveness fails when there is work and no step has ended for this long.
  double stall_seconds = 300;
};

void AddModelFlag(Command& command, ServiceOptions& options);

// All the rest.
void AddEngineFlags(Command& command, ServiceOptions& options);

}  // namespace lockstep::compute
