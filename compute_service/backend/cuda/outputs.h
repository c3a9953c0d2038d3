// The epilogue of the matrix product kernels: the bias, then the gate or the residual, and the
// rounding.

#pragma once

#include "compute_service/backend/cuda/warp.h"

namespace lockstep::compute::cuda {

// Adding this changes nothing, not even the sign of a zero. Padding is made to yield it.
inline constexpr float kNothing = -0.f;

inline RowGroups GroupsOf(const Product& product, int size) {
  return {product.first_rows, product.matrix.expert_count, product.output.row_count, size};
}

__device__ inline float BiasOf(const Product& product, int expert, int slot) {
  const int count = product.matrix.output_count;
  if (product.bias == nullptr || slot >= count) return kNothing;
  return product.bias[size_t{1} * expert * count + product.matrix.OutputIn(slot)];
}

__device__ inline float Gated(const Product& product, Precision precision, float gate, float up) {
  return product.gate.Of(RoundTo(precision, gate), RoundTo(precision, up));
}

// Called by a whole warp, whose lanes hold a panel's slots. `value` includes the bias.
__device__ inline void WriteSlot(const Product& product, int row, int slot, float value) {
  int column = slot;
  if (product.matrix.is_gated) {
    value = Gated(product, product.precision, value, __shfl_xor_sync(kAllLanes, value, 1));
    if (TakeDigit(column, 2) != 0) return;
  }
  if (column >= product.output.column_count) return;
  float& output = product.output.row(row)[column];
  if (product.write == Write::kAdd) value += output;
  output = RoundTo(product.precision, value);
}

// For one thread that has four neighbouring slots, from a multiple of four, in several rows. It
// completes all its values before it writes any, so that the loads of the residuals overlap.
class FourSlots {
 public:
  __device__ FourSlots(const Product& product, int expert, int first_slot)
      : product_(product), first_slot_(first_slot) {
    const Tensor& output = product.output;
    is_vector_ = first_slot + 4 <= product.matrix.output_count && output.row_stride % 4 == 0 &&
                 reinterpret_cast<uintptr_t>(output.data) % sizeof(float4) == 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) bias_[i] = BiasOf(product, expert, first_slot + i);
  }

  __device__ __forceinline__ void Complete(int row, float (&values)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] += bias_[i];
    if (product_.write != Write::kAdd) return;
    const float* residual = product_.output.row(row) + first_slot_;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (first_slot_ + i < product_.matrix.output_count) values[i] += residual[i];
    }
  }

  __device__ __forceinline__ void Write(Precision precision, int row,
                                        const float (&values)[4]) const {
    const int count = product_.matrix.output_count - first_slot_;
    float* output = product_.output.row(row);
    if (product_.matrix.is_gated) {
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        const float value = Gated(product_, precision, values[i], values[i + 1]);
        if (i < count) output[(first_slot_ + i) / 2] = RoundTo(precision, value);
      }
    } else if (is_vector_) {
      *reinterpret_cast<float4*>(output + first_slot_) = {
          RoundTo(precision, values[0]), RoundTo(precision, values[1]),
          RoundTo(precision, values[2]), RoundTo(precision, values[3])};
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (i < count) output[first_slot_ + i] = RoundTo(precision, values[i]);
      }
    }
  }

 private:
  const Product& product_;
  int first_slot_;
  bool is_vector_;
  float bias_[4];
};

}  // namespace lockstep::compute::cuda
