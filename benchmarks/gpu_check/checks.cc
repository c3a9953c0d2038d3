// The GPU against the CPU: kernel by kernel, and whole models through the engine.

#include <numeric>

#include "benchmarks/gpu_check/parts.h"
#include "common/base/hash.h"
#include "common/base/machine.h"
#include "compute_service/backend/cpu/cpu_device.h"
#include "compute_service/backend/self_test/self_test.h"
#include "compute_service/backend/self_test/tensor_core_probe.h"
#include "compute_service/backend/self_test/trial.h"

namespace lockstep::compute {
namespace {

constexpr int kTokenCount = 20'011;
constexpr size_t kDigestSize = 16;

// Allows tokens at equal distances, from one that depends on the last.
class EveryNth final : public MaskSource {
 public:
  EveryNth(int token_count, int distance) : token_count_(token_count), distance_(distance) {}

  void Advance(TokenId token) override { first_ = token / distance_ % 2; }
  void Rollback() override {}  // Only a forced end takes a token back.
  std::optional<absl::StatusOr<MaskState>> Await(std::chrono::microseconds /*timeout*/) override {
    const auto mask = std::make_shared<TokenMask>(token_count_);
    for (TokenId token = first_; token < token_count_ - 1; token += distance_) mask->Allow(token);
    return MaskState{.mask = mask};
  }

 private:
  int token_count_;
  int distance_;
  int first_ = 0;
};

// The last has so few tokens to choose from that it repeats itself, and so gets drafts.
std::vector<Request> VariedRequests(Scale scale, int token_count) {
  const int count = scale == Scale::kReal ? 12 : 3;
  std::vector<Request> requests(count);
  for (int i = 0; i < count; ++i) {
    Request& request = requests[i];
    request.prompt = RandomPrompt(i == 0 ? 4 * count * count : 1 + i * i, token_count, i);
    request.sampling = {.temperature = i % 2 == 0 ? 0 : 0.9f,
                        .top_k = i % 3 * 40,
                        .top_p = i % 4 == 1 ? 0.8f : 1,
                        .seed = static_cast<uint64_t>(i)};
    if (i % 5 < 2) request.sampling.top_logprob_count = 5;
    request.max_token_count = count + 2 * i;
    if (i % 3 == 1) request.masks = std::make_unique<EveryNth>(token_count, 7);
  }
  requests.back().masks = std::make_unique<EveryNth>(token_count, token_count);
  requests.back().max_token_count = 4 * count;
  return requests;
}

template <typename T>
void AddBytes(Hasher& hasher, std::span<const T> values) {
  hasher.AddField({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

std::string DigestOf(std::span<const TimedReply> replies) {
  Hasher hasher;
  for (const TimedReply& reply : replies) {
    hasher.AddField(reply.summary.digest);
    for (const GeneratedToken& token : reply.tokens)
      AddBytes<TokenLogprob>(hasher, token.top_logprobs);
  }
  return hasher.Hex();
}

enum class DraftModelUse { kNone, kItself };

// The requests run several times, which gives a race the chance to show.
absl::StatusOr<std::vector<TimedReply>> RunVariedRequests(
    const SyntheticModel& model, Subject subject, const char* kv_type = "auto",
    DraftModelUse draft = DraftModelUse::kNone) {
  EngineOptions options = subject.Options();
  options.kv_type = kv_type;
  options.max_batch_count = 12;
  options.context_token_count = 1024;
  options.no_prefix_cache = true;
  options.fixed_draft_cost = 0.001;  // So that drafts run, whatever they cost on this device.
  ASSIGN_OR_RETURN(const auto engine,
                   Engine::Create(model.checkpoint(), model.vocabulary(), options, nullptr,
                                  draft == DraftModelUse::kItself ? &model.checkpoint() : nullptr));
  const auto run = [&] {
    return RunAll(*engine, VariedRequests(subject.scale, engine->facts().token_count));
  };
  ASSIGN_OR_RETURN(std::vector<TimedReply> replies, run());
  if (engine->counters().draft_token_total == 0) return absl::InternalError("no draft has run");
  if ((draft == DraftModelUse::kItself || model.checkpoint().prediction_head.ok()) &&
      engine->counters().draft_model_token_total == 0) {
    return absl::InternalError("the draft model has guessed no token");
  }
  if (Has16Bits(subject.precision) || subject.device == "cpu" || subject.scale == Scale::kSmall) {
    return replies;
  }
  for (int round = 0; round < 4; ++round) {
    ASSIGN_OR_RETURN(const std::vector<TimedReply> again, run());
    if (DigestOf(again) != DigestOf(replies)) return absl::InternalError("two runs differ");
  }
  return replies;
}

// Rounding may send a token to another expert, so the median is judged.
Findings CheckRoughly(const SyntheticModel& model, Subject subject) {
  const double bound = subject.precision == Precision::kBf16 ? 0.03 : 0.004;
  ASSIGN_OR_RETURN(const auto rounded, RunVariedRequests(model, subject));
  subject.precision = Precision::kFp32;
  ASSIGN_OR_RETURN(const auto exact, RunVariedRequests(model, subject));
  std::vector<float> errors;
  for (size_t i = 0; i < exact.size(); ++i) {
    if (exact[i].tokens[0].top_logprobs.empty()) continue;
    errors.push_back(std::abs(exact[i].tokens[0].top_logprobs[0].logprob -
                              rounded[i].tokens[0].top_logprobs[0].logprob));
  }
  std::ranges::sort(errors);
  const float median = errors[errors.size() / 2];
  if (median < bound) return json::object{{"median_logprob_error", median}};
  return Error(absl::StatusCode::kInternal,
               "the best logprob is off FP32's by {:.2g}, which is more than 16 bits explain",
               median);
}

Findings FindDigest(const Subject& subject, DraftModelUse draft) {
  ASSIGN_OR_RETURN(const SyntheticModel model,
                   SyntheticModel::Create(subject.family, subject.scale, 2, kTokenCount));
  if (Has16Bits(subject.precision)) return CheckRoughly(model, subject);
  std::vector<const char*> kv_types = {"auto"};
  if (subject.precision == Precision::kFp32 && subject.scale == Scale::kReal) {
    kv_types.insert(kv_types.end(), {"bf16", "int8"});
  }
  Hasher hasher;
  for (const char* kv_type : kv_types) {
    ASSIGN_OR_RETURN(const auto replies, RunVariedRequests(model, subject, kv_type, draft));
    hasher.AddField(DigestOf(replies));
  }
  return json::object{{"digest", hasher.Hex().substr(0, kDigestSize)}};
}

// Fills a cache, whose pages lie scattered, and attends from the end of each chunk: with a run that
// is whole, with a token and its drafts, and with one token. Returns the hash of the outputs.
absl::StatusOr<std::string> AttendAtLength(Device& device, const DeviceSpec& limits, KvType type) {
  const AttentionSpec spec = {limits.query_head_count, 2, limits.head_size, 0.125f, 0};
  const int page_count = limits.max_position_count / kPageTokenCount;
  const size_t page_bytes = spec.kv_head_count * KvHeadSizeBytes(type, spec.head_size);
  ASSIGN_OR_RETURN(std::byte * memory, device.Allocate<std::byte>(page_count * page_bytes));
  std::vector<int> table(page_count);
  for (int i = 0; i < page_count; ++i) table[i] = i * 37 % page_count;
  const int width = spec.query_head_count * spec.head_size;
  ASSIGN_OR_RETURN(Trial trial, Trial::Create(device, limits.precision,
                                              size_t{4} * limits.max_token_count * width));
  Hasher hasher;
  for (int position = 0; position < limits.max_position_count;) {
    for (const int count : {limits.max_token_count - 47, 40, 6, 1}) {
      const Run run = {0, count, position, {table}};
      const auto pass = [&](Trial&) {
        const std::vector<TokenId> tokens(count);
        const std::vector<float> rope = trial.Floats(tokens.size() * spec.head_size, 1);
        const Batch batch = {{&run, 1}, tokens, rope};
        const auto random_heads = [&](int head_count) {
          const Tensor heads = trial.PrivateTensor(count, head_count * spec.head_size);
          device.Upload(trial.Floats(count * heads.row_stride, 2), heads.data);
          return heads;
        };
        const Tensor queries = random_heads(spec.query_head_count);
        const Tensor keys = random_heads(spec.kv_head_count);
        const Tensor values = random_heads(spec.kv_head_count);
        const Tensor output = trial.RandomTensor(count <= 40 ? count : 1, width);
        const KvPages pages = {memory, page_bytes, type};
        device.RunPass(batch, GraphCapture::kNever, [&] {
          device.ops().RopeAndStoreKv(batch, spec, queries, keys, values, pages);
          if (count <= 40) device.ops().Attend(batch, spec, nullptr, queries, pages, output);
        });
        return absl::OkStatus();
      };
      ASSIGN_OR_RETURN(const std::vector<float> outputs, trial.Run(pass, position));
      AddBytes<float>(hasher, outputs);
      position += count;
    }
  }
  return hasher.Hex().substr(0, kDigestSize);
}

}  // namespace

Findings DescribeGpu(const Subject& subject) {
  ASSIGN_OR_RETURN(const GpuFacts gpu, FindGpu());
  const int64_t read_bytes = subject.scale == Scale::kReal ? int64_t{4} << 30 : 1 << 16;
  ASSIGN_OR_RETURN(const double bandwidth,
                   MeasureGpuBandwidth(std::min(gpu.free_bytes / 2, read_bytes)));
  return json::object{{"name", gpu.name},
                      {"compute_capability", gpu.compute_capability},
                      {"driver_version", gpu.driver_version},
                      {"toolkit_version", gpu.toolkit_version},
                      {"kernel_architecture", gpu.kernel_architecture},
                      {"lockstep_version", LOCKSTEP_VERSION},
                      {"multiprocessors", gpu.multiprocessor_count},
                      {"free_bytes", gpu.free_bytes},
                      {"tensor_core_mode", NameOf(gpu.tensor_core_mode())},
                      {"read_gigabytes_per_second", std::lround(bandwidth / 1e9)}};
}

Findings CheckKernels(const Subject& subject) {
  int64_t total = 0;
  for (uint64_t seed = 0; seed < (subject.scale == Scale::kReal ? 4 : 1); ++seed) {
    const bool is_plain = seed == 1 && !SumsAsTensorCores(subject.precision);
    ASSIGN_OR_RETURN(const int64_t count,
                     RunSelfTest({subject.precision,
                                  is_plain ? AttentionKernel::kPlain : AttentionKernel::kFused,
                                  subject.tuning, seed, "", AllGroupedTypes()}));
    total += count;
  }
  return json::object{{"values", total}};
}

Findings CheckTensorCores(const Subject& subject) {
  ASSIGN_OR_RETURN(const std::unique_ptr<GpuDevice> gpu,
                   CreateCudaDevice({.tuning = subject.tuning}));
  const int tile_count = subject.scale == Scale::kReal ? 80'000 : 100;
  ASSIGN_OR_RETURN(const int64_t count, ProbeTensorCores(*gpu, subject.precision, tile_count, 1));
  return json::object{{"sums", count}};
}

Findings CheckModel(const Subject& subject) { return FindDigest(subject, DraftModelUse::kNone); }

Findings CheckModelWithDraftModel(const Subject& subject) {
  return FindDigest(subject, DraftModelUse::kItself);
}

// These models are so narrow that the CPU can compute their digests on the spot.
Findings CheckFamily(const Subject& subject) {
  ASSIGN_OR_RETURN(const SyntheticModel model,
                   SyntheticModel::OfModelType(subject.model_type, subject.scale));
  ASSIGN_OR_RETURN(const auto replies, RunVariedRequests(model, subject));
  Subject on_cpu = subject;
  on_cpu.device = "cpu";
  on_cpu.tuning.clear();
  ASSIGN_OR_RETURN(const auto expected, RunVariedRequests(model, on_cpu));
  for (size_t i = 0; i < replies.size(); ++i) {
    RETURN_IF_ERROR(At(fmt::format("request {}", i),
                       CompareDigests(DigestOf({&replies[i], 1}), DigestOf({&expected[i], 1}))));
  }
  return json::object{{"requests", replies.size()},
                      {"prediction_head", model.checkpoint().prediction_head.ok()}};
}

Findings CheckLongAttention(const Subject& subject) {
  const bool is_real = subject.scale == Scale::kReal;
  const DeviceSpec limits = {.precision = subject.precision,
                             .max_token_count = is_real ? 32'768 : 256,
                             .max_run_count = 1,
                             .max_position_count = is_real ? 131'072 : 512,
                             .query_head_count = 4,
                             .head_size = is_real ? 64 : 16,
                             .tuning = subject.tuning};
  std::unique_ptr<Device> device;
  if (subject.device == "cpu") {
    ASSIGN_OR_RETURN(device, CreateCpuDevice({SupportedIsas().front(), UsableCpuCount()}, limits));
  } else {
    ASSIGN_OR_RETURN(device, CreateCudaDevice(limits));
  }
  const KvType type = SumsAsTensorCores(subject.precision) ? KvType::kBf16 : KvType::kFp32;
  ASSIGN_OR_RETURN(const std::string digest, AttendAtLength(*device, limits, type));
  return json::object{{"positions", limits.max_position_count}, {"digest", digest}};
}

}  // namespace lockstep::compute
