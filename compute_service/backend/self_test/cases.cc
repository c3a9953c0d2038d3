#include "compute_service/backend/self_test/cases.h"

#include <algorithm>
#include <deque>

namespace lockstep::compute {
namespace {

constexpr auto kNan = std::bit_cast<float>(0x7FFFFFFF);  // The one that a GPU makes.
constexpr int kTiledRowCount = 70;
constexpr int kLongInputCount = 17 * kSegmentSize + 32;  // More segments than a block has warps.
constexpr int kLogitCount = 1003;
constexpr int kSampledRowCount = 48;

template <typename Function, typename... Arguments>
Trial::Case With(Function function, Arguments... arguments) {
  return [=](Trial& trial) { return function(trial, arguments...); };
}

// Enough for the tiles of kTiledRowCount rows to fill the GPU.
int TiledOutputCount(const SelfTestSpec& spec) { return 43 * spec.multiprocessor_count + 50; }

absl::Status TryLinear(Trial& trial, const Matrix& shape, int row_count) {
  ASSIGN_OR_RETURN(const Matrix matrix, trial.RandomMatrix(shape));
  std::vector<float> values = trial.Floats(size_t{1} * row_count * shape.input_count, 2);
  // In int8, a block of zeros has no scale.
  if (row_count > 1) std::fill_n(values.begin(), std::min(shape.input_count, 32), 0.f);
  const Tensor input = trial.TensorOf(values, shape.input_count);
  const float* bias = trial.RandomTensor(1, shape.output_count).data;
  trial.ops().Linear(input, {matrix}, Write::kReplace,
                     trial.RandomTensor(row_count, shape.output_count));
  trial.ops().Linear(input, {matrix, bias}, Write::kAdd,
                     trial.RandomTensor(row_count, shape.output_count));
  return absl::OkStatus();
}

// A whole layer but for its gate. Expert 0 is everybody's, and two tokens' logits have NaN.
absl::Status TryExperts(Trial& trial, const Matrix& shape, const RoutingSpec& spec,
                        int token_count) {
  std::vector<float> logits = trial.Floats(size_t{1} * token_count * spec.expert_count, 2);
  for (size_t i = 0; i < logits.size(); ++i) {
    if (i / spec.expert_count % 2 == 1) logits[i] = std::round(logits[i]);  // Ties, and -0.
    if (i % spec.expert_count == 0) logits[i] = 3;
  }
  if (token_count > 2) std::fill_n(logits.begin() + spec.expert_count, spec.expert_count + 1, kNan);
  const int row_count = token_count * spec.chosen_count;
  const auto rows_of = [&](int width) {
    return Tensor{trial.Private(size_t{1} * row_count * width), row_count, width,
                  static_cast<size_t>(width)};
  };
  const Routes routes = {spec, reinterpret_cast<int*>(trial.Private(row_count)),
                         trial.RandomTensor(1, row_count).data,
                         reinterpret_cast<int*>(trial.Private(spec.expert_count + 1))};
  const Tensor dispatched = rows_of(shape.input_count);
  const Tensor outputs = rows_of(shape.output_count);
  ASSIGN_OR_RETURN(const Matrix matrix, trial.RandomMatrix(shape));
  const float* bias = trial.RandomTensor(1, shape.expert_count * shape.output_count).data;
  trial.ops().Route(trial.TensorOf(logits, spec.expert_count), routes);
  trial.ops().Dispatch(trial.RandomTensor(token_count, shape.input_count), routes, dispatched);
  trial.ops().ExpertLinear(dispatched, routes, {matrix, bias}, outputs);
  trial.ops().Mix(outputs, routes, trial.RandomTensor(token_count, shape.output_count));
  return absl::OkStatus();
}

absl::Status TryEmbed(Trial& trial, NumberType type) {
  ASSIGN_OR_RETURN(const Matrix table, trial.RandomMatrix({nullptr, type, 45, 301}));
  const std::vector<TokenId> tokens = {44, 0, 31, 32, 0};
  const std::vector<int> rows = {3, 0, 3};
  const Run run = {.row_count = 5};
  const Batch batch = {.runs = {&run, 1}, .tokens = tokens};
  const Tensor embedded = trial.RandomTensor(5, 301);
  trial.device().RunPass(batch, Replay::kNever, [&] { trial.ops().Embed(batch, table, embedded); });
  trial.ops().SelectRows(embedded, rows, trial.RandomTensor(3, 301));
  return absl::OkStatus();
}

absl::Status TryNorms(Trial& trial) {
  for (const int size : {1, 45, 2880, 4200}) {
    const NormWeights norm = {trial.RandomTensor(1, size).data, size, 1e-5f};
    const Tensor tensor = trial.RandomTensor(2, size < 100 ? 3 * size : size, 100);
    trial.ops().RmsNorm(tensor, norm, tensor);
  }
  return absl::OkStatus();
}

absl::Status TryGates(Trial& trial) {
  for (const GateSpec& spec : {GateSpec(), GateSpec{GateClamp{1.702f, 7}}}) {
    for (const float bound : {1e-38f, 10.f, 120.f, 1e30f}) {
      const Tensor up = trial.RandomTensor(2, 300, 10);
      trial.ops().Gate(spec, trial.RandomTensor(2, 300, bound), up);
    }
  }
  return absl::OkStatus();
}

// Turns, stores and attends. Each pass has, for each sequence, how many tokens it adds.
absl::Status TryAttention(Trial& trial, KvType type, const AttentionSpec& spec) {
  constexpr int kPageCount = 19;
  const std::vector<std::vector<int>> passes = {{250, 127, 1}, {9, 1, 30}, {1, 1, 1}, {1, 1, 1}};
  const size_t page_bytes = spec.kv_head_count * KvHeadSizeBytes(type, spec.head_size);
  const KvPages pages = {
      reinterpret_cast<std::byte*>(trial.Private(kPageCount * page_bytes / sizeof(float))),
      page_bytes, type};
  const float* sinks = spec.window_token_count % 2 == 0
                           ? trial.RandomTensor(1, spec.query_head_count, 9).data
                           : nullptr;
  std::array<std::vector<int>, 3> tables;
  std::array<int, 3> lengths = {};
  int page = 0;
  for (const std::vector<int>& counts : passes) {
    std::vector<Run> runs;
    int row_count = 0;
    for (size_t i = 0; i < counts.size(); ++i) {
      while (std::ssize(tables[i]) * kPageTokenCount < lengths[i] + counts[i]) {
        tables[i].push_back(page = (page + 7) % kPageCount);
      }
      // The pages behind the window are gone.
      std::fill_n(tables[i].begin(), spec.FirstVisiblePosition(lengths[i]) / kPageTokenCount, -1);
      runs.push_back({row_count, counts[i], lengths[i], tables[i], tables[i]});
      row_count += counts[i];
      lengths[i] += counts[i];
    }
    const std::vector<TokenId> tokens(row_count);
    const std::vector<float> rope = trial.Floats(tokens.size() * spec.head_size, 1);
    const Batch batch = {runs, tokens, rope};
    const Tensor keys = trial.RandomTensor(row_count, spec.kv_head_count * spec.head_size);
    const Tensor values = trial.RandomTensor(row_count, keys.column_count);
    const bool only_stores = &counts == passes.data();
    const Tensor queries =
        trial.RandomTensor(only_stores ? 1 : row_count, spec.query_head_count * spec.head_size);
    const Tensor output = trial.RandomTensor(queries.row_count, queries.column_count);
    trial.device().RunPass(batch, Replay::kNever, [&] {
      trial.ops().Rope(batch, spec, keys);
      trial.ops().StoreKv(batch, spec, keys, values, pages);
      if (!only_stores) trial.ops().Attend(batch, spec, sinks, queries, pages, output);
    });
  }
  return absl::OkStatus();
}

// The second and third passes replay the first, each with a batch of its own.
absl::Status TryReplay(Trial& trial, NumberType type) {
  ASSIGN_OR_RETURN(const Matrix table, trial.RandomMatrix({nullptr, type, 40, 40}));
  const Tensor embedded = trial.RandomTensor(1, 40);
  const Tensor sum = trial.RandomTensor(1, 40);
  for (const TokenId token : {3, 39, 7}) {
    const Run run = {.row_count = 1};
    const Batch batch = {.runs = {&run, 1}, .tokens = {&token, 1}};
    trial.device().RunPass(batch, Replay::kForEqualShapes, [&] {
      trial.ops().Embed(batch, table, embedded);
      trial.ops().Linear(embedded, {table}, Write::kReplace, sum);
    });
    trial.ops().SelectRows(sum, std::array{0}, trial.RandomTensor(1, 40));
  }
  return absl::OkStatus();
}

SamplingQuery RandomQuery(Trial& trial, const TokenMask& mask) {
  SamplingQuery query = {.spec = {.temperature = trial.OneOf({0, 1e-40f, 0.3f, 1, 1, 30}),
                                  .top_k = static_cast<int>(trial.OneOf({0, 0, 1, 7, 200, 1e9f})),
                                  .top_p = trial.OneOf({1, 1, 0, 0.05f, 0.5f, 0.999f}),
                                  .min_p = trial.OneOf({0, 0, 0.1f, 1}),
                                  .seed = static_cast<uint64_t>(trial.Between(0, 999)) << 28},
                         .position = trial.Between(1, 1000),
                         .mask = &mask,
                         .logprob_base = static_cast<LogprobBase>(trial.Between(0, 1))};
  if (trial.Between(0, 1) == 0) {
    query.spec.top_logprob_count = static_cast<int>(trial.OneOf({0, 5, kMaxTopLogprobCount}));
  }
  query.margin = trial.OneOf({0, 0.01f, 1});
  if (trial.Between(0, 5) == 0) query.given = trial.Between(0, kLogitCount - 1);
  return query;
}

std::vector<Adjustment> RandomAdjustments(Trial& trial) {
  std::vector<Adjustment> adjustments;
  for (TokenId token = trial.Between(0, 9); token < kLogitCount; token += trial.Between(1, 30)) {
    adjustments.push_back(
        {token, trial.OneOf({0, 9, -3}), trial.OneOf({1, 1.3f}), trial.OneOf({0, 0.7f})});
  }
  return adjustments;
}

absl::Status NoteChoices(Trial& trial, Tensor logits, std::span<const SamplingQuery> queries) {
  std::vector<Choice> choices(queries.size());
  trial.ops().Sample(logits, queries, choices);
  RETURN_IF_ERROR(trial.device().Finish());
  for (const Choice& choice : choices) {
    for (const int number :
         {choice.finite ? 1 : 0, choice.is_close ? 1 : 0, choice.token, choice.top_count}) {
      trial.Note(static_cast<float>(number));
    }
    trial.Note(choice.logit);
    trial.Note(choice.logprob);
    for (const TokenLogprob& top : choice.top) {
      trial.Note(static_cast<float>(top.id));
      trial.Note(top.logprob);
    }
  }
  return absl::OkStatus();
}

absl::Status TrySampling(Trial& trial) {
  std::vector<float> values = trial.Floats(size_t{kSampledRowCount} * kLogitCount, 6);
  std::deque<TokenMask> masks;
  std::deque<std::vector<Adjustment>> adjustments;
  std::vector<SamplingQuery> queries;
  for (int row = 0; row < kSampledRowCount; ++row) {
    float* logits = &values[static_cast<size_t>(row) * kLogitCount];
    if (row % 8 != 7) {
      TokenMask& mask = masks.emplace_back(row % 2 == 0 ? kLogitCount : trial.Between(1, 300));
      const int sparseness = static_cast<int>(trial.OneOf({0, 1, 40}));
      for (TokenId token = 0; token < mask.token_count(); ++token) {
        if (trial.Between(0, sparseness) == 0) mask.Allow(token);
        if (row % 3 == 0) logits[token] = std::round(logits[token]);  // Ties.
      }
      mask.Allow(trial.Between(0, mask.token_count() - 1));
    }
    if (row % 10 == 0)
      logits[trial.Between(0, kLogitCount - 1)] = trial.OneOf({kNan, kInfinity, -kInfinity});
    queries.push_back(RandomQuery(trial, masks.back()));
    if (row % 5 == 1)
      queries.back().adjustments = adjustments.emplace_back(RandomAdjustments(trial));
  }
  const Tensor logits = {trial.Private(values.size()), kSampledRowCount, kLogitCount, kLogitCount};
  trial.device().Upload(values, logits.data);
  return NoteChoices(trial, logits, queries);
}

// The estimates are the logits themselves, halved, under radii that leave a few tokens in doubt.
// Without rounding, a linear layer is exact in every precision.
absl::Status TryRefining(Trial& trial, NumberType type) {
  constexpr int kRowCount = 6;
  constexpr int kInputCount = 301;
  ASSIGN_OR_RETURN(const Matrix head,
                   trial.RandomMatrix({nullptr, type, kLogitCount, kInputCount}));
  std::vector<float> values = trial.Floats(size_t{kRowCount} * kInputCount, 1);
  values[kInputCount] = kNan;
  const Tensor input = trial.TensorOf(values, kInputCount);
  for (float& value : values) value /= 2;
  const Tensor halves = trial.TensorOf(values, kInputCount);
  const ErrorBounds bounds = {trial.TensorOf(std::vector(kLogitCount, 2.f), kLogitCount).data,
                              trial.TensorOf(std::vector(kLogitCount, 0.2f), kLogitCount).data};
  TokenMask mask(kLogitCount - 3);
  for (TokenId token = 0; token < mask.token_count(); token += trial.Between(1, 3))
    mask.Allow(token);
  std::vector<SamplingQuery> queries(kRowCount);
  for (int row = 0; row < kRowCount; ++row) {
    queries[row] = {.spec = {.temperature = row % 2 * 4.f}, .position = row, .mask = &mask};
  }
  queries.back().spec.top_logprob_count = 5;

  const Tensor logits = {trial.Private(size_t{kRowCount} * kLogitCount), kRowCount, kLogitCount,
                         kLogitCount};
  const Rounding rounding = trial.ops().SetRounding(Rounding::kNone);
  trial.ops().Linear(input, {head}, Write::kReplace, trial.RandomTensor(kRowCount, kLogitCount));
  trial.ops().Linear(halves.Rows(0, 4), {head}, Write::kReplace, logits.Rows(0, 4));
  trial.ops().Refine(input, {head, bounds, 4}, queries, logits);
  trial.ops().SetRounding(rounding);
  return NoteChoices(trial, logits, queries);
}

void AddProducts(const SelfTestSpec& spec, NumberType type, std::vector<TestCase>& cases) {
  constexpr std::array kTypeNames = {"BF16", "FP16", "FP32", "MXFP4", "int8"};
  const char* type_name = kTypeNames[static_cast<int>(type)];
  const bool is_mxfp4 = type == NumberType::kMxfp4;
  const bool is_exact =
      !Has16Bits(spec.precision) || type != TypeInMemory(spec.precision, NumberType::kFp32);
  const int odd = is_mxfp4 ? 288 : 301;
  for (const auto& [row_count, output_count, input_count] :
       {std::tuple(1, 70, odd),
        {3, 33, kLongInputCount},
        {9, 5, is_mxfp4 ? 32 : 1},
        {kTiledRowCount, TiledOutputCount(spec), odd}}) {
    const Matrix shape = {nullptr, type, output_count, input_count};
    cases.push_back({fmt::format("Linear, {} rows of {}", row_count, type_name),
                     With(TryLinear, shape, row_count), is_exact});
  }
  if (type == NumberType::kInt8) return;
  using enum RoutingSpec::Softmax;
  for (const auto& [token_count, routing, output_count] :
       {std::tuple(1, RoutingSpec{32, 4, kOverChosen}, 37),
        {45, {40, 3, kOverAll}, 5},
        {37, {3, 2, kOverChosen}, TiledOutputCount(spec)}}) {
    const Matrix shape = {nullptr, type, output_count, 64, routing.expert_count};
    cases.push_back({fmt::format("Experts, {} tokens of {}", token_count, type_name),
                     With(TryExperts, shape, routing, token_count)});
  }
  if (is_mxfp4) return;
  cases.push_back({fmt::format("Embed, {}", type_name), With(TryEmbed, type)});
  cases.push_back({fmt::format("Refine, {}", type_name), With(TryRefining, type)});
}

}  // namespace

std::vector<TestCase> TestCasesFor(const SelfTestSpec& spec) {
  using enum NumberType;
  std::vector<TestCase> cases = {
      {"RmsNorm", TryNorms}, {"Gate", TryGates}, {"Sample", TrySampling}};
  for (const NumberType type : {kBf16, kFp16, kFp32, kMxfp4, kInt8}) {
    // A matrix that FP16 cannot hold keeps its type.
    if (TypeInMemory(spec.precision, type) == type || spec.precision == Precision::kFp16)
      AddProducts(spec, type, cases);
  }
  cases.push_back(
      {"Replay", With(TryReplay, TypeInMemory(spec.precision, kBf16)), !Has16Bits(spec.precision)});
  for (const KvType type : {KvType::kFp32, KvType::kBf16, KvType::kInt8}) {
    if (spec.attention == AttentionKernel::kPlain && type != KvType::kFp32) continue;
    const int widest = spec.attention == AttentionKernel::kPlain ? kMaxFusedHeadSize + 2 : 70;
    for (const AttentionSpec& attention :
         {AttentionSpec{6, 2, 18, 0.25f, 0}, {1, 1, widest, 0.2f, 131}, {19, 1, 2, 9.f, 6}}) {
      cases.push_back({fmt::format("Attend, KV type {}, window {}", static_cast<int>(type),
                                   attention.window_token_count),
                       With(TryAttention, type, attention)});
    }
  }
  // So many heads that decoding has scratch memory for one row at a time.
  cases.push_back(
      {"Attend, many heads", With(TryAttention, KvType::kFp32, AttentionSpec{96, 1, 70, 0.1f, 0})});
  return cases;
}

DeviceSpec LimitsOfTestCases(const SelfTestSpec& spec) {
  return {.precision = spec.precision,
          .attention = spec.attention,
          .max_logit_count = kLogitCount,
          .max_row_count = 140,
          .max_input_count = kLongInputCount,
          .max_token_count = 400,
          .max_run_count = kSampledRowCount,
          .max_query_count = kSampledRowCount,
          .max_position_count = 320,
          .query_head_count = 1,
          .head_size = kMaxFusedHeadSize + 2};
}

size_t FloatsOfTestCases(const SelfTestSpec& spec) {
  return 1'000'000 + size_t{3} * kTiledRowCount * TiledOutputCount(spec);
}

}  // namespace lockstep::compute
