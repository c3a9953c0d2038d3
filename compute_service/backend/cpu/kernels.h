// The table of SIMD kernels for one instruction set. A kernel call does one thread's task. Each
// SIMD lane computes a different output, and lanes never share a sum, so the vector width cannot
// change a result. panels.h describes the layout of the weights.

#pragma once

#include <string_view>
#include <vector>

#include "compute_service/backend/cpu/kv_layout.h"
#include "compute_service/backend/cpu/mxfp4_panels.h"
#include "compute_service/backend/cpu/packed_panels.h"
#include "compute_service/backend/device.h"
#include "compute_service/backend/grouped_panels.h"
#include "compute_service/numerics/estimates.h"

namespace lockstep::compute {

inline constexpr int kLinearTaskRowCount = 192;
inline constexpr int kLinearTaskSumCount = kLinearTaskRowCount * 256;
inline constexpr int kAttentionTaskRowCount = 48;
inline constexpr int kDeltaTokenCount = 16;  // The tokens whose inputs are prepared together.

inline constexpr int kMaxPanelWidth = 32;

// Neighbouring inputs of one row, as the tensor-core modes multiply them.
struct OperandGroup {
  static constexpr int kSize = 16;

  std::array<float, kSize> values;
  std::array<uint32_t, kSize> exponents;  // Each value's BF16 exponent field, in both halves.
};

// 32 activations in the int8 precision, as grouped_signs-inl.h takes them.
struct SignedInput {
  std::array<int8_t, kMaxGroupSize> magnitudes;
  std::array<uint8_t, kQuadsPerBlock> signs;  // A bit for each of a quad's codes, times 16.
  float scale;
};

// A thread's working memory, sized to stay in its second-level cache.
union alignas(64) Scratch {
  struct {
    float inputs[kLinearTaskRowCount * kSegmentSize];
    float sums[kLinearTaskSumCount];
    OperandGroup operands[kLinearTaskRowCount * kSegmentSize / OperandGroup::kSize];
    SignedInput signed_inputs[kLinearTaskRowCount * kSegmentBlockCount];
  } linear;
  struct {
    float queries[kAttentionTaskRowCount * kMaxFusedHeadSize];
    float scores[kAttentionTaskRowCount * kAttentionBlockSize];
    float block_outputs[kAttentionTaskRowCount * kMaxFusedHeadSize];
    float outputs[kAttentionTaskRowCount * kMaxFusedHeadSize];
    // The keys or values of one head of one page that is not FP32, and room to read past them.
    float widened[(kPageTokenCount + 1) * kMaxFusedHeadSize];
  } attention;
  struct {
    OperandGroup queries[kAttentionTaskRowCount * kMaxFusedHeadSize / OperandGroup::kSize];
    OperandGroup weights[kAttentionTaskRowCount * kAttentionBlockSize / OperandGroup::kSize];
    float scores[kAttentionTaskRowCount * kAttentionBlockSize];
    float sums[kAttentionTaskRowCount * kMaxPanelWidth];
    Bf16 values[kAttentionBlockSize * kMaxFusedHeadSize];
  } tensor_core_attention;
  struct {
    float state[kMaxDeltaHeadSize * kMaxDeltaHeadSize];
    // These are [token, kMaxDeltaHeadSize]. The outputs replace the values.
    float queries[kDeltaTokenCount * kMaxDeltaHeadSize];
    float keys[kDeltaTokenCount * kMaxDeltaHeadSize];
    float values[kDeltaTokenCount * kMaxDeltaHeadSize];
  } delta;
};

// 32 activations in the int8 precision, prepared for one group-quantized format.
struct GroupedInput {
  std::array<int8_t, kMaxGroupSize> codes;
  // For each group of weights that they meet. The kernels multiply by unsigned codes, and take the
  // format's zero point off through these multiples of the inputs' sums: see grouped_int8-inl.h.
  std::array<int32_t, 2> starts;
  std::array<std::array<int16_t, 2>, 2> pair_starts;
  // What multiplies the group's shift: for an offset, the scale times the sum of the codes; for a
  // zero point, minus that sum.
  std::array<float, 2> shift_factors;
  float scale;
};

// A linear layer's input in int8, [segment, row, kSegmentBlockCount].
template <typename Block>
struct QuantizedRows {
  QuantizedRows From(int first_row) const {
    if (blocks == nullptr) return {};
    return {blocks + first_row * kSegmentBlockCount, segment_stride};
  }
  // A block of the first row.
  Block& At(int index) const {
    return blocks[index / kSegmentBlockCount * segment_stride + index % kSegmentBlockCount];
  }

  Block* blocks = nullptr;
  size_t segment_stride = 0;
};
using Int8Rows = QuantizedRows<Int8Block>;
using GroupedRows = QuantizedRows<GroupedInput>;

// Some panels of a linear layer, for at most kLinearTaskRowCount rows and kLinearTaskSumCount sums.
struct LinearTask {
  Precision precision;
  Tensor input;
  Int8Rows int8_input;        // Empty unless MXFP4 weights are multiplied by int8 activations.
  GroupedRows grouped_input;  // The same for group-quantized weights.
  bool uses_dot_products = false;
  const LinearWeights& weights;
  Write write;
  Tensor output;  // All columns.
  int first_panel;
  int panel_count;
};

// A run's queries of one KV head are numbered by token and then by query head. A task takes at
// most kAttentionTaskRowCount of them.
//
// So that a few long sequences keep all threads busy, the fused kernel can also take a task in
// slices. Each slice computes some blocks of positions and stores their results. A last call folds
// them in the order in which one call would have, so the bits are the same.
struct AttentionTask {
  enum class Stage { kWhole, kSlice, kFold };

  // The floats that a query's result for one block takes: its outputs and its Softmax.
  static int PartialSize(const AttentionSpec& spec) {
    return RoundUp(spec.head_size, kMaxPanelWidth) + kMaxPanelWidth / 2;
  }

  struct Query {
    int position;
    std::optional<float> sink;
    const float* input;
    float* output;
  };

  Query QueryAt(int index) const {
    const int group_size = spec.query_head_count / spec.kv_head_count;
    const int token = (first_query + index) / group_size;
    const int head = kv_head * group_size + (first_query + index) % group_size;
    return {.position = run.first_position + token,
            .sink = sinks == nullptr ? std::nullopt : std::optional(sinks[head]),
            .input = queries.row(run.first_row + token) + head * spec.head_size,
            .output = output.row(run.first_row + token) + head * spec.head_size};
  }

  // `page` counts from the sequence's start.
  template <typename Element>
  KvHead<Element> HeadOf(int page) const {
    return {pages, spec.head_size, run.PagesFor(spec)[page], kv_head};
  }

  Precision precision;
  const AttentionSpec& spec;
  const float* sinks;
  const Run& run;
  Tensor queries;  // The whole batch's, as is the output.
  KvPages pages;
  Tensor output;
  int kv_head;
  int first_query;
  int query_count;
  Stage stage = Stage::kWhole;
  int slice = 0;
  int slice_count = 1;
  float* partials = nullptr;  // [visible block, query, PartialSize]
};

struct Kernels {
  std::string_view isa;
  int panel_width;
  // Whether this processor has VNNI, or ARM's dot products, for this vector width.
  bool has_dot_products;

  void (*linear)(const LinearTask& task, Scratch& scratch);
  void (*quantize)(const float* input, int input_count, Int8Rows output);
  void (*quantize_for_groups)(const float* input, int input_count, const GroupCoding& coding,
                              bool uses_dot_products, GroupedRows output);
  void (*attend_fused)(const AttentionTask& task, Scratch& scratch);
  void (*attend_plainly)(const AttentionTask& task, Scratch& scratch);
  void (*attend_as_tensor_cores)(const AttentionTask& task, Scratch& scratch);
  // Writes the convolution of the channels from `first_channel` on, at one position.
  void (*convolve)(const RecurrentWeights& weights, const RecurrentRun& run, int position,
                   int first_channel, std::span<float> output);
  // Takes one value head through a run. `output` has the run's rows.
  void (*delta_rule)(const RecurrentWeights& weights, const RecurrentRun& run, int head,
                     Tensor output, Scratch& scratch);
  // `y` has the size of `output`, or a single element.
  void (*apply)(const Elementwise& function, const float* x, std::span<const float> y,
                std::span<float> output);
  void (*rms_norm)(const float* input, const NormWeights& norm, float* output);
  void (*rotate)(const float* rope_row, int head_size, float* head);
  void (*gate)(const GateSpec& spec, float* gate, const float* up, int count);
  void (*mix)(Tensor outputs, std::span<const int> rows, const float* weights, float* residual);
  // Sets forbidden logits to -infinity. Returns the maximum, or NaN if an allowed one is not
  // finite.
  float (*mask_logits)(float* logits, const TokenMask& mask);
  // The sum of Mass(Exp((logit - maximum) / temperature)) over the logits that exceed `floor`.
  int64_t (*mass_above)(std::span<const float> logits, float maximum, float temperature,
                        float floor);
  // How many leading values are below `floor`. NaN does not count as below.
  int (*count_below)(std::span<const float> values, float floor);
  // Turns each estimate into its interval's upper end. Returns Floors::logit.
  float (*bound_logits)(float* estimates, const ErrorBounds& bounds, float input_length,
                        const TokenMask& mask);
};

// The kernels that this processor can run, the fastest first. The last entry is "scalar".
std::vector<Kernels> SupportedKernels();

}  // namespace lockstep::compute
