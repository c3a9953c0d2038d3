// A process's Prometheus series. Thread-safe.
//
// Names get the prefix "lockstep_". Add every series before serving, so that each is exported from
// the start, and never make a label of a client's text.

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

  // The series live as long as this object.
  prometheus::Counter& AddCounter(const std::string& name, const std::string& help,
                                  const std::map<std::string, std::string>& labels = {});
  // The buckets run 1, 2.5, 5, 10 and so on, between two powers of ten.
  prometheus::Histogram& AddHistogram(const std::string& name, const std::string& help,
                                      int first_exponent, int last_exponent);
  // Calls `read` at each scrape, so what it reads must outlive the endpoint. Series of one
  // name must be added one after another.
  void AddSampled(Kind kind, const std::string& name, const std::string& help,
                  std::function<double()> read,
                  const std::map<std::string, std::string>& labels = {});

  // All series, in the format that Prometheus scrapes.
  std::string Text() const;

 private:
  class Samplers;

  std::shared_ptr<prometheus::Registry> registry_;
  std::shared_ptr<Samplers> samplers_;
};

}  // namespace lockstep
