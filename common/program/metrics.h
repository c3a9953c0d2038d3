// A process's Prometheus metrics. Thread-safe. Names get the prefix "lockstep_". Add every metric
// before serving, so that each is exported from the start, and never use a client's text as a
// label.

#pragma once

#include <prometheus/counter.h>
#include <prometheus/histogram.h>

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "common/base/clock.h"
#include "common/base/status.h"

namespace prometheus {
class Registry;
}  // namespace prometheus

namespace lockstep {

class Metrics {
 public:
  enum class Kind { kCounter, kGauge };

  Metrics();

  // The metrics live as long as this object.
  prometheus::Counter& AddCounter(const std::string& name, const std::string& help,
                                  const std::map<std::string, std::string>& labels = {});
  // The buckets run 1, 2.5, 5, 10 and so on, between two powers of ten.
  prometheus::Histogram& AddHistogram(const std::string& name, const std::string& help,
                                      int first_exponent, int last_exponent);
  // Calls `read` at each scrape, so what it reads must outlive the endpoint. Metrics with the same
  // name must be added consecutively.
  void AddSampled(Kind kind, const std::string& name, const std::string& help,
                  std::function<double()> read,
                  const std::map<std::string, std::string>& labels = {});

  // All metrics, in Prometheus's text format.
  std::string Text() const;

 private:
  class Samplers;

  std::shared_ptr<prometheus::Registry> registry_;
  std::shared_ptr<Samplers> samplers_;
};

}  // namespace lockstep
