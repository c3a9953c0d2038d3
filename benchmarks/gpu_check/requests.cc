#include <future>
#include <random>

#include "benchmarks/gpu_check/parts.h"

namespace lockstep::compute {
namespace {

struct Collector final : Listener {
  void OnToken(GeneratedToken token) override {
    reply.tokens.push_back(std::move(token));
    reply.seconds.push_back(SecondsSince(start));
  }
  void OnFinish(absl::StatusOr<Summary> summary) override { end.set_value(std::move(summary)); }

  std::chrono::steady_clock::time_point start;
  TimedReply reply;
  std::promise<absl::StatusOr<Summary>> end;
};

}  // namespace

absl::StatusOr<std::vector<TimedReply>> RunAll(Engine& engine, std::vector<Request> requests) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::shared_ptr<Collector>> collectors;
  for (Request& request : requests) {
    collectors.push_back(std::make_shared<Collector>());
    collectors.back()->start = start;
    RETURN_IF_ERROR(engine.Submit(std::move(request), collectors.back()).status());
  }
  std::vector<TimedReply> replies;
  for (const std::shared_ptr<Collector>& collector : collectors) {
    ASSIGN_OR_RETURN(collector->reply.summary, collector->end.get_future().get());
    replies.push_back(collector->reply);
  }
  return replies;
}

std::vector<TokenId> RandomPrompt(int token_count, int vocabulary_count, int seed) {
  std::mt19937 random(seed);
  std::vector<TokenId> prompt(token_count);
  for (TokenId& token : prompt) token = static_cast<TokenId>(random() % vocabulary_count);
  return prompt;
}

}  // namespace lockstep::compute
