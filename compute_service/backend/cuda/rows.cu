// The operations that work along a row.

#include "compute_service/backend/cuda/elements.h"
#include "compute_service/backend/cuda/norm.h"

namespace lockstep::compute::cuda {
namespace {

struct Norm {
  Tensor input;
  NormWeights weights;
  Tensor output;
  Precision precision;
};

// A block for each group.
__global__ void NormKernel(Norm norm) {
  PrefetchNorm(norm.weights);
  AwaitEarlierKernels();
  int row = static_cast<int>(blockIdx.x);
  const int first = TakeDigit(row, norm.input.column_count / norm.weights.size) * norm.weights.size;
  Normalize(norm.input.row(row) + first, norm.weights, norm.precision,
            norm.output.row(row) + first);
}

struct SelectStep {
  __device__ void operator()(int row, int column) const {
    output.row(row)[column] = input.row(rows[row])[column];
  }

  Tensor input;
  const int* rows;
  Tensor output;
};

}  // namespace

void RmsNorm(Context context, Tensor input, const NormWeights& norm, Tensor output) {
  const Grid grid = {.block_count = int64_t{input.row_count} * (input.column_count / norm.size),
                     .thread_count = std::min(512, RoundUp(CeilDivide(norm.size, 8), kLaneCount)),
                     .shared_bytes = NormSharedBytes(norm.size)};
  context.queue.Launch("RmsNorm", NormKernel, grid, {input, norm, output, context.precision});
}

void SelectRows(Queue& queue, Tensor input, const int* rows, Tensor output) {
  ForEachElement(queue, "SelectRows", output.row_count, output.column_count,
                 SelectStep{input, rows, output});
}

}  // namespace lockstep::compute::cuda
