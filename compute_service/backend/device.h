// A device that runs a model: the CPU or a GPU. It owns the memory, and knows when the work is
// done. Everything that it allocates lives as long as it does. Only one thread may call it.

#pragma once

#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "compute_service/backend/ops.h"
#include "compute_service/backend/tensor.h"

namespace lockstep::compute {

// Both kernels give the same bits. Only the fused kernel can read a KV cache that is not FP32.
enum class AttentionKernel { kFused, kPlain };

// How a device computes, and the most that it will be asked for.
struct DeviceSpec {
  Precision precision = Precision::kFp32;
  AttentionKernel attention = AttentionKernel::kFused;
  int max_logit_count = 0;  // The widest row that will be sampled.
  int max_row_count = 0;    // The most rows in a linear layer's input.
  int max_input_count = 0;  // The widest row of such an input.
  int max_token_count = 0;  // The most tokens in a batch.
  int max_run_count = 0;    // The most runs in a batch.
  int max_query_count = 0;  // The rows that are selected and sampled at once.
  int max_position_count = 0;
  int query_head_count = 0;  // The most of any layer.
  int head_size = 0;         // The widest of any layer.
  int cache_group_count = 1;
  int rope_table_count = 1;
  std::string tuning;  // For a GPU: see cuda/tuning.h.
};

enum class GraphCapture {
  kNever,
  // The operations and their tensors depend only on the number of tokens. So a device may record
  // them, as a CUDA graph, and replay the recording for a later batch without calling them again. A
  // device supports only one such sequence of operations.
  kForEqualShapes,
};

class Device {
 public:
  virtual ~Device() = default;

  virtual Ops& ops() = 0;

  // Zeroed. Where the device allows it, memory is taken only when it is first written.
  virtual absl::StatusOr<void*> AllocateBytes(size_t size_bytes) = 0;

  template <typename T>
  absl::StatusOr<T*> Allocate(size_t count) {
    ASSIGN_OR_RETURN(void* data, AllocateBytes(count * sizeof(T)));
    return static_cast<T*>(data);
  }

  virtual void UploadBytes(std::span<const std::byte> bytes, void* destination) = 0;

  template <typename T>
  void Upload(std::type_identity_t<std::span<const T>> values, T* destination) {
    UploadBytes(std::as_bytes(values), destination);
  }

  // Ends with Finish.
  virtual absl::Status Download(const float* source, std::span<float> values) = 0;

  // Returns `shape` with its data.
  virtual absl::StatusOr<Matrix> AllocateMatrix(Matrix shape) = 0;

  // Fills some of one expert's outputs. In the tensor-core modes the weights must be operands.
  virtual void UploadRows(WeightRows rows, int expert, int first_output, const Matrix& matrix) = 0;

  // Returns the matrix in a smaller layout with the same values, if the device has one for it, and
  // otherwise as it is. `matrix` must be filled, and be the last thing that was allocated. Only the
  // result may be used afterwards.
  virtual absl::StatusOr<Matrix> Compress(const Matrix& matrix) { return matrix; }

  // Runs `operations` for one batch. Operations that take a batch may be called only from there.
  virtual void RunPass(const Batch& batch, GraphCapture capture,
                       absl::FunctionRef<void()> operations) = 0;

  // Waits until every operation has ended. After an error the device is lost, and runs no more.
  virtual absl::Status Finish() = 0;
};

}  // namespace lockstep::compute
