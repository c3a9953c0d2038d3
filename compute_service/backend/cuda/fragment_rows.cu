// Linear layers on the tensor cores for a few rows, which are memory-bound.

#include <vector>

#include "compute_service/backend/cuda/elements.h"
#include "compute_service/backend/cuda/fragment_sums.h"

namespace lockstep::compute::cuda {
namespace {

// A warp takes a segment of a row. Neighbouring warps write neighbouring rows.
template <typename Format>
struct NarrowStep {
  __device__ void operator()(int segment, int column) const {
    const int row = column / kLaneCount;
    const size_t block_stride = size_t{kRowChunkCount} * product.output.row_count;
    NarrowSegment<Format>(
        product, row, segment,
        product.narrow_input + segment * kSegmentBlockCount * block_stride + row * kRowChunkCount,
        block_stride);
  }

  Product product;
};

template <typename Format, int kTiles, int kBlocks>
void NarrowAndMultiply(Queue& queue, const Product& product) {
  NarrowToFragments(queue, product);
  MultiplyBySegments<FragmentSums<Format, kTiles, Narrowing::kBeforehand, kBlocks>>(queue, product);
}

// "-twice" keeps two blocks on a multiprocessor, each with half the registers.
template <typename Format>
std::span<const ProductKernel> KernelsOf() {
  static const std::vector<ProductKernel> kernels = [] {
    std::vector<ProductKernel> all = {
        {"narrowing-twice", MultiplyBySegments<FragmentSums<Format, 1, Narrowing::kInWarp, 2>>},
        {"rows-8-twice", NarrowAndMultiply<Format, 1, 2>},
        {"rows-32", NarrowAndMultiply<Format, 4, 1>}};
    if constexpr (!Format::kIsGrouped) {
      all.push_back(
          {"narrowing", MultiplyBySegments<FragmentSums<Format, 1, Narrowing::kInWarp, 1>>});
    }
    all.push_back({"rows-16", NarrowAndMultiply<Format, 2, 1>});
    return all;
  }();
  return kernels;
}

}  // namespace

void NarrowToFragments(Queue& queue, const Product& product) {
  VisitFormat(product.precision, product.matrix, [&](auto format) {
    ForEachElement(queue, "Narrow", product.matrix.segment_count,
                   product.output.row_count * kLaneCount, NarrowStep<decltype(format)>{product});
  });
}

std::span<const ProductKernel> FragmentRowKernels(Precision precision, const PackedMatrix& matrix) {
  return VisitFormat(precision, matrix, [](auto format) { return KernelsOf<decltype(format)>(); });
}

}  // namespace lockstep::compute::cuda
