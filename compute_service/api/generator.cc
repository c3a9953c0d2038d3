#include "compute_service/api/generator.h"

#include <random>

#include "common/rpc/grammar_wire.h"
#include "compute_service/api/job.h"

namespace lockstep::compute {
namespace {

// There are several threads, so that tokenizing a long prompt does not block other requests.
constexpr int kPreparingThreadCount = 4;
constexpr int kMaxSampleCount = 128;

int MaxSampleCount(const Plan& plan) { return plan.max_batch_count + plan.max_waiting_count; }

}  // namespace

std::string NewRequestId() {
  std::random_device device;
  return fmt::format("{:08x}{:08x}", device(), device());
}

Generator::Generator(ServedModel model, GrammarPeer grammar_peer, double grammar_timeout_seconds,
                     const ServerMetrics& metrics)
    : metrics_(metrics),
      calls_(2 * MaxSampleCount(model.engine().plan()) + kMaxSampleCount, "calls", "--max-queue"),
      samples_(MaxSampleCount(model.engine().plan()), "requests that run or wait", "--max-queue"),
      pool_(kPreparingThreadCount),
      model_(std::move(model)),
      grammar_client_(std::move(grammar_peer), model_.engine().vocabulary(),
                      grammar_timeout_seconds, pool_, [&metrics] { metrics.CountRebuild(); }) {}

Generator::~Generator() { pool_.Stop(); }

int Generator::max_sample_count() const { return MaxSampleCount(model_.engine().plan()); }

Generator::Cancel Generator::Generate(const v1::Generation& generation, std::string tenant,
                                      std::shared_ptr<ResponseSink> sink, std::string id) {
  return Start(generation, std::move(tenant), std::nullopt, std::move(sink), std::move(id));
}

Generator::Cancel Generator::Replay(const v1::Generation& generation, ResolvedRequest resolved,
                                    std::shared_ptr<ResponseSink> sink) {
  return Start(generation, "", std::move(resolved), std::move(sink), NewRequestId());
}

Generator::Cancel Generator::Start(const v1::Generation& generation, std::string tenant,
                                   std::optional<ResolvedRequest> resolved,
                                   std::shared_ptr<ResponseSink> sink, std::string id) {
  const auto admit = [&]() -> absl::StatusOr<Job::Permits> {
    const int count = SampleCountOf(generation);
    const int max_count = std::min(kMaxSampleCount, max_sample_count());
    if (count < 1 || count > max_count) {
      return InvalidArgument("n is {}, but must be from 1 to {}", count, max_count);
    }
    if (generation.sample_index() > uint32_t{INT32_MAX - kMaxSampleCount}) {
      return InvalidArgument("sample_index is {}, but must be at most {}",
                             generation.sample_index(), INT32_MAX - kMaxSampleCount);
    }
    Job::Permits permits;
    ASSIGN_OR_RETURN(permits.call, calls_.Acquire());
    ASSIGN_OR_RETURN(permits.samples, samples_.Acquire(count));
    return permits;
  };
  const auto job =
      std::make_shared<Job>(Job::Context{model_, grammar_client_, pool_, metrics_}, std::move(id),
                            std::move(tenant), generation, std::move(sink));
  if (absl::StatusOr<Job::Permits> permits = admit(); permits.ok()) {
    job->Start(*std::move(permits), std::move(resolved));
  } else {
    job->Fail(permits.status());
  }
  return [job] { job->Fail(absl::CancelledError("the request was cancelled")); };
}

void Generator::Tokenize(const v1::TokenizeRequest& request, const OnTokenized& done) {
  const absl::StatusOr<Semaphore::Permit> permit = calls_.Acquire();
  if (!permit.ok()) return done(permit.status());
  const auto tokenize = [this, &request]() -> absl::StatusOr<v1::TokenizeResponse> {
    RETURN_IF_ERROR(CheckFieldsAreKnown(request));
    ASSIGN_OR_RETURN(const std::vector<TokenId> tokens,
                     TokenizePrompt(model_, request.prompt(), {request.shown_json_schema()}));
    v1::TokenizeResponse response;
    response.mutable_token_ids()->Add(tokens.begin(), tokens.end());
    response.set_fingerprint(model_.fingerprint());
    return response;
  };
  pool_.Post([permit, tokenize, done] { done(tokenize()); });
}

}  // namespace lockstep::compute
