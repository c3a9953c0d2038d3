// The compute service's settings, and their flags.

#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/program/flags.h"
#include "compute_service/api/served_model.h"

namespace lockstep::compute {

inline constexpr char kDefaultAddress[] = "127.0.0.1:50051";

struct ServiceOptions : ModelOptions {
  std::string http_address;  // Without one, there is no HTTP API.
  std::vector<std::string> allowed_hosts;
  std::vector<std::string> allowed_origins;
  double http_timeout_seconds = 60;
  double unread_timeout_seconds = 300;
  int max_http_connection_count = 4096;
  // The longest wait for the grammar service to open a session or to send a mask.
  double grammar_timeout_seconds = 10;
  // Liveness fails when there is work and no step has ended for this long.
  double stall_seconds = 300;
};

void AddModelFlag(Command& command, ServiceOptions& options);

// The flags that only a server has.
void AddServingFlags(Command& command, ServiceOptions& options);

// All the rest.
void AddEngineFlags(Command& command, ServiceOptions& options);

}  // namespace lockstep::compute
