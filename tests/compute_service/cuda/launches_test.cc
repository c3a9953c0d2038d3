// What a pass asks of the GPU, counted under the emulator.

#include <gmock/gmock.h>

#include <numeric>

#include "benchmarks/gpu_check/synthetic_model.h"
#include "compute_service/backend/cuda/tuning.h"
#include "compute_service/backend/cuda/tuning_tables.h"
#include "compute_service/engine/devices.h"
#include "compute_service/model/forward.h"
#include "tests/compute_service/cuda/hardware.h"
#include "tests/support/status_matchers.h"

namespace lockstep::compute {
namespace {

constexpr int kPositionCount = 8192;
constexpr int kLayerCount = 2;

// gpt-oss's structure, with a cache of zeros.
class Passes {
 public:
  explicit Passes(const char* precision)
      : model_(SyntheticModel::Create(Family::kGptOss, Scale::kSmall).value()),
        plan_(PlanForThisMachine({.precision = precision,
                                  .max_batch_count = 2,
                                  .context_token_count = kPositionCount},
                                 model_.checkpoint())
                  .value()),
        device_(CreateCudaDevice(DeviceSpecFor(plan_, spec())).value()),
        weights_(LoadWeights(model_.checkpoint(), plan_.precision, *device_).value()),
        cache_(KvCache::Create(*device_, spec().Attentions(), plan_.kv).value()),
        activations_(Activations::Create(*device_, spec(), 100, 1).value()) {}

  // The first run ends at kPositionCount, and a prompt may follow it.
  emulator::Counts Run(int row_count, int prompt_token_count = 0) {
    std::vector<int> pages(kPositionCount / kPageTokenCount);
    std::iota(pages.begin(), pages.end(), 0);
    const std::vector<int> window_pages(plan_.kv.groups.size() > 1 ? pages.size() : 0);
    std::vector<compute::Run> runs = {
        {0, row_count, kPositionCount - row_count, {pages, window_pages}}};
    if (prompt_token_count > 0)
      runs.push_back({row_count, prompt_token_count, 0, {pages, window_pages}});
    const std::vector<TokenId> tokens(row_count + prompt_token_count);
    const std::vector<float> rope(tokens.size() * spec().layers[0].head_size);
    const Batch batch = {runs, tokens, rope};
    EXPECT_OK(device_->Finish());
    emulator::TakeCounts();
    device_->RunPass(batch, GraphCapture::kForEqualShapes,
                     [&] { Forward(device_->ops(), weights_, batch, cache_, activations_); });
    EXPECT_OK(device_->Finish());
    return emulator::TakeCounts();
  }

  GpuDevice& device() { return *device_; }

 private:
  const ModelSpec& spec() const { return model_.checkpoint().spec; }

  SyntheticModel model_;
  Plan plan_;
  std::unique_ptr<GpuDevice> device_;
  Weights weights_;
  KvCache cache_;
  Activations activations_;
};

TEST(Launches, ADecodingStepOfGptOssTakesAtMostTenALayer) {
  for (const char* precision : {"fp32", "int8", "bf16-hopper"}) {
    const emulator::Counts counts = Passes(precision).Run(1);
    EXPECT_EQ(counts.graph_count, 1);
    EXPECT_LE(counts.kernel_count, 1 + 10 * kLayerCount) << precision;  // The embedding takes one.
  }
}

TEST(Launches, DraftsAtALongContextAreSplitAndGraphedAndStaySplitBesideAPrompt) {
  for (const char* precision : {"fp32", "bf16-hopper"}) {
    SCOPED_TRACE(precision);
    Passes passes(precision);
    const emulator::Counts split = passes.Run(4);
    const emulator::Counts mixed = passes.Run(4, 40);
    EXPECT_EQ(split.graph_count, 1);
    // A thread block takes one block of positions, or four on the tensor cores.
    const int least_count = kPositionCount / kAttentionBlockSize / 4;
    ASSERT_OK(passes.device().Tune("split_rows=0"));
    EXPECT_GT(split.block_count, passes.Run(4).block_count + least_count);
    EXPECT_GT(mixed.block_count, passes.Run(4, 40).block_count + least_count);
  }
}

TEST(Launches, ATuningTableNamesRealKernelsAndIsOnlyForItsGpu) {
  for (const cuda::TuningTable& table : cuda::kTuningTables) {
    ASSERT_OK_AND_ASSIGN(const cuda::Tuning own, cuda::Tuning::For(table.gpu, ""));
    EXPECT_FALSE(own.kernels.empty());
  }
  ASSERT_OK_AND_ASSIGN(const cuda::Tuning other, cuda::Tuning::For("NVIDIA H100 PCIe", ""));
  EXPECT_TRUE(other.kernels.empty());
}

TEST(Launches, KernelsOverlapOnlyIfTheyWereCompiledToWaitForEachOther) {
  EXPECT_GT(Passes("fp32").Run(1).overlapped_kernel_count, 0);
  const ScopedHardware hardware({.architecture = 90, .kernel_architecture = 80});
  EXPECT_EQ(Passes("fp32").Run(1).overlapped_kernel_count, 0);
}

}  // namespace
}  // namespace lockstep::compute
