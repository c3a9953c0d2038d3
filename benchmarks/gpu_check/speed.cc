// Tokens a second at gpt-oss-20b's shapes, through the engine: scheduling, masks and sampling too.

#include "benchmarks/gpu_check/parts.h"
#include "benchmarks/gpu_check/synthetic_model.h"

namespace lockstep::compute {
namespace {

constexpr int kPromptTokenCount = 512;
constexpr int kDecodedTokenCount = 384;
constexpr int kPrefillTokenCount = 2048;
constexpr double kTokenReadBytes = 3.706e9;  // All weights but the embedding and 28 of 32 experts.

std::vector<Request> Requests(const Engine& engine, int count, int prompt_count, int token_count,
                              SamplingSpec sampling = {}) {
  std::vector<Request> requests(count);
  for (int i = 0; i < count; ++i) {
    requests[i] = {.prompt = RandomPrompt(prompt_count, engine.facts().token_count, i),
                   .sampling = sampling,
                   .max_token_count = token_count};
  }
  return requests;
}

// While all of the batch is decoding.
absl::StatusOr<double> DecodeSpeed(Engine& engine, int batch_count, SamplingSpec sampling = {}) {
  ASSIGN_OR_RETURN(const std::vector<Reply> replies,
                   RunAll(engine, Requests(engine, batch_count, kPromptTokenCount,
                                           kDecodedTokenCount, sampling)));
  double begin = 0;
  double end = replies.back().seconds.back();
  for (const Reply& reply : replies) {
    begin = std::max(begin, reply.seconds.front());
    // A random model writes its end token now and then.
    if (reply.summary.finish_reason == FinishReason::kLength)
      end = std::min(end, reply.seconds.back());
  }
  int64_t count = 0;
  for (const Reply& reply : replies) {
    count +=
        std::ranges::count_if(reply.seconds, [&](double at) { return at > begin && at <= end; });
  }
  return static_cast<double>(count) / (end - begin);
}

}  // namespace

absl::Status MeasureSpeed(Precision precision, double bandwidth) {
  ASSIGN_OR_RETURN(const SyntheticModel model, SyntheticModel::GptOss());
  const EngineOptions options = {.device = "cuda",
                                 .precision = std::string(NameOf(precision)),
                                 .max_batch_count = 64,
                                 .kv_token_count = 64 * 1024,
                                 .context_token_count = 4096,
                                 .no_drafts = true,
                                 .no_prefix_cache = true};
  ASSIGN_OR_RETURN(const auto engine,
                   Engine::Create(model.checkpoint(), model.vocabulary(), options));
  RETURN_IF_ERROR(
      RunAll(*engine, Requests(*engine, 1, kPromptTokenCount, 8)).status());  // Warms up.
  ASSIGN_OR_RETURN(const double one, DecodeSpeed(*engine, 1));
  ASSIGN_OR_RETURN(const double sampled,
                   DecodeSpeed(*engine, 1, {.temperature = 1, .top_p = 0.9f}));
  ASSIGN_OR_RETURN(const double eight, DecodeSpeed(*engine, 8));
  ASSIGN_OR_RETURN(const double many, DecodeSpeed(*engine, 64));
  ASSIGN_OR_RETURN(const auto prefill,
                   RunAll(*engine, Requests(*engine, 1, kPrefillTokenCount, 1)));
  fmt::print("| {} | {:.0f} | {:.0f}% | {:.0f} | {:.0f} | {:.0f} | {:.0f} |\n", NameOf(precision),
             one, 100 * one * kTokenReadBytes / bandwidth, sampled, eight, many,
             kPrefillTokenCount / prefill[0].summary.prefill_seconds);
  return absl::OkStatus();
}

}  // namespace lockstep::compute
