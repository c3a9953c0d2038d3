// The GPU against the CPU: kernel by kernel, and whole models through the engine.

#include "benchmarks/gpu_check/parts.h"
#include "benchmarks/gpu_check/synthetic_model.h"
#include "compute_service/backend/self_test/self_test.h"

namespace lockstep::compute {
namespace {

constexpr int kTokenCount = 20'011;
constexpr int kRequestCount = 12;

// Allows every seventh token, from one that depends on the last.
class Sevenths final : public MaskSource {
 public:
  void Advance(TokenId token) override { first_ = token / 7 % 7; }
  void TakeBack() override {}  // Only a forced end takes a token back.
  std::optional<absl::StatusOr<MaskState>> Await(std::chrono::microseconds /*timeout*/) override {
    const auto mask = std::make_shared<TokenMask>(kTokenCount);
    for (TokenId token = first_; token < kTokenCount; token += 7) mask->Allow(token);
    return MaskState{.mask = mask};
  }

 private:
  int first_ = 0;
};

absl::StatusOr<std::vector<Reply>> RunVariedRequests(const SyntheticModel& model,
                                                     EngineOptions options) {
  options.context_token_count = 1024;
  ASSIGN_OR_RETURN(const auto engine,
                   Engine::Create(model.checkpoint(), model.vocabulary(), options));
  std::vector<Request> requests;
  for (int i = 0; i < kRequestCount; ++i) {
    Request& request = requests.emplace_back();
    request.prompt = RandomPrompt(i == 0 ? 630 : 1 + i * i, kTokenCount, i);
    request.sampling = {.temperature = i % 2 == 0 ? 0 : 0.9f,
                        .top_k = i % 3 * 40,
                        .top_p = i % 4 == 1 ? 0.8f : 1,
                        .seed = static_cast<uint64_t>(i),
                        .top_logprob_count = 5};
    request.max_token_count = 10 + 2 * i;
    if (i % 3 == 1) request.masks = std::make_unique<Sevenths>();
  }
  return RunAll(*engine, std::move(requests));
}

bool HasSameBits(const Reply& a, const Reply& b) {
  return a.summary.digest == b.summary.digest &&
         std::ranges::equal(a.tokens, b.tokens, {}, &GeneratedToken::top_logprobs,
                            &GeneratedToken::top_logprobs);
}

absl::Status CheckExactly(const SyntheticModel& model, const std::string& precision) {
  for (const char* kv_type : {"fp32", "bf16", "int8"}) {
    ASSIGN_OR_RETURN(const auto expected, RunVariedRequests(model, {"cpu", precision, kv_type}));
    ASSIGN_OR_RETURN(const auto tested, RunVariedRequests(model, {"cuda", precision, kv_type}));
    if (!std::ranges::equal(tested, expected, HasSameBits)) {
      return Error(absl::StatusCode::kInternal,
                   "with {} KV, a digest or a logprob is not the CPU's", kv_type);
    }
  }
  fmt::print("- {} in {}: {} requests have the CPU's digests and logprobs, with each KV type\n",
             model.checkpoint().spec.architecture, precision, kRequestCount);
  return absl::OkStatus();
}

// Rounding may send a token to another expert, so the median is judged.
absl::Status CheckRoughly(const SyntheticModel& model, const std::string& precision) {
  ASSIGN_OR_RETURN(const auto exact, RunVariedRequests(model, {"cuda"}));
  ASSIGN_OR_RETURN(const auto rounded, RunVariedRequests(model, {"cuda", precision}));
  std::vector<float> errors(kRequestCount);
  std::ranges::transform(exact, rounded, errors.begin(), [](const Reply& a, const Reply& b) {
    return std::abs(a.tokens[0].top_logprobs[0].logprob - b.tokens[0].top_logprobs[0].logprob);
  });
  std::ranges::sort(errors);
  const float median = errors[errors.size() / 2];
  fmt::print(
      "- {} in {}: the best logprob is off FP32's by {:.2g} at the median, and {:.2g} at most\n",
      model.checkpoint().spec.architecture, precision, median, errors.back());
  if (median < (precision == "bf16" ? 0.03 : 0.004)) return absl::OkStatus();
  return Error(absl::StatusCode::kInternal, "that is more than 16 bits explain");
}

}  // namespace

absl::Status CheckKernels(const GpuFacts& gpu, Precision precision) {
  constexpr int kSeedCount = 4;
  const auto start = std::chrono::steady_clock::now();
  int64_t total = 0;
  for (uint64_t seed = 0; seed < kSeedCount; ++seed) {
    const AttentionKernel attention = seed == 1 ? AttentionKernel::kPlain : AttentionKernel::kFused;
    ASSIGN_OR_RETURN(const int64_t count,
                     RunSelfTest({precision, attention, gpu.multiprocessor_count, seed}));
    total += count;
  }
  fmt::print("- Kernels in {}: {} values agree with the CPU's, in {} self-tests of {:.1f} s\n",
             NameOf(precision), total, kSeedCount, SecondsSince(start) / kSeedCount);
  return absl::OkStatus();
}

absl::Status CheckModels(Precision precision) {
  const auto check = Has16Bits(precision) ? CheckRoughly : CheckExactly;
  for (const auto& model :
       {SyntheticModel::Dense(kTokenCount), SyntheticModel::GptOss(2, kTokenCount)}) {
    RETURN_IF_ERROR(model.status());
    if (precision == Precision::kInt8 && !model->checkpoint().has_mxfp4) continue;
    RETURN_IF_ERROR(
        At(model->checkpoint().spec.architecture, check(*model, std::string(NameOf(precision)))));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::compute
