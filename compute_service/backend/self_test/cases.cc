#include "compute_service/backend/self_test/cases.h"

#include <algorithm>
#include <numeric>

#include "common/base/rounding.h"
#include "compute_service/backend/cuda/cuda_device.h"

namespace lockstep::compute {
namespace {

constexpr int kLongInputCount = 17 * kSegmentSize + 32;  // More segments than a block has warps.
constexpr int kMaxInputCount = RoundUp(kLongInputCount, kSegmentSize);
constexpr int kMaxQueryHeadCount = 19;
constexpr int kWidestHeadSize = 258;
const GateSpec kClampedGate = {GateClamp{1.702f, 7}};

template <typename Function, typename... Arguments>
Trial::Case With(Function function, Arguments... arguments) {
  return [=](Trial& trial) { return function(trial, arguments...); };
}

// Collects the rows of a private tensor, whose other columns may hold anything.
void Collect(Trial& trial, Tensor tensor) {
  std::vector<int> rows(tensor.row_count);
  std::iota(rows.begin(), rows.end(), 0);
  trial.ops().SelectRows(tensor, rows, trial.RandomTensor(tensor.row_count, tensor.column_count));
}

// Rounds the inputs up to whole blocks. A format of safetensors gets one of its forms, by chance.
Matrix FitToFormat(Trial& trial, Matrix shape) {
  using enum NumberType;
  if (const WeightFormat format = shape.format(); format.is_grouped() && format.gguf_id < 0) {
    shape.block_form = {
        32 << trial.Between(0, 3),
        format.coding.has_fp8_steps ? kFp32 : std::array{kFp16, kBf16, kFp32}[trial.Between(0, 2)],
        format.coding.has_fp8_steps && trial.Between(0, 1) == 1};
    shape.block_form.scale_span = 32 << trial.Between(0, 3);
  }
  shape.input_count = RoundUp(shape.input_count, shape.format().block_size);
  return shape;
}

absl::Status TryLinear(Trial& trial, Matrix shape, int row_count) {
  shape = FitToFormat(trial, shape);
  ASSIGN_OR_RETURN(const Matrix matrix, trial.RandomMatrix(shape));
  std::vector<float> values = trial.Floats(size_t{1} * row_count * shape.input_count, 2);
  // In int8, a block of zeros has no scale.
  if (row_count > 1) std::fill_n(values.begin(), std::min(shape.input_count, 32), 0.f);
  const Tensor input = trial.TensorOf(values, shape.input_count);
  const float* bias = trial.RandomTensor(1, shape.output_count).data;
  trial.ops().Linear(input, {matrix}, Write::kReplace,
                     trial.RandomTensor(row_count, shape.output_count));
  // With 41 outputs every row is then aligned, so a tile writes four values at a time.
  trial.Align();
  trial.ops().Linear(input, {matrix, bias}, Write::kAdd,
                     trial.RandomTensor(row_count, shape.output_count));
  return absl::OkStatus();
}

// A gated layer whose gates and factors have different formats.
absl::Status TryTwoFormats(Trial& trial, NumberType type) {
  constexpr int kWidth = 35;
  ASSIGN_OR_RETURN(const Matrix gates,
                   trial.RandomMatrix(FitToFormat(trial, {nullptr, type, kWidth, kSegmentSize})));
  ASSIGN_OR_RETURN(const Matrix factors,
                   trial.RandomMatrix({nullptr, NumberType::kMxfp4, kWidth, kSegmentSize}));
  const LinearWeights rest = {factors, trial.RandomTensor(1, kWidth).data};
  const Tensor both = trial.PrivateTensor(3, 2 * kWidth);
  trial.ops().GatedLinear(trial.RandomTensor(3, kSegmentSize), {gates, nullptr, &rest}, {}, both);
  Collect(trial, both.Columns(0, kWidth));
  return absl::OkStatus();
}

// A whole mixture-of-experts layer. The router passes its input through, so that the logits have
// ties. Every token chooses expert 0, and one token's logits are NaN.
absl::Status TryExperts(Trial& trial, NumberType type, const RoutingSpec& spec, int token_count) {
  const int count = spec.expert_count;
  const Matrix down_shape = FitToFormat(trial, {nullptr, type, 37, 32, count});
  const int inner_width = down_shape.input_count;
  Matrix up_shape = FitToFormat(trial, {nullptr, type, 2 * inner_width, 64, count, true});
  const int width = up_shape.input_count;
  if (up_shape.block_form.size > 0) up_shape.input_order = trial.RandomOrders(count, width);
  std::vector<float> values = trial.Floats(size_t{1} * token_count * width, 2);
  for (size_t i = 0; i < values.size(); ++i) {
    if (i / width % 2 == 1) values[i] = std::round(values[i]);
    if (i % width == 0) values[i] = 3;
  }
  if (token_count > 2) values[width] = kGpuNan;
  std::vector<float> identity(size_t{1} * width * count);
  for (size_t i = 0; i < identity.size(); i += width + 1) identity[i] = 1;
  const NumberType router_type = FormatOf(type).is_quantized() ? NumberType::kBf16 : type;
  ASSIGN_OR_RETURN(const Matrix router,
                   trial.MatrixOf({nullptr, router_type, count, width}, identity));
  ASSIGN_OR_RETURN(const Matrix up, trial.RandomMatrix(up_shape));
  ASSIGN_OR_RETURN(const Matrix down, trial.RandomMatrix(down_shape));

  const int row_count = token_count * spec.chosen_count;
  const auto integers = [&](int size) { return reinterpret_cast<int*>(trial.Private(size)); };
  const Routes routes = {spec, integers(row_count), trial.RandomTensor(1, row_count).data,
                         integers(count + 1), integers(row_count)};
  const NormWeights norm = {trial.TensorOf(std::vector(width, 1.f), width).data, width, 1e-5f};
  const Tensor input = trial.TensorOf(values, width);
  const Tensor normed = trial.RandomTensor(token_count, width);
  const float* biases = trial.RandomTensor(1, count * up.output_count).data;
  const Tensor inner = trial.PrivateTensor(row_count, up.output_count);
  const Tensor outputs = trial.PrivateTensor(row_count, down.output_count);
  Ops& ops = trial.ops();
  ops.NormAndRoute(input, {norm, {router}, normed, trial.RandomTensor(token_count, count)}, routes);
  ops.GatedExpertLinear(normed, routes, {up, biases}, kClampedGate,
                        trial.PrivateTensor(row_count, width), inner);
  ops.ExpertLinear(inner.Columns(0, inner_width), routes, {down, biases}, outputs);
  ops.Mix(outputs, routes, Write::kAdd, trial.RandomTensor(token_count, down.output_count));
  return absl::OkStatus();
}

// With several segments and panels. Only the sums can differ from those of TryExperts.
absl::Status TryWideRouter(Trial& trial) {
  constexpr int kWidth = 600;
  constexpr int kTokenCount = 3;
  const RoutingSpec spec = {40, 2, RoutingSpec::Weighting::kSoftmaxOfAll};
  ASSIGN_OR_RETURN(const Matrix router,
                   trial.RandomMatrix({nullptr, NumberType::kBf16, spec.expert_count, kWidth}));
  const auto integers = [&] {
    return reinterpret_cast<int*>(trial.Private(spec.expert_count + 1));
  };
  const Routes routes = {spec, integers(), trial.RandomTensor(1, 2 * kTokenCount).data, integers(),
                         integers()};
  const Router weights = {{trial.RandomTensor(1, kWidth, 0.1f).data, kWidth, 1e-5f},
                          {router, trial.RandomTensor(1, spec.expert_count).data},
                          trial.RandomTensor(kTokenCount, kWidth),
                          trial.RandomTensor(kTokenCount, spec.expert_count)};
  trial.ops().NormAndRoute(trial.RandomTensor(kTokenCount, kWidth), weights, routes);
  return absl::OkStatus();
}

absl::Status TryEmbed(Trial& trial, NumberType type) {
  ASSIGN_OR_RETURN(const Matrix table,
                   trial.RandomMatrix(FitToFormat(
                       trial, {nullptr, type, 45, FormatOf(type).is_grouped() ? 1100 : 301})));
  const std::vector<TokenId> tokens = {44, 0, 31, 32, 0};
  const std::vector<int> rows = {3, 0, 3};
  const Run run = {.row_count = 5};
  const Batch batch = {.runs = {&run, 1}, .tokens = tokens};
  const Tensor embedded = trial.RandomTensor(5, table.input_count);
  trial.device().RunPass(batch, GraphCapture::kNever,
                         [&] { trial.ops().Embed(batch, table, embedded); });
  trial.ops().SelectRows(embedded, rows, trial.RandomTensor(3, table.input_count));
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

// With one input, the order of a sum cannot matter.
absl::Status TryGates(Trial& trial) {
  constexpr int kWidth = 149;
  const NumberType type = TypeInMemory(trial.precision(), NumberType::kFp32);
  ASSIGN_OR_RETURN(const Matrix matrix,
                   trial.RandomMatrix({nullptr, type, 2 * kWidth, 1, 1, true}));
  for (const GateSpec& spec : {GateSpec(), kClampedGate, GateSpec{.is_gelu = true}}) {
    for (const float bound : {1e-38f, 10.f, 120.f, 1e30f}) {
      const Tensor both = trial.PrivateTensor(2, 2 * kWidth);
      trial.ops().GatedLinear(trial.RandomTensor(2, 1, bound), {matrix}, spec, both);
      Collect(trial, both.Columns(0, kWidth));
    }
  }
  return absl::OkStatus();
}

// Tests the rotary embedding, the KV store and attention. Each pass lists how many tokens each
// sequence adds. Runs of more than 8 tokens are whole, and the others are split.
absl::Status TryAttention(Trial& trial, KvType type, const AttentionSpec& spec) {
  constexpr int kPageCount = 19;
  const std::vector<std::vector<int>> passes = {{250, 127, 1}, {9, 1, 30}, {1, 1, 1}, {5, 3, 1}};
  const size_t page_bytes = spec.kv_head_count * KvHeadSizeBytes(type, spec.head_size);
  const size_t float_count = kPageCount * page_bytes / sizeof(float);
  float* memory = trial.Private(float_count);
  if (SumsAsTensorCores(trial.precision()))
    trial.device().Upload(std::vector(float_count, 0.f), memory);
  const KvPages pages = {reinterpret_cast<std::byte*>(memory), page_bytes, type};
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
      runs.push_back({row_count, counts[i], lengths[i], {tables[i]}});
      row_count += counts[i];
      lengths[i] += counts[i];
    }
    const std::vector<TokenId> tokens(row_count);
    const std::vector<float> rope = trial.Floats(tokens.size() * spec.head_size, 1);
    const Batch batch = {runs, tokens, rope};
    const auto random_heads = [&](int count) {
      const Tensor heads = trial.PrivateTensor(row_count, count * spec.head_size);
      trial.device().Upload(trial.Floats(row_count * heads.row_stride, 2), heads.data);
      return heads;
    };
    const bool only_stores = &counts == passes.data();
    const Tensor keys = random_heads(spec.kv_head_count);
    const Tensor values = random_heads(spec.kv_head_count);
    const Tensor queries =
        only_stores ? random_heads(spec.query_head_count)
                    : trial.RandomTensor(row_count, spec.query_head_count * spec.head_size);
    const Tensor output = trial.RandomTensor(only_stores ? 1 : row_count, queries.column_count);
    trial.device().RunPass(batch, GraphCapture::kNever, [&] {
      trial.ops().RopeAndStoreKv(batch, spec, queries, keys, values, pages);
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
    trial.device().RunPass(batch, GraphCapture::kForEqualShapes, [&] {
      trial.ops().Embed(batch, table, embedded);
      trial.ops().Linear(embedded, {table}, Write::kReplace, sum);
    });
    trial.ops().SelectRows(sum, std::array{0}, trial.RandomTensor(1, 40));
  }
  return absl::OkStatus();
}

void AddProducts(const SelfTestSpec& spec, NumberType type, std::vector<TestCase>& cases) {
  const char* type_name = FormatOf(type).name;
  const bool is_quantized = FormatOf(type).is_quantized();
  const bool is_grouped = FormatOf(type).is_grouped();
  const bool is_exact =
      !Has16Bits(spec.precision) || type != TypeInMemory(spec.precision, NumberType::kFp32);
  for (const auto& [row_count, output_count, input_count] :
       {std::tuple(1, 70, is_quantized ? 288 : 301),
        {3, 33, kLongInputCount},
        {9, 5, is_quantized ? 32 : 1}}) {
    const Matrix shape = {nullptr, type, output_count, input_count};
    cases.push_back({fmt::format("Linear, {} rows of {}", row_count, type_name),
                     With(TryLinear, shape, row_count), is_exact});
  }
  using enum RoutingSpec::Weighting;
  for (const std::string& kernel : GpuKernelNames(spec.precision, type)) {
    // A tile gets more rows than it holds, and more stages than its ring.
    const bool is_tile = kernel.starts_with("tiles");
    const Matrix shape = {nullptr, type, 41, is_tile ? 608 : 288};
    cases.push_back({fmt::format("Linear, {} of {}", kernel, type_name),
                     With(TryLinear, shape, is_tile ? 131 : 35), is_exact, "kernel=" + kernel});
    // The group-quantized formats find their experts by the same code as the others.
    if (type == NumberType::kInt8 || (is_grouped && !is_tile)) continue;
    cases.push_back({fmt::format("Experts, {} of {}", kernel, type_name),
                     With(TryExperts, type, RoutingSpec{3, 2, kSoftmaxOfChosen},
                          is_tile && !is_grouped ? 37 : 11),
                     true, "kernel=" + kernel});
  }
  if (type == NumberType::kInt8) return;
  cases.push_back(
      {fmt::format("Two formats, {} and MXFP4", type_name), With(TryTwoFormats, type), is_exact});
  if (type != NumberType::kMxfp4)
    cases.push_back({fmt::format("Embed, {}", type_name), With(TryEmbed, type)});
  if (is_grouped) {
    cases.push_back({fmt::format("Experts, one token of {}", type_name),
                     With(TryExperts, type, RoutingSpec{3, 2, kSoftmaxOfChosen}, 1)});
    return;
  }
  cases.push_back({fmt::format("Experts, one token of {}", type_name),
                   With(TryExperts, type, RoutingSpec{32, 4, kSoftmaxOfChosen}, 1)});
  cases.push_back({fmt::format("Experts, a separate router of {}", type_name),
                   With(TryExperts, type, RoutingSpec{40, 3, kSoftmaxOfAll}, 45), true,
                   "fused_router_rows=0"});
  cases.push_back({fmt::format("Experts, sigmoid weights of {}", type_name),
                   With(TryExperts, type, RoutingSpec{5, 2, kSigmoid}, 3)});
  if (is_quantized || SumsAsTensorCores(spec.precision)) return;
  cases.push_back({fmt::format("Refine, {}", type_name), With(TryRefining, type)});
}

void AddAttention(const SelfTestSpec& spec, KvType type, std::vector<TestCase>& cases) {
  const int widest = spec.attention == AttentionKernel::kPlain ? kWidestHeadSize : 70;
  for (const AttentionSpec& attention : {AttentionSpec{6, 2, 18, 0.25f, 0},
                                         {1, 1, widest, 0.2f, 131},
                                         {kMaxQueryHeadCount, 1, 2, 9.f, 6}}) {
    cases.push_back({fmt::format("Attend, KV type {}, window {}", static_cast<int>(type),
                                 attention.window_token_count),
                     With(TryAttention, type, attention), true, "split_rows=8"});
  }
}

}  // namespace

std::vector<TestCase> TestCasesFor(const SelfTestSpec& spec) {
  using enum NumberType;
  const bool has_tensor_sums = SumsAsTensorCores(spec.precision);
  std::vector<TestCase> cases = {
      {"RmsNorm", TryNorms},
      {"Gate", TryGates, !Has16Bits(spec.precision)},
      {"Apply", TryElementwise},
      {"Recur, convolution", With(TryRecurrence, RecurrentSpec{301, 3})},
      {"Recur, small heads", With(TryRecurrence, RecurrentSpec{0, 4, 2, 4, 37, 70, true})},
      {"Recur, heads of 128", With(TryRecurrence, RecurrentSpec{0, 4, 1, 1, 128, 128})},
      {"Sample", TrySampling},
      {"Router", TryWideRouter, spec.precision != Precision::kBf16}};
  for (const NumberType type : AllNumberTypes()) {
    if (FormatOf(type).is_grouped() || (type == kInt8 && has_tensor_sums)) continue;
    // A matrix that FP16 cannot hold keeps its type.
    if (TypeInMemory(spec.precision, type) == type || spec.precision == Precision::kFp16) {
      AddProducts(spec, type, cases);
    }
  }
  for (const NumberType type : spec.grouped_types) {
    if (!has_tensor_sums && !Has16Bits(spec.precision)) AddProducts(spec, type, cases);
  }
  cases.push_back(
      {"Replay", With(TryReplay, TypeInMemory(spec.precision, kBf16)), !Has16Bits(spec.precision)});
  for (const KvType type : {KvType::kFp32, KvType::kBf16, KvType::kInt8}) {
    if (spec.attention == AttentionKernel::kPlain && type != KvType::kFp32) continue;
    if (!has_tensor_sums || type == KvType::kBf16) AddAttention(spec, type, cases);
  }
  return cases;
}

DeviceSpec LimitsOfTestCases(const SelfTestSpec& spec) {
  return {.precision = spec.precision,
          .attention = spec.attention,
          .max_logit_count = kTestedLogitCount,
          .max_row_count = 140,
          .max_input_count = kMaxInputCount,
          .max_token_count = 400,
          .max_run_count = 3,
          .max_query_count = kSampledRowCount,
          .max_position_count = 320,
          .query_head_count = kMaxQueryHeadCount,
          .head_size = kWidestHeadSize,
          .tuning = spec.tuning};
}

}  // namespace lockstep::compute
