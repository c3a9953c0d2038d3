// The matrix multiplication for group-quantized weights, in the layout of backend/grouped_panels.h.
// One template serves every format: the format's row of the table gives the constants.
//
// grouped_int8-inl.h has the kernels of int8. In fp32, a segment of a panel is expanded to floats,
// and the plain kernel multiplies by those.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

// Up to this many rows are multiplied by FP8 weights as they are widened.
constexpr int kFusedFp8RowCount = 4;

// One input's weights for a vector of outputs. `codes` is the quad that holds them.
template <NumberType kType>
HWY_INLINE Vector WidenWeights(Words codes, int byte, Vector scale, Vector shift) {
  static constexpr GroupCoding kCoding = FormatOf(kType).coding;
  if (kCoding.has_fp8_codes) return scale * WidenFp8Byte(codes, byte);
  const Vector code = WidenByte(codes, byte, kCoding.zero_point);
  if (kCoding.shift == Shift::kOffset) return Fma(scale, code, shift);
  return scale * (kCoding.shift == Shift::kZeroPoint ? code - shift : code);
}

// Writes the tile's weights as [input, kPanelWidth].
template <NumberType kType>
HWY_NOINLINE void ExpandGroupedTile(const GroupedTile& tile, float* weights) {
  static constexpr GroupCoding kCoding = FormatOf(kType).coding;
  constexpr int kBlockBytes = kCoding.code_bit_count * kPanelWordBytes;
  const uint8_t* words = tile.codes;
  const int input_count = tile.block_count * kMaxGroupSize;
  for (int first = 0; first < input_count; first += kMaxGroupSize, words += kBlockBytes) {
    PrefetchBytes(words + tile.prefetch_distance_bytes, kBlockBytes);
    for (int lane = 0; lane < kPanelWidth; lane += kLaneCount) {
#pragma GCC unroll 8
      for (int quad = 0; quad < kQuadsPerBlock; ++quad) {
        const int input = first + 4 * quad;
        const int group = input / kCoding.group_size;
        const Words codes = LoadCodeQuad<kType>(words + sizeof(uint32_t) * lane, quad);
        const Vector scale = Load(tile.groups.scales[group] + lane);
        const Vector shift =
            kCoding.shift == Shift::kNone ? Splat(0) : Load(tile.groups.shifts[group] + lane);
#pragma GCC unroll 4
        for (int byte = 0; byte < 4; ++byte) {
          Store(WidenWeights<kType>(codes, byte, scale, shift),
                weights + (input + byte) * kPanelWidth + lane);
        }
      }
    }
  }
}

// Sets `sums`, [row, kPanelWidth], to the segment's sums of FP8 weights. `inputs` holds the
// segment's columns.
template <int kRows>
HWY_NOINLINE void MultiplyFp8Tile(const GroupedTile& tile, Tensor inputs, float* sums) {
  Vector chains[2 * kRows];  // [row, vector]
#pragma GCC unroll 8
  for (Vector& chain : chains) chain = Splat(0);
  const uint8_t* words = tile.codes;
  for (int first = 0; first < inputs.column_count; first += 4, words += kPanelWordBytes) {
    PrefetchBytes(words + tile.prefetch_distance_bytes, kPanelWordBytes);
    const float* scales = tile.groups.scales[first / kMaxGroupSize];
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      const int byte = i / 2;
      const int vector = i % 2;
      const Vector weights =
          WidenWeights<NumberType::kFp8>(LoadQuad<8, 1>(words + vector * kVectorBytes, 0), byte,
                                         Load(scales + vector * kLaneCount), Splat(0));
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        Vector& chain = chains[2 * row + vector];
        chain = Fma(Splat(inputs.row(row)[first + byte]), weights, chain);
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < 2 * kRows; ++i) Store(chains[i], sums + i * kLaneCount);
}

// The loops over one task's tiles, which are the same for every format. They leave the sums in the
// scratch memory as [panel, row, kPanelWidth].
class GroupedProduct {
 public:
  GroupedProduct(const LinearTask& task, Scratch& scratch)
      : task_(task),
        scratch_(scratch),
        matrix_(task.weights.matrix),
        coding_(matrix_.format().coding),
        layout_(matrix_.format()),
        row_count_(task.input.row_count),
        segment_count_(CeilDivide(matrix_.input_count, kSegmentSize)),
        segment_size_bytes_(ptrdiff_t{kPanelWordBytes} * layout_.segment_word_count),
        panel_size_bytes_(
            static_cast<ptrdiff_t>(layout_.PanelSizeBytes(matrix_.input_count, kPanelWidth))) {
    VisitGroupedType(matrix_.type, [&](auto type) {
      constexpr NumberType kType = decltype(type)::value;
      constexpr NumberType kCodes = FirstTypeWithCodesOf(kType);
      load_scales_ = LoadGroupScales<kType>;
      expand_ = ExpandGroupedTile<kCodes>;
      if constexpr (FormatOf(kType).has_int8_products) {
        multiply_ = GroupedKernelOf<kCodes>(task.uses_dot_products);
        multiply_by_signs_ = SignKernelOf<kCodes>(task.uses_dot_products);
      }
    });
  }

  HWY_NOINLINE void Run() const {
    if (task_.grouped_input.blocks != nullptr) {
      if (row_count_ <= kGroupedTileRowCount) return Stream();
      return multiply_by_signs_ != nullptr ? RunBySigns() : RunBySegmentsInInt8();
    }
    if (coding_.has_fp8_codes && row_count_ <= kFusedFp8RowCount) return Stream();
    RunBySegmentsInFp32();
  }

 private:
  int InputCountOf(int segment) const {
    return std::min(kSegmentSize, matrix_.input_count - segment * kSegmentSize);
  }

  HWY_INLINE void LoadTile(int panel, int segment, ptrdiff_t prefetch_distance_bytes,
                           GroupedTile& tile) const {
    const uint8_t* start = static_cast<const uint8_t*>(matrix_.data) +
                           (task_.first_panel + panel) * panel_size_bytes_ +
                           segment * segment_size_bytes_;
    PrefetchBytes(start + prefetch_distance_bytes, layout_.codes_word * kPanelWordBytes);
    load_scales_(coding_, layout_, start, tile.groups);
    tile.codes = start + layout_.codes_word * kPanelWordBytes;
    tile.block_count = InputCountOf(segment) / kMaxGroupSize;
    tile.prefetch_distance_bytes = prefetch_distance_bytes;
  }

  float* SumsOf(int panel, int row) const {
    return scratch_.linear.sums + (panel * row_count_ + row) * kPanelWidth;
  }

  HWY_INLINE void AddTile(int panel, int segment, int first_row, int row_count,
                          ptrdiff_t prefetch_distance_bytes) const {
    alignas(64) float own[kGroupedTileRowCount * kPanelWidth];
    GroupedTile tile;
    LoadTile(panel, segment, prefetch_distance_bytes, tile);
    float* sums = SumsOf(panel, first_row);
    if (coding_.has_fp8_codes) {
      constexpr std::array kKernels = {MultiplyFp8Tile<1>, MultiplyFp8Tile<2>, MultiplyFp8Tile<3>,
                                       MultiplyFp8Tile<kFusedFp8RowCount>};
      kKernels[row_count - 1](tile,
                              task_.input.Columns(segment * kSegmentSize, InputCountOf(segment)),
                              segment == 0 ? sums : own);
    } else {
      const GroupedRows inputs = task_.grouped_input.From(first_row);
      multiply_(tile, inputs.blocks + segment * inputs.segment_stride, row_count,
                segment == 0 ? sums : own);
    }
    if (segment > 0) AddSums(own, row_count, sums);
  }

  static HWY_INLINE void AddSums(const float* own, int row_count, float* sums) {
    for (int i = 0; i < row_count * kPanelWidth; i += kLaneCount)
      Store(Load(sums + i) + Load(own + i), sums + i);
  }

  // For few rows, which is memory-bound. The weights are read in the order in which they lie.
  // Unlike in StreamPanels, taking turns between several streams measured no faster.
  void Stream() const {
    constexpr ptrdiff_t kPrefetchDistanceBytes = 12 << 10;
    for (int panel = 0; panel < task_.panel_count; ++panel) {
      for (int segment = 0; segment < segment_count_; ++segment) {
        AddTile(panel, segment, 0, row_count_, kPrefetchDistanceBytes);
      }
    }
  }

  // For many rows, which is compute-bound. Some rows' inputs stay in the cache for all the panels.
  void RunBySegmentsInInt8() const {
    for (int segment = 0; segment < segment_count_; ++segment) {
      for (int row = 0; row < row_count_; row += kGroupedTileRowCount) {
        for (int panel = 0; panel < task_.panel_count; ++panel) {
          AddTile(panel, segment, row, std::min(kGroupedTileRowCount, row_count_ - row),
                  panel_size_bytes_);
        }
      }
    }
  }

  void RunBySigns() const {
    SignedInput* inputs = scratch_.linear.signed_inputs;
    float* own = scratch_.linear.inputs;
    GroupedTile tile;
    for (int segment = 0; segment < segment_count_; ++segment) {
      SplitSigns(&task_.grouped_input.At(segment * kSegmentBlockCount), row_count_,
                 InputCountOf(segment) / kMaxGroupSize, inputs);
      for (int panel = 0; panel < task_.panel_count; ++panel) {
        LoadTile(panel, segment, panel_size_bytes_, tile);
        multiply_by_signs_(tile, inputs, row_count_, segment == 0 ? SumsOf(panel, 0) : own);
        if (segment > 0) AddSums(own, row_count_, SumsOf(panel, 0));
      }
    }
  }

  void RunBySegmentsInFp32() const {
    GroupedTile tile;
    alignas(64) float weights[kSegmentSize * kPanelWidth];
    for (int segment = 0; segment < segment_count_; ++segment) {
      const int count = InputCountOf(segment);
      for (int row = 0; row < row_count_; ++row) {
        std::copy_n(task_.input.row(row) + segment * kSegmentSize, count,
                    scratch_.linear.inputs + row * count);
      }
      for (int panel = 0; panel < task_.panel_count; ++panel) {
        LoadTile(panel, segment, panel_size_bytes_, tile);
        expand_(tile, weights);
        Multiply<float>(row_count_, 1,
                        {.inputs = scratch_.linear.inputs,
                         .input_stride = static_cast<size_t>(count),
                         .weights = weights,
                         .step_stride = kPanelWidth,
                         .step_count = count,
                         .sums = SumsOf(panel, 0),
                         .sum_row_stride = kPanelWidth,
                         .ends = segment == 0 ? ChainEnds::kStore : ChainEnds::kAdd});
      }
    }
  }

  const LinearTask& task_;
  Scratch& scratch_;
  const Matrix& matrix_;
  const GroupCoding coding_;
  const GroupedLayout layout_;
  const int row_count_;
  const int segment_count_;
  const ptrdiff_t segment_size_bytes_;
  const ptrdiff_t panel_size_bytes_;
  void (*load_scales_)(const GroupCoding&, const GroupedLayout&, const uint8_t*,
                       GroupScales&) = nullptr;
  SignKernel multiply_by_signs_ = nullptr;
  void (*expand_)(const GroupedTile&, float*) = nullptr;
  void (*multiply_)(const GroupedTile&, const GroupedInput*, int, float*) = nullptr;
};

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
