// The compute service's Prometheus metrics, named as vLLM names them. Thread-safe.

#pragma once

#include <functional>
#include <map>

#include "common/program/metrics.h"
#include "compute_service/engine/engine.h"

namespace lockstep::compute {

class ServerMetrics {
 public:
  // `read_engine` is called at each scrape.
  ServerMetrics(Metrics& metrics, const std::function<EngineCounters()>& read_engine);

  void CountDowngrades(const Plan& plan) const;
  void CountFirstToken(int prompt_token_count, double seconds_since_arrival) const;
  void CountLaterToken(double seconds_since_last) const;
  void CountSuccess(const Summary& summary, double seconds_since_arrival) const;
  void CountRebuild() const { rebuilds_.Increment(); }
  void CountFailure(const absl::Status& status) const;

 private:
  prometheus::Counter& prompt_tokens_;
  prometheus::Counter& generated_tokens_;
  prometheus::Counter& forced_tokens_;
  prometheus::Counter& cached_tokens_;
  prometheus::Counter& rebuilds_;
  prometheus::Histogram& first_token_seconds_;
  prometheus::Histogram& between_tokens_seconds_;
  prometheus::Histogram& request_seconds_;
  prometheus::Histogram& queue_seconds_;
  std::map<Setting, prometheus::Counter*> downgrades_;
  std::map<FinishReason, prometheus::Counter*> successes_;
  std::map<absl::StatusCode, prometheus::Counter*> failures_;
};

}  // namespace lockstep::compute
