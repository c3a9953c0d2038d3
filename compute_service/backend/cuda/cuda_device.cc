#include "compute_service/backend/cuda/cuda_device.h"

#include "compute_service/backend/cuda/cuda_ops.h"
#include "compute_service/backend/cuda/graphs.h"
#include "compute_service/backend/cuda/products.h"

namespace lockstep::compute {
namespace cuda {
namespace {

constexpr int kLeastMajorVersion = 8;
// Larger passes take so long that the launch overhead does not matter, so they use no CUDA graph.
constexpr int kMaxGraphRowCount = 64;
constexpr size_t kWeightStagingBytes = size_t{1} << 20;

class CudaDevice final : public GpuDevice {
 public:
  CudaDevice(std::unique_ptr<Gpu> gpu, std::unique_ptr<CudaOps> ops, Staging staging,
             Precision precision)
      : gpu_(std::move(gpu)),
        ops_(std::move(ops)),
        staging_(staging),
        precision_(precision),
        graphs_(*gpu_) {}

  Ops& ops() override { return *ops_; }

  absl::StatusOr<void*> AllocateBytes(size_t size_bytes) override {
    return gpu_->Allocate(size_bytes);
  }

  void UploadBytes(std::span<const std::byte> bytes, void* destination) override {
    gpu_->Copy(destination, bytes.data(), bytes.size());
    // The caller may free its values after this. An error is sticky.
    gpu_->Synchronize().IgnoreError();
  }

  absl::Status Download(const float* source, std::span<float> values) override {
    gpu_->Copy(values.data(), source, values.size_bytes());
    return Finish();
  }

  absl::StatusOr<Matrix> AllocateMatrix(Matrix shape) override {
    const PackedMatrix packed(shape, precision_);
    RETURN_IF_ERROR(ops_->Prepare(packed));
    ASSIGN_OR_RETURN(shape.data, gpu_->Allocate(packed.size_bytes()));
    return shape;
  }

  void UploadRows(WeightRows rows, int expert, int first_output, const Matrix& matrix) override {
    if (rows.count == 0) return;
    std::string words;
    if (const WeightFormat format = matrix.format(); format.is_grouped()) {
      words.resize(rows.count * GroupedLayout(format).PanelSizeBytes(matrix.input_count, 1));
      Matrix on_host = matrix;
      on_host.data = words.data();
      WriteToGroupedPanels(rows, 0, on_host, 1);
      rows.values = words;
    }
    const size_t row_bytes = (rows.values.size() + rows.scales.size()) / rows.count;
    const auto step =
        static_cast<int>((staging_.size_bytes() - Staging::kAlignmentBytes) / row_bytes);
    for (int first = 0; first < rows.count; first += step) {
      const WeightRows part = rows.Rows(first, std::min(step, rows.count - first));
      staging_.Clear();
      const StoredRows sent = {
          .count = part.count,
          .values = staging_.Add<char>(part.values),
          .scales = reinterpret_cast<const uint8_t*>(staging_.Add<char>(part.scales))};
      staging_.Send();
      Pack(gpu_->queue(), sent, expert, first_output + first, {matrix, precision_});
    }
  }

  void RunPass(const Batch& batch, GraphCapture capture,
               absl::FunctionRef<void()> operations) override {
    const BatchView& view = ops_->SendBatch(batch);
    if (capture == GraphCapture::kForEqualShapes && ops_->tuning().graphs != 0 &&
        !view.has_whole_runs && view.row_count <= kMaxGraphRowCount) {
      return graphs_.Run(view, operations);
    }
    operations();
  }

  absl::Status Finish() override { return ops_->Finish(); }

  absl::Status Tune(std::string_view settings) override {
    ASSIGN_OR_RETURN(Tuning tuning, Tuning::For(gpu_->name(), settings));
    graphs_.Clear();
    ops_->Tune(std::move(tuning));
    return absl::OkStatus();
  }

  std::string ProductClass(const Matrix& matrix, int row_count) const override {
    return ClassOf({matrix, precision_}, precision_, row_count);
  }

  bool CanRun(const Matrix& matrix, std::string_view kernel) const override {
    return FindKernel(gpu_->queue(), {matrix, precision_}, precision_, kernel) != nullptr;
  }

  absl::StatusOr<double> TimeAsGraph(absl::FunctionRef<void()> operations) override {
    return BestSecondsOf(*gpu_, operations);
  }

  absl::Status MultiplyTiles(std::span<TensorCoreTile> tiles) override {
    ASSIGN_OR_RETURN(auto* on_device, gpu_->AllocateArray<TensorCoreTile>(tiles.size()));
    gpu_->Copy(on_device, tiles.data(), tiles.size_bytes());
    cuda::MultiplyTiles(gpu_->queue(), on_device, static_cast<int>(tiles.size()));
    gpu_->Copy(tiles.data(), on_device, tiles.size_bytes());
    gpu_->Free(on_device);
    return gpu_->status();
  }

 private:
  const std::unique_ptr<Gpu> gpu_;
  const std::unique_ptr<CudaOps> ops_;
  Staging staging_;  // Holds at least one row of any matrix.
  const Precision precision_;
  Graphs graphs_;
};

}  // namespace
}  // namespace cuda

absl::StatusOr<GpuFacts> FindGpu() {
  constexpr absl::StatusCode kUnusable = absl::StatusCode::kFailedPrecondition;
  int version = 0;
  if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0) {
    return NotFound("no NVIDIA driver is installed");
  }
  int count = 0;
  cuda::Queue calls;
  calls.Check("cudaGetDeviceCount", cudaGetDeviceCount(&count));
  if (calls.error == cudaErrorNoDevice) return NotFound("the NVIDIA driver shows no GPU");
  if (calls.error == cudaErrorInsufficientDriver) {
    return Error(kUnusable, "the NVIDIA driver is for CUDA {}, but {} is needed", version / 1000,
                 CUDART_VERSION / 1000);
  }
  cudaDeviceProp properties = {};
  calls.Check("cudaGetDeviceProperties", cudaGetDeviceProperties(&properties, 0));
  if (calls.ok() && properties.major < cuda::kLeastMajorVersion) {
    return Error(kUnusable, "the {} has compute capability {}.{}, but {}.0 is needed",
                 properties.name, properties.major, properties.minor, cuda::kLeastMajorVersion);
  }
  // A driver that is older than the toolkit cannot compile the kernels for a GPU that is newer.
  const int kernel_architecture = cuda::CompiledArchitecture(calls);
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  if (!calls.Check("cudaMemGetInfo", cudaMemGetInfo(&free_bytes, &total_bytes))) {
    return Error(kUnusable, "{}", cuda::Describe(calls.failed_call, calls.error));
  }
  return GpuFacts{.name = properties.name,
                  .compute_capability = 10 * properties.major + properties.minor,
                  .multiprocessor_count = properties.multiProcessorCount,
                  .free_bytes = static_cast<int64_t>(free_bytes),
                  .total_bytes = static_cast<int64_t>(total_bytes),
                  .driver_version = version,
                  .toolkit_version = CUDART_VERSION,
                  .kernel_architecture = kernel_architecture};
}

absl::Status CheckGpuTuning(std::string_view settings) {
  return cuda::Tuning::For("", settings).status();
}

std::vector<std::string> GpuKernelNames(Precision precision, NumberType type) {
  // Experts never go to cuBLASLt.
  return cuda::KernelNames({{.type = type, .expert_count = 2}, precision}, precision);
}

absl::StatusOr<int64_t> GpuUsedBytes() {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  const cudaError_t error = cudaMemGetInfo(&free_bytes, &total_bytes);
  if (error != cudaSuccess) return Unavailable("{}", cuda::Describe("cudaMemGetInfo", error));
  return static_cast<int64_t>(total_bytes - free_bytes);
}

absl::StatusOr<std::unique_ptr<GpuDevice>> CreateCudaDevice(const DeviceSpec& spec) {
  ASSIGN_OR_RETURN(std::unique_ptr<cuda::Gpu> gpu, cuda::Gpu::Open());
  ASSIGN_OR_RETURN(std::unique_ptr<cuda::CudaOps> ops, cuda::CudaOps::Create(*gpu, spec));
  ASSIGN_OR_RETURN(const cuda::Staging staging,
                   cuda::Staging::Create(
                       *gpu, cuda::kWeightStagingBytes + sizeof(float) * spec.max_input_count));
  auto device =
      std::make_unique<cuda::CudaDevice>(std::move(gpu), std::move(ops), staging, spec.precision);
  RETURN_IF_ERROR(device->Tune(spec.tuning));
  return device;
}

}  // namespace lockstep::compute
