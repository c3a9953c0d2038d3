// Tokens a second of a whole model, through the engine: scheduling, masks and sampling too.

#include "benchmarks/gpu_check/parts.h"

namespace lockstep::compute {
namespace {

// Requests that are submitted together.
struct Load {
  // The small scale keeps only a trace of each size.
  Load At(Scale scale) const {
    if (scale == Scale::kReal) return *this;
    return {std::min(count, 2), 4, 6, sampling};
  }

  int count = 1;
  int prompt_token_count = 512;
  int token_count = 256;
  SamplingSpec sampling;
};

std::vector<Request> Requests(const Engine& engine, const Load& load) {
  std::vector<Request> requests(load.count);
  for (int i = 0; i < load.count; ++i) {
    requests[i] = {.prompt = RandomPrompt(load.prompt_token_count, engine.facts().token_count, i),
                   .sampling = load.sampling,
                   .max_token_count = load.token_count};
  }
  return requests;
}

enum class Drafts { kOff, kOn, kWithDraftModel };

absl::StatusOr<std::unique_ptr<Engine>> StartEngine(const Subject& subject, Drafts drafts) {
  ASSIGN_OR_RETURN(const SyntheticModel model,
                   SyntheticModel::Create(subject.family, subject.scale));
  EngineOptions options = subject.Options();
  options.kv_token_count = subject.scale == Scale::kReal ? 65'536 : 256;
  options.context_token_count = std::min(16'384, *options.kv_token_count);
  options.no_drafts = drafts == Drafts::kOff;
  options.no_prefix_cache = true;
  std::optional<SyntheticModel> draft;
  if (drafts == Drafts::kWithDraftModel) {
    ASSIGN_OR_RETURN(draft, SyntheticModel::Create(Family::kQwen, subject.scale, std::nullopt,
                                                   model.checkpoint().spec.token_count));
  }
  ASSIGN_OR_RETURN(auto engine, Engine::Create(model.checkpoint(), model.vocabulary(), options,
                                               nullptr, draft ? &draft->checkpoint() : nullptr));
  const Load warming = {2, 2048, 8};
  RETURN_IF_ERROR(RunAll(*engine, Requests(*engine, warming.At(subject.scale))).status());
  return engine;
}

// While all of the batch is decoding.
int64_t DecodeSpeed(std::span<const TimedReply> replies) {
  double begin = 0;
  double end = replies.back().seconds.back();
  for (const TimedReply& reply : replies) {
    begin = std::max(begin, reply.seconds.front());
    // A random model writes its end token now and then.
    if (reply.summary.finish_reason == FinishReason::kLength)
      end = std::min(end, reply.seconds.back());
  }
  int64_t count = 0;
  for (const TimedReply& reply : replies) {
    count +=
        std::ranges::count_if(reply.seconds, [&](double at) { return at > begin && at <= end; });
  }
  return count == 0 ? 0 : std::lround(static_cast<double>(count) / (end - begin));
}

}  // namespace

Findings MeasureSpeed(const Subject& subject) {
  ASSIGN_OR_RETURN(const auto engine, StartEngine(subject, Drafts::kOff));
  json::object found;
  for (const auto& [name, load] : {std::pair("one_stream", Load()),
                                   {"with_top_p", {.sampling = {.temperature = 1, .top_p = 0.9f}}},
                                   {"after_8192_tokens", {1, 8192, 128}},
                                   {"batch_of_8", {8, 512, 96}},
                                   {"batch_of_64", {64, 512, 128}},
                                   {"batch_of_256", {256, 32, 48}}}) {
    ASSIGN_OR_RETURN(const auto replies,
                     RunAll(*engine, Requests(*engine, load.At(subject.scale))));
    found[name] = DecodeSpeed(replies);
  }
  for (const int count : {2048, 8192}) {
    const Load load = Load{1, count, 1}.At(subject.scale);
    ASSIGN_OR_RETURN(const auto replies, RunAll(*engine, Requests(*engine, load)));
    found[fmt::format("prefill_of_{}", count)] =
        std::lround(load.prompt_token_count / replies[0].summary.prefill_seconds);
  }
  return found;
}

// After a long random prompt, drafts are nearly all wrong. A prompt that already holds the model's
// own continuation of it makes many of them right. The draft model is random, so it shows what a
// useless one costs.
Findings MeasureDrafts(const Subject& subject) {
  const Load load = Load{1, 8192, 256}.At(subject.scale);
  json::object found;
  std::map<std::string, std::string> digests;
  for (const auto& [drafts, suffix] : {std::pair(Drafts::kOff, ""),
                                       {Drafts::kOn, "_with_drafts"},
                                       {Drafts::kWithDraftModel, "_with_draft_model"}}) {
    ASSIGN_OR_RETURN(const auto engine, StartEngine(subject, drafts));
    std::vector<TokenId> prompt = Requests(*engine, load)[0].prompt;
    for (const std::string name : {"random", "repeating"}) {
      std::vector<Request> requests = Requests(*engine, load);
      requests[0].prompt = prompt;
      const EngineCounters before = engine->counters();
      ASSIGN_OR_RETURN(const auto replies, RunAll(*engine, std::move(requests)));
      const EngineCounters after = engine->counters();
      found[name + suffix] = {
          {"tokens_per_second", DecodeSpeed(replies)},
          {"drafted", after.draft_token_total - before.draft_token_total},
          {"accepted", after.accepted_token_total - before.accepted_token_total}};
      const std::string& digest = replies[0].summary.digest;
      if (digests.emplace(name, digest).first->second != digest) {
        return absl::InternalError("drafts have changed a digest");
      }
      const TokenId last = prompt.back();
      for (const GeneratedToken& token : replies[0].tokens) prompt.push_back(token.id);
      prompt.push_back(last);
    }
  }
  return found;
}

}  // namespace lockstep::compute
