// Stands in for cuBLASLt, so that the code around it runs. It sums backwards, as no kernel does.

#include "compute_service/backend/cuda/blas.h"

#include "tests/support/weights.h"

namespace lockstep::compute::cuda {
namespace {

class EmulatedBlas final : public Blas {
 public:
  explicit EmulatedBlas(cudaStream_t stream) : stream_(stream) {}

  absl::Status Multiply(const PackedMatrix& matrix, const void* input, int row_count, float* sums,
                        int /*rank*/) override {
    emulator::Enqueue(stream_, [=] {
      const size_t output_count = matrix.panel_count * kPanelWidth;
      const size_t input_count = matrix.chunk_count * PackedMatrix::ChunkSize(matrix.type);
      for (size_t at = 0; at < row_count * output_count; ++at) {
        sums[at] = 0;
        for (size_t i = input_count; i-- > 0;) {
          sums[at] += WidenAt(matrix.type, input, at / output_count * input_count + i) *
                      WidenAt(matrix.type, matrix.data, at % output_count * input_count + i);
        }
      }
    });
    return absl::OkStatus();
  }

 private:
  cudaStream_t stream_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Blas>> Blas::Load(Gpu& gpu) {
  return std::make_unique<EmulatedBlas>(gpu.queue().stream);
}

}  // namespace lockstep::compute::cuda
