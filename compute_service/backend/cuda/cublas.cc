// cuBLASLt is column-major. Our weights, [output, input], are to it a matrix A of input x output,
// our rows a matrix B of input x row, and our sums transpose(A) B. Every pointer is aligned to 256
// bytes and every leading dimension to 16, as its fastest kernels need.

#include <cublasLt.h>
#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <vector>

#include "compute_service/backend/cuda/blas.h"

// Calls a function of the library, and returns its error.
#define LOCKSTEP_CUBLAS(name, ...) \
  RETURN_IF_ERROR(                 \
      Check(#name, reinterpret_cast<decltype(&(name))>(functions_.at(#name))(__VA_ARGS__)))

namespace lockstep::compute::cuda {
namespace {

constexpr auto kFunctionNames = std::to_array<const char*>({
    "cublasLtCreate",
    "cublasLtDestroy",
    "cublasLtGetStatusString",
    "cublasLtMatmul",
    "cublasLtMatmulAlgoGetHeuristic",
    "cublasLtMatmulDescCreate",
    "cublasLtMatmulDescDestroy",
    "cublasLtMatmulDescSetAttribute",
    "cublasLtMatmulPreferenceCreate",
    "cublasLtMatmulPreferenceDestroy",
    "cublasLtMatmulPreferenceSetAttribute",
    "cublasLtMatrixLayoutCreate",
    "cublasLtMatrixLayoutDestroy",
});

constexpr uint64_t kWorkspaceBytes = 32 << 20;  // What Hopper's kernels want.

class Cublas final : public Blas {
 public:
  explicit Cublas(Gpu& gpu) : gpu_(gpu) {}
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;
  ~Cublas() override { Close().IgnoreError(); }

  absl::Status Open() {
    // It stays loaded: its handlers for the end of the process must remain.
    const std::string file = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
    void* library = dlopen(file.c_str(), RTLD_NOW);
    if (library == nullptr)
      library = dlopen((LOCKSTEP_TOOLKIT_LIBRARIES "/" + file).c_str(), RTLD_NOW);
    for (const char* name : kFunctionNames) {
      functions_[name] = library == nullptr ? nullptr : dlsym(library, name);
      if (functions_[name] == nullptr) {
        return Error(absl::StatusCode::kFailedPrecondition,
                     "on a GPU, bf16 and fp16 need cuBLASLt: {}. Put its folder in "
                     "LD_LIBRARY_PATH, or use another precision",
                     dlerror());
      }
    }
    ASSIGN_OR_RETURN(workspace_, gpu_.Allocate(kWorkspaceBytes));
    LOCKSTEP_CUBLAS(cublasLtCreate, &handle_);
    LOCKSTEP_CUBLAS(cublasLtMatmulDescCreate, &operation_, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    const int32_t transposed = CUBLAS_OP_T;
    LOCKSTEP_CUBLAS(cublasLtMatmulDescSetAttribute, operation_, CUBLASLT_MATMUL_DESC_TRANSA,
                    &transposed, sizeof transposed);
    LOCKSTEP_CUBLAS(cublasLtMatmulPreferenceCreate, &preference_);
    LOCKSTEP_CUBLAS(cublasLtMatmulPreferenceSetAttribute, preference_,
                    CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &kWorkspaceBytes,
                    sizeof kWorkspaceBytes);
    const uint32_t in_fp32 = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    LOCKSTEP_CUBLAS(cublasLtMatmulPreferenceSetAttribute, preference_,
                    CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &in_fp32, sizeof in_fp32);
    return absl::OkStatus();
  }

  absl::Status Multiply(const PackedMatrix& matrix, const void* input, int row_count, float* sums,
                        int rank) override {
    const Size size = {matrix.type == NumberType::kBf16 ? CUDA_R_16BF : CUDA_R_16F, row_count,
                       matrix.panel_count * kPanelWidth,
                       matrix.chunk_count * PackedMatrix::ChunkSize(matrix.type)};
    Shape& shape = shapes_[size];
    if (shape.algorithms.empty()) RETURN_IF_ERROR(Prepare(size, shape));
    const size_t index = std::min<size_t>(rank, shape.algorithms.size() - 1);
    const float one = 1;
    const float zero = 0;
    LOCKSTEP_CUBLAS(cublasLtMatmul, handle_, operation_, &one, matrix.data, shape.weights, input,
                    shape.input, &zero, sums, shape.sums, sums, shape.sums,
                    &shape.algorithms[index], workspace_, kWorkspaceBytes, gpu_.queue().stream);
    return absl::OkStatus();
  }

 private:
  using Size = std::tuple<cudaDataType, int, int, int>;  // The rows, the outputs and the inputs.

  struct Shape {
    cublasLtMatrixLayout_t weights = nullptr;
    cublasLtMatrixLayout_t input = nullptr;
    cublasLtMatrixLayout_t sums = nullptr;
    std::vector<cublasLtMatmulAlgo_t> algorithms;
  };

  absl::Status Prepare(Size size, Shape& shape) {
    const auto [type, row_count, output_count, input_count] = size;
    LOCKSTEP_CUBLAS(cublasLtMatrixLayoutCreate, &shape.weights, type, input_count, output_count,
                    input_count);
    LOCKSTEP_CUBLAS(cublasLtMatrixLayoutCreate, &shape.input, type, input_count, row_count,
                    input_count);
    LOCKSTEP_CUBLAS(cublasLtMatrixLayoutCreate, &shape.sums, CUDA_R_32F, output_count, row_count,
                    output_count);
    std::array<cublasLtMatmulHeuristicResult_t, kMaxAlgorithmCount> best = {};
    int count = 0;
    LOCKSTEP_CUBLAS(cublasLtMatmulAlgoGetHeuristic, handle_, operation_, shape.weights, shape.input,
                    shape.sums, shape.sums, preference_, kMaxAlgorithmCount, best.data(), &count);
    for (int i = 0; i < count; ++i) {
      if (best[i].state == CUBLAS_STATUS_SUCCESS) shape.algorithms.push_back(best[i].algo);
    }
    if (!shape.algorithms.empty()) return absl::OkStatus();
    return Unavailable("cuBLASLt has no algorithm for {} rows and a matrix of {} by {}", row_count,
                       output_count, input_count);
  }

  absl::Status Check(std::string_view call, cublasStatus_t result) const {
    if (result == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
    const auto describe = reinterpret_cast<decltype(&cublasLtGetStatusString)>(
        functions_.at("cublasLtGetStatusString"));
    return Unavailable("{}: {}", call, describe(result));
  }

  absl::Status Close() {
    for (const auto& [key, shape] : shapes_) {
      for (cublasLtMatrixLayout_t layout : {shape.weights, shape.input, shape.sums}) {
        if (layout != nullptr) LOCKSTEP_CUBLAS(cublasLtMatrixLayoutDestroy, layout);
      }
    }
    if (preference_ != nullptr) LOCKSTEP_CUBLAS(cublasLtMatmulPreferenceDestroy, preference_);
    if (operation_ != nullptr) LOCKSTEP_CUBLAS(cublasLtMatmulDescDestroy, operation_);
    if (handle_ != nullptr) LOCKSTEP_CUBLAS(cublasLtDestroy, handle_);
    return absl::OkStatus();
  }

  Gpu& gpu_;
  std::map<std::string_view, void*> functions_;
  void* workspace_ = nullptr;
  cublasLtHandle_t handle_ = nullptr;
  cublasLtMatmulDesc_t operation_ = nullptr;
  cublasLtMatmulPreference_t preference_ = nullptr;
  std::map<Size, Shape> shapes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Blas>> Blas::Load(Gpu& gpu) {
  auto blas = std::make_unique<Cublas>(gpu);
  RETURN_IF_ERROR(blas->Open());
  return blas;
}

}  // namespace lockstep::compute::cuda
