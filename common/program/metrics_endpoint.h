// Serves /metrics over HTTP while it lives. No connection waits for another, so idle ones cannot
// keep a scrape out.

#pragma once

#include <memory>
#include <string>

#include "common/program/metrics.h"

namespace lockstep {

class MetricsEndpoint {
 public:
  // `metrics` must outlive the result.
  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(const std::string& address,
                                                                const Metrics& metrics);
  virtual ~MetricsEndpoint() = default;
};

}  // namespace lockstep
