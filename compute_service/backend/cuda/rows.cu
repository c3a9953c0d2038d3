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

struct ApplyStep {
  __device__ void operator()(int row, int column) const {
    const float other = y.row(row)[y.column_count == 1 ? 0 : column];
    output.row(row)[column] = RoundTo(precision, function.Of(x.row(row)[column], other));
  }

  Elementwise function;
  Tensor x;
  Tensor y;
  Tensor output;
  Precision precision;
};

struct SelectStep {
  __device__ void operator()(int row, int column) const {
    output.row(row)[column] = input.row(rows[row])[column];
  }

  Tensor input;
  const int* rows;
  Tensor output;
};

struct GateStep {
  __device__ void operator()(int row, int column) const {
    float* own = both.row(row) + column;
    *own = RoundTo(precision, gate.Of(*own, own[both.column_count / 2]));
  }

  GateSpec gate;
  Tensor both;
  Precision precision;
};

struct ReorderStep {
  __device__ void operator()(int row, int column) const {
    int expert = 0;  // The last one whose rows do not start after this row.
    for (int step = kMaxExpertCount / 2; step > 0; step /= 2) {
      const int next = expert + step;
      if (next < product.matrix.expert_count && product.first_rows[next] <= row) expert = next;
    }
    const int* order = product.matrix.input_order + size_t{1} * expert * reordered.column_count;
    reordered.row(row)[column] = product.InputOf(row)[order[column]];
  }
  static_assert(std::has_single_bit<uint32_t>(kMaxExpertCount));

  Product product;
  Tensor reordered;
};

}  // namespace

void Apply(Context context, const Elementwise& function, Tensor x, Tensor y, Tensor output) {
  ForEachElement(context.queue, "Apply", output.row_count, output.column_count,
                 ApplyStep{function, x, y, output, context.precision});
}

void Gate(Context context, const GateSpec& gate, Tensor both) {
  ForEachElement(context.queue, "Gate", both.row_count, both.column_count / 2,
                 GateStep{gate, both, context.precision});
}

void ReorderInputs(Queue& queue, const Product& product, Tensor reordered) {
  ForEachElement(queue, "ReorderInputs", reordered.row_count, reordered.column_count,
                 ReorderStep{product, reordered});
}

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
