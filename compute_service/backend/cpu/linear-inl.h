// The CPU's matrix multiplication for linear layers. The weights are stored in panels of
// kPanelWidth outputs (panels.h), and each SIMD lane accumulates one output over one segment of
// inputs at a time, in the order that numerics/operations.h defines. Few rows (decoding) stream the
// weights from memory, and many rows (prefill) reuse them from the cache. Both paths give the same
// bits, and leave their sums in the scratch memory as [panel, row, kPanelWidth].

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

template <typename Weight>
constexpr bool kMeetsInt8 = std::is_same_v<Weight, Mxfp4ForInt8>;
template <typename Weight>
constexpr bool kIsMxfp4 = kMeetsInt8<Weight> || std::is_same_v<Weight, Mxfp4ForFp32>;

// The tile for the segment that starts at `first_input`, beginning at the task's first row. `panel`
// counts from the task's first panel.
template <typename Weight>
HWY_INLINE Tile<Weight> TileAt(const LinearTask& task, int panel, int first_input,
                               Scratch& scratch) {
  const Matrix& matrix = task.weights.matrix;
  Tile<Weight> tile = {.input_stride = task.input.row_stride,
                       .panel_stride = kIsMxfp4<Weight>
                                           ? Mxfp4PanelSizeBytes(matrix.input_count, kPanelWidth)
                                           : static_cast<size_t>(matrix.input_count) * kPanelWidth,
                       .step_stride = kPanelWidth,
                       .step_count = std::min(kSegmentSize, matrix.input_count - first_input),
                       .sum_row_stride = kPanelWidth,
                       .sum_panel_stride = static_cast<size_t>(task.input.row_count) * kPanelWidth,
                       .ends = first_input == 0 ? ChainEnds::kStore : ChainEnds::kAdd};
  tile.weights =
      static_cast<const Weight*>(matrix.data) + (task.first_panel + panel) * tile.panel_stride +
      (kIsMxfp4<Weight> ? Mxfp4SegmentOffset(first_input, kPanelWidth) : first_input * kPanelWidth);
  tile.sums = scratch.linear.sums + panel * tile.sum_panel_stride;
  if constexpr (kMeetsInt8<Weight>) {
    tile.inputs =
        task.int8_input.blocks + first_input / kSegmentSize * task.int8_input.segment_stride;
    tile.input_stride = kSegmentBlockCount;
  } else {
    tile.inputs = task.input.data + first_input;
  }
  return tile;
}

// The path for a few rows, which is memory-bound. One core reads several distant streams a quarter
// faster than a single stream, so the panels are divided into long streams and a tile takes one
// panel from each.
template <typename Weight>
void StreamPanels(const LinearTask& task, Scratch& scratch) {
  const int row_count = task.input.row_count;
  const int max_stream_count = Tiling<Weight>::PanelCount(row_count);
  const int stream_length = CeilDivide(task.panel_count, max_stream_count);
  for (int panel = 0; panel < stream_length; ++panel) {
    const int stream_count = CeilDivide(task.panel_count - panel, stream_length);
    for (int input = 0; input < task.weights.matrix.input_count; input += kSegmentSize) {
      Tile<Weight> tile = TileAt<Weight>(task, panel, input, scratch);
      tile.panel_stride *= stream_length;
      tile.sum_panel_stride *= stream_length;
      // In MXFP4, prefetching a whole segment ahead maps codes to codes and scales to scales.
      tile.prefetch_distance_bytes = kIsMxfp4<Weight>
                                         ? Mxfp4SegmentOffset(kSegmentSize, kPanelWidth)
                                         : 3072 / max_stream_count;
      MultiplyTileOf(row_count, stream_count, tile);
    }
  }
}

// The path for many rows, which is compute-bound. Each segment of the input rows is first copied to
// contiguous memory, since rows that lie a power of two apart would evict each other from the
// cache.
template <typename Weight>
void MultiplyBySegments(const LinearTask& task, Scratch& scratch) {
  for (int input = 0; input < task.weights.matrix.input_count; input += kSegmentSize) {
    Tile<Weight> tile = TileAt<Weight>(task, 0, input, scratch);
    if constexpr (!kMeetsInt8<Weight>) {
      for (int row = 0; row < task.input.row_count; ++row) {
        std::copy_n(task.input.row(row) + input, tile.step_count,
                    scratch.linear.inputs + row * tile.step_count);
      }
      tile.inputs = scratch.linear.inputs;
      tile.input_stride = tile.step_count;
    }
    tile.prefetch_distance_bytes = static_cast<ptrdiff_t>(tile.panel_stride * sizeof(Weight));
    Multiply(task.input.row_count, task.panel_count, tile);
  }
}

template <typename Weight>
void SumPanels(const LinearTask& task, Scratch& scratch) {
  if (task.input.row_count <= Tiling<Weight>::kRowCount) {
    StreamPanels<Weight>(task, scratch);
  } else {
    MultiplyBySegments<Weight>(task, scratch);
  }
}

// Dequantizes one segment of a panel to BF16, with its scales applied.
inline void WidenToBf16(const Tile<Mxfp4ForFp32>& tile, Bf16* panel) {
  for (int block = 0; block < tile.step_count / kMxfp4BlockSize; ++block) {
    const PanelBlock stored(tile, 0, block);
    const Pair scale = {LoadScales(stored.scales), LoadScales(stored.scales + kLaneCount)};
#pragma GCC unroll 4
    for (int input = 0; input < kMxfp4BlockSize; ++input, panel += kPanelWidth) {
      const Pair codes = LoadCodePair(stored.codes + input / 4 * kVectorBytes, input % 4);
      // Only a NaN can have bits in its low half.
      const Words both = hn::Or(hn::ShiftRight<16>(WordsOf(codes.low * scale.low)),
                                WordsOf(SplitBf16(WordsOf(codes.high * scale.high)).high));
      hn::StoreU(both, kWords, reinterpret_cast<uint32_t*>(panel));
    }
  }
}

// The path for the tensor-core modes.
template <typename Weight>
void SumPanelsInSteps(const LinearTask& task, Scratch& scratch) {
  const int row_count = task.input.row_count;
  const int input_count = task.weights.matrix.input_count;
  OperandRows rows = {scratch.linear.operands, row_count};
  float* chains = scratch.linear.inputs;
  alignas(64) Bf16 widened[kSegmentSize * kPanelWidth];
  for (int input = 0; input < input_count; input += kSegmentSize) {
    const int count = std::min(kSegmentSize, input_count - input);
    for (int row = 0; row < row_count; ++row) rows.Set(row, task.input.row(row) + input, count);
    for (int panel = 0; panel < task.panel_count; ++panel) {
      const Tile<Weight> tile = TileAt<Weight>(task, panel, input, scratch);
      const Bf16* weights = widened;
      if constexpr (kIsMxfp4<Weight>) {
        WidenToBf16(tile, widened);
      } else {
        weights = tile.weights;
      }
      ChainSteps(task.precision, rows, {weights, kPanelWidth, count}, chains);
      EndSegment(row_count, 1, chains, tile);
    }
  }
}

inline void WriteOutputs(const LinearTask& task, const Scratch& scratch) {
  const float* bias = task.weights.bias;
  const bool add = task.write == Write::kAdd;
  const int row_count = task.input.row_count;
  const int begin = task.first_panel * kPanelWidth;
  const int end = std::min(begin + task.panel_count * kPanelWidth, task.output.column_count);
  for (int row = 0; row < row_count; ++row) {
    float* output = task.output.row(row);
    for (int column = begin; column < end; column += kLaneCount) {
      const int panel = (column - begin) / kPanelWidth;
      Vector sum = Load(scratch.linear.sums + (panel * row_count + row) * kPanelWidth +
                        column % kPanelWidth);
      if (bias != nullptr) sum = sum + Load(bias + column);
      if (column + kLaneCount <= end) {
        Store(add ? sum + Load(output + column) : sum, output + column);
        continue;
      }
      std::array<float, kLaneCount> last;
      Store(sum, last.data());
      for (int i = column; i < end; ++i) {
        output[i] = add ? last[i - column] + output[i] : last[i - column];
      }
    }
  }
}

inline void LinearKernel(const LinearTask& task, Scratch& scratch) {
  const bool takes_steps = SumsAsTensorCores(task.precision);
  switch (task.weights.matrix.type) {
    case NumberType::kBf16:
      if (task.weights.matrix.is_packed) {
        SumPackedPanels(task, scratch);
      } else {
        (takes_steps ? SumPanelsInSteps<Bf16> : SumPanels<Bf16>)(task, scratch);
      }
      break;
    case NumberType::kFp16:
      SumPanels<Fp16>(task, scratch);
      break;
    case NumberType::kFp32:
      SumPanels<float>(task, scratch);
      break;
    case NumberType::kInt8:
      SumPanels<int8_t>(task, scratch);
      break;
    case NumberType::kMxfp4:
      if (takes_steps) {
        SumPanelsInSteps<Mxfp4ForFp32>(task, scratch);
      } else if (task.int8_input.blocks == nullptr) {
        SumPanels<Mxfp4ForFp32>(task, scratch);
      } else {
        SumPanels<Mxfp4ForInt8>(task, scratch);
      }
      break;
    case LOCKSTEP_GROUPED_TYPES:
      GroupedProduct(task, scratch).Run();
      break;
  }
  WriteOutputs(task, scratch);
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
