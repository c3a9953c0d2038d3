// What a product by cuBLASLt needs before and after it.

#include "compute_service/backend/cuda/elements.h"
#include "compute_service/backend/cuda/outputs.h"

namespace lockstep::compute::cuda {
namespace {

struct NarrowStep {
  __device__ void operator()(int row, int column) const {
    const float value = column < product.input.column_count ? product.InputOf(row)[column] : 0;
    reinterpret_cast<uint16_t*>(product.narrow_input)[size_t{1} * row * stride + column] =
        product.precision == Precision::kBf16 ? RoundToBf16(value).bits : RoundToFp16(value).bits;
  }

  Product product;
  int stride;
};

struct WriteStep {
  __device__ void operator()(int row, int slot) const {
    const size_t stride = product.matrix.panel_count * kPanelWidth;
    WriteSlot(product, row, slot, sums[row * stride + slot] + BiasOf(product, 0, slot));
  }

  Product product;
  const float* sums;
};

}  // namespace

void NarrowForBlas(Queue& queue, const Product& product) {
  const int stride = product.matrix.chunk_count * PackedMatrix::ChunkSize(product.matrix.type);
  ForEachElement(queue, "NarrowForBlas", product.output.row_count, stride,
                 NarrowStep{product, stride});
}

void WriteSums(Queue& queue, const Product& product, const float* sums) {
  ForEachElement(queue, "WriteSums", product.output.row_count,
                 product.matrix.panel_count * kPanelWidth, WriteStep{product, sums});
}

}  // namespace lockstep::compute::cuda
