#include "common/program/metrics.h"

#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <mutex>
#include <vector>

namespace lockstep {
namespace {

std::string FullName(const std::string& name) { return "lockstep_" + name; }

}  // namespace

class Metrics::Samplers : public prometheus::Collectable {
 public:
  struct Sampler {
    prometheus::MetricFamily family;
    std::function<double()> read;
    std::map<std::string, std::string> labels;
  };

  void Add(Sampler sampler) {
    const std::scoped_lock lock(mutex_);
    samplers_.push_back(std::move(sampler));
  }

  std::vector<prometheus::MetricFamily> Collect() const override {
    const std::scoped_lock lock(mutex_);
    std::vector<prometheus::MetricFamily> families;
    for (const Sampler& sampler : samplers_) {
      if (families.empty() || families.back().name != sampler.family.name) {
        families.push_back(sampler.family);
      }
      prometheus::ClientMetric& series = families.back().metric.emplace_back();
      for (const auto& [name, value] : sampler.labels) series.label.push_back({name, value});
      series.counter.value = series.gauge.value = sampler.read();
    }
    return families;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<Sampler> samplers_;
};

Metrics::Metrics()
    : registry_(std::make_shared<prometheus::Registry>()),
      samplers_(std::make_shared<Samplers>()) {}

prometheus::Counter& Metrics::AddCounter(const std::string& name, const std::string& help,
                                         const std::map<std::string, std::string>& labels) {
  return prometheus::BuildCounter()
      .Name(FullName(name))
      .Help(help)
      .Register(*registry_)
      .Add(labels);
}

prometheus::Histogram& Metrics::AddHistogram(const std::string& name, const std::string& help,
                                             int first_exponent, int last_exponent) {
  // Parse each bound from text, so that its label is the short decimal and not a neighbouring
  // double.
  const auto decimal = [](const char* digits, int exponent) {
    return std::stod(fmt::format("{}e{}", digits, exponent));
  };
  prometheus::Histogram::BucketBoundaries bounds;
  for (int exponent = first_exponent; exponent < last_exponent; ++exponent) {
    for (const char* digits : {"1", "2.5", "5"}) bounds.push_back(decimal(digits, exponent));
  }
  bounds.push_back(decimal("1", last_exponent));
  auto& family = prometheus::BuildHistogram().Name(FullName(name)).Help(help).Register(*registry_);
  return family.Add({}, bounds);
}

void Metrics::AddSampled(Kind kind, const std::string& name, const std::string& help,
                         std::function<double()> read,
                         const std::map<std::string, std::string>& labels) {
  using prometheus::MetricType;
  const MetricType type = kind == Kind::kCounter ? MetricType::Counter : MetricType::Gauge;
  samplers_->Add({.family = {.name = FullName(name), .help = help, .type = type},
                  .read = std::move(read),
                  .labels = labels});
}

std::string Metrics::Text() const {
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(registry_->Collect()) + serializer.Serialize(samplers_->Collect());
}

}  // namespace lockstep
