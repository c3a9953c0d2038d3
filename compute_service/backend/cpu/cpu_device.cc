#include "compute_service/backend/cpu/cpu_device.h"

#include <algorithm>

#include "common/base/rounding.h"
#include "compute_service/backend/cpu/arena.h"
#include "compute_service/backend/cpu/cpu_ops.h"
#include "compute_service/backend/cpu/mxfp4_panels.h"
#include "compute_service/backend/cpu/panels.h"

namespace lockstep::compute {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(const Kernels& kernels, const CpuSpec& cpu, const DeviceSpec& spec)
      : panel_width_(kernels.panel_width),
        precision_(spec.precision),
        packs_weights_(cpu.packs_weights && !SumsAsTensorCores(spec.precision)),
        pool_(cpu.threads ? cpu.threads : std::make_shared<ThreadPool>(cpu.thread_count)),
        ops_(kernels, *pool_, spec) {}

  Ops& ops() override { return ops_; }

  absl::StatusOr<void*> AllocateBytes(size_t size_bytes) override {
    return arena_.Allocate(size_bytes);
  }

  void UploadBytes(std::span<const std::byte> bytes, void* destination) override {
    std::ranges::copy(bytes, static_cast<std::byte*>(destination));
  }

  absl::Status Download(const float* source, std::span<float> values) override {
    std::copy_n(source, values.size(), values.begin());
    return absl::OkStatus();
  }

  absl::StatusOr<Matrix> AllocateMatrix(Matrix shape) override {
    ASSIGN_OR_RETURN(shape.data,
                     arena_.Allocate(shape.expert_count * ExpertSizeBytes(shape, panel_width_)));
    return shape;
  }

  void UploadRows(WeightRows rows, int expert, int first_output, const Matrix& all) override {
    constexpr int kTaskRowCount = 32;
    const Matrix matrix = ExpertOf(all, panel_width_, expert);
    pool_->Run(CeilDivide(rows.count, kTaskRowCount), [&](int task, int) {
      const int first = task * kTaskRowCount;
      const WeightRows part = rows.Rows(first, std::min(kTaskRowCount, rows.count - first));
      switch (matrix.type) {
        case NumberType::kBf16:
        case NumberType::kFp16:
        case NumberType::kFp32:
        case NumberType::kInt8:
          return WriteToPanels(part.values, first_output + first, matrix, panel_width_);
        case NumberType::kMxfp4:
          return WriteToMxfp4Panels(part, first_output + first, matrix, panel_width_, precision_);
        case LOCKSTEP_GROUPED_TYPES:
          return WriteToGroupedPanels(part, first_output + first, matrix, panel_width_);
      }
    });
  }

  absl::StatusOr<Matrix> Compress(const Matrix& matrix) override {
    if (!packs_weights_) return matrix;
    const PackedPanels panels = PackPanels(matrix, panel_width_, *pool_);
    if (panels.segments.empty()) return matrix;
    arena_.ShrinkLast(matrix.data, panels.size_bytes);
    Matrix packed = matrix;
    packed.is_packed = true;
    ASSIGN_OR_RETURN(packed, AllocateMatrix(packed));
    UploadBytes(std::as_bytes(std::span(panels.segments)), packed.data);
    return packed;
  }

  void RunPass(const Batch& /*batch*/, GraphCapture /*capture*/,
               absl::FunctionRef<void()> operations) override {
    operations();
  }

  absl::Status Finish() override { return absl::OkStatus(); }

 private:
  const int panel_width_;
  const Precision precision_;
  const bool packs_weights_;
  Arena arena_;
  const std::shared_ptr<ThreadPool> pool_;
  CpuOps ops_;
};

}  // namespace

std::vector<std::string> SupportedIsas() {
  std::vector<std::string> names;
  for (const Kernels& kernels : SupportedKernels()) names.emplace_back(kernels.isa);
  return names;
}

absl::StatusOr<std::unique_ptr<Device>> CreateCpuDevice(const CpuSpec& cpu,
                                                        const DeviceSpec& spec) {
  for (Kernels kernels : SupportedKernels()) {
    kernels.has_dot_products &= cpu.allows_dot_products;
    if (kernels.isa == cpu.isa) return std::make_unique<CpuDevice>(kernels, cpu, spec);
  }
  return InvalidArgument("this processor cannot run the instruction set \"{}\"", cpu.isa);
}

}  // namespace lockstep::compute
