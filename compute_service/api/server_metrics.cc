#include "compute_service/api/server_metrics.h"

namespace lockstep::compute {
namespace {

void AddEngineSeries(Metrics& metrics, const std::function<EngineCounters()>& read) {
  using enum Metrics::Kind;
  const auto add = [&](Metrics::Kind kind, const char* name, const char* help, auto field,
                       const std::map<std::string, std::string>& labels = {}) {
    metrics.AddSampled(
        kind, name, help, [read, field] { return std::invoke(field, read()); }, labels);
  };
  add(kGauge, "num_requests_running", "Requests in the batch.", &EngineCounters::running_count);
  add(kGauge, "num_requests_waiting", "Requests in the queue.", &EngineCounters::waiting_count);
  add(kGauge, "kv_cache_usage_perc", "The share of the KV cache in use; 1 is all of it.",
      [](const EngineCounters& counters) {
        return static_cast<double>(counters.used_kv_block_count) /
               std::max(1, counters.kv_block_count);
      });
  add(kGauge, "gpu_memory_used_bytes", "What all processes hold of the GPU's memory.",
      &EngineCounters::gpu_used_bytes);
  add(kGauge, "gpu_memory_total_bytes", "The GPU's memory; 0 on a CPU.",
      &EngineCounters::gpu_total_bytes);
  add(kCounter, "kv_cache_full_total", "Times that a request had to wait for KV cache.",
      &EngineCounters::kv_cache_full_total);
  add(kCounter, "num_preemptions_total", "Requests sent back to the queue for lack of KV cache.",
      &EngineCounters::preemption_total);
  add(kCounter, "engine_steps_total", "Forward passes.", &EngineCounters::step_total);
  add(kCounter, "engine_step_seconds_total", "Time spent in steps.",
      &EngineCounters::step_seconds_total);
  add(kCounter, "mask_wait_seconds_total", "The part of the steps spent waiting for a mask.",
      &EngineCounters::mask_wait_seconds_total);
  add(kCounter, "draft_tokens_total", "Guessed tokens that ran.",
      &EngineCounters::draft_token_total);
  add(kCounter, "draft_tokens_accepted_total", "Guessed tokens that the model then chose.",
      &EngineCounters::accepted_token_total);
  add(kCounter, "draft_model_tokens_total", "Tokens that the draft model guessed.",
      &EngineCounters::draft_model_token_total);
  add(kCounter, "draft_model_seconds_total", "Time spent in the draft model.",
      &EngineCounters::draft_model_seconds_total);
  for (const auto& [kind, field] : {std::pair("margin", &EngineCounters::margin_fallback_total),
                                    {"overflow", &EngineCounters::overflow_fallback_total}}) {
    add(kCounter, "precision_fallbacks_total", "Steps of a 16-bit mode that were redone in FP32.",
        field, {{"kind", kind}});
  }
  for (int index = 0; const char* way : {"whole", "certified", "sparse"}) {
    add(kCounter, "head_rows_total", "Tokens chosen, by how much of the head they took.",
        [own = index++](const EngineCounters& counters) { return counters.head_row_totals[own]; },
        {{"way", way}});
  }
}

}  // namespace

ServerMetrics::ServerMetrics(Metrics& metrics, const std::function<EngineCounters()>& read_engine)
    : prompt_tokens_(metrics.AddCounter("prompt_tokens_total", "Prompt tokens read.")),
      generated_tokens_(metrics.AddCounter("generation_tokens_total", "Tokens generated.")),
      forced_tokens_(
          metrics.AddCounter("forced_tokens_total", "Generated tokens that were a forced ending.")),
      cached_tokens_(metrics.AddCounter("prompt_tokens_cached_total",
                                        "Prompt tokens that came from the prefix cache.")),
      rebuilds_(
          metrics.AddCounter("session_rebuilds_total",
                             "Grammar sessions that were rebuilt after their replica failed.")),
      first_token_seconds_(metrics.AddHistogram(
          "time_to_first_token_seconds", "From a request's arrival to its first token.", -3, 3)),
      between_tokens_seconds_(metrics.AddHistogram(
          "inter_token_latency_seconds", "From one token of a request to the next.", -4, 2)),
      request_seconds_(metrics.AddHistogram("e2e_request_latency_seconds",
                                            "From a request's arrival to its end.", -2, 3)),
      queue_seconds_(metrics.AddHistogram("request_queue_time_seconds",
                                          "A request's wait for a place in the batch.", -3, 3)) {
  AddEngineSeries(metrics, read_engine);
  for (const auto& [reason, label] :
       {std::pair(FinishReason::kStop, "stop"), std::pair(FinishReason::kLength, "length"),
        std::pair(FinishReason::kForcedEnd, "forced_end")}) {
    successes_[reason] = &metrics.AddCounter(
        "request_success_total", "Requests that gave an output.", {{"finished_reason", label}});
  }
  for (const Setting setting :
       {Setting::kPrecision, Setting::kAttention, Setting::kKvType, Setting::kIsa,
        Setting::kContext, Setting::kDevice, Setting::kThreads, Setting::kMargin, Setting::kHead}) {
    downgrades_[setting] =
        &metrics.AddCounter("plan_downgrades_total", "Settings that the plan lowered at load.",
                            {{"setting", std::string(NameOf(setting))}});
  }
  using enum absl::StatusCode;
  for (const absl::StatusCode code : {kCancelled, kInvalidArgument, kResourceExhausted,
                                      kUnavailable, kUnauthenticated, kInternal}) {
    failures_[code] = &metrics.AddCounter("request_failure_total", "Requests that gave an error.",
                                          {{"code", absl::StatusCodeToString(code)}});
  }
}

void ServerMetrics::CountDowngrades(const Plan& plan) const {
  for (const auto& [setting, reason] : plan.downgrades) downgrades_.at(setting)->Increment();
}

void ServerMetrics::CountFirstToken(int prompt_token_count, double seconds_since_arrival) const {
  prompt_tokens_.Increment(prompt_token_count);
  generated_tokens_.Increment();
  first_token_seconds_.Observe(seconds_since_arrival);
}

void ServerMetrics::CountLaterToken(double seconds_since_last) const {
  generated_tokens_.Increment();
  between_tokens_seconds_.Observe(seconds_since_last);
}

void ServerMetrics::CountSuccess(const Summary& summary, double seconds_since_arrival) const {
  successes_.at(summary.finish_reason)->Increment();
  forced_tokens_.Increment(summary.forced_token_count);
  cached_tokens_.Increment(summary.reused_token_count);
  queue_seconds_.Observe(summary.queue_seconds);
  request_seconds_.Observe(seconds_since_arrival);
}

void ServerMetrics::CountFailure(const absl::Status& status) const {
  const bool has_label = failures_.contains(status.code());
  failures_.at(has_label ? status.code() : absl::StatusCode::kInternal)->Increment();
}

}  // namespace lockstep::compute
