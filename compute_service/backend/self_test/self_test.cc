#include "compute_service/backend/self_test/self_test.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "common/base/machine.h"
#include "compute_service/backend/cpu/cpu_device.h"
#include "compute_service/backend/cuda/cuda_device.h"
#include "compute_service/backend/self_test/cases.h"
#include "compute_service/backend/self_test/tensor_core_probe.h"

namespace lockstep::compute {
namespace {

// The bits of a NaN differ between processors.
bool Agree(float tested, float expected, bool is_exact) {
  if (std::isnan(tested) || std::isnan(expected)) return std::isnan(tested) == std::isnan(expected);
  if (std::bit_cast<uint32_t>(tested) == std::bit_cast<uint32_t>(expected)) return true;
  return !is_exact && std::abs(tested - expected) <= 0x1p-7f * std::abs(expected) + 0x1p-7f;
}

absl::StatusOr<int64_t> Compare(const TestCase& each, uint64_t seed, Trial& gpu, Trial& cpu) {
  ASSIGN_OR_RETURN(const std::vector<float> expected, cpu.Run(each.run, seed));
  ASSIGN_OR_RETURN(const std::vector<float> tested, gpu.Run(each.run, seed));
  for (size_t i = 0; i < expected.size(); ++i) {
    if (Agree(tested[i], expected[i], each.is_exact)) continue;
    return Error(absl::StatusCode::kInternal, "value {} of {} is {} on the GPU, but {} on the CPU",
                 i, expected.size(), tested[i], expected[i]);
  }
  return std::ssize(expected);
}

}  // namespace

std::vector<std::string> SelfTestCaseNames(const SelfTestSpec& spec) {
  std::vector<std::string> names;
  for (const TestCase& each : TestCasesFor(spec)) names.push_back(each.name);
  return names;
}

absl::StatusOr<int64_t> RunSelfTest(const SelfTestSpec& spec) {
  constexpr int kProbedTileCount = 60;
  const DeviceSpec limits = LimitsOfTestCases(spec);
  const CpuSpec cpu_spec = {SupportedIsas().front(), std::min(4, UsableCpuCount())};
  ASSIGN_OR_RETURN(const std::unique_ptr<GpuDevice> gpu, CreateCudaDevice(limits));
  ASSIGN_OR_RETURN(const std::unique_ptr<Device> cpu, CreateCpuDevice(cpu_spec, limits));
  if (SumsAsTensorCores(spec.precision)) {
    RETURN_IF_ERROR(ProbeTensorCores(*gpu, spec.precision, kProbedTileCount, spec.seed).status());
  }
  ASSIGN_OR_RETURN(Trial on_gpu, Trial::Create(*gpu, spec.precision, kTestCaseFloatCount));
  ASSIGN_OR_RETURN(Trial on_cpu, Trial::Create(*cpu, spec.precision, kTestCaseFloatCount));
  int64_t total = 0;
  std::vector<std::string> faults;
  for (const TestCase& each : TestCasesFor(spec)) {
    if (!spec.only_case.empty() && each.name != spec.only_case) continue;
    RETURN_IF_ERROR(gpu->Tune(spec.tuning + " " + each.tuning));
    const absl::StatusOr<int64_t> count = At(each.name, Compare(each, spec.seed, on_gpu, on_cpu));
    total += count.value_or(0);
    if (!count.ok()) faults.emplace_back(Message(count.status()));
    if (!gpu->Finish().ok()) break;
  }
  if (faults.empty()) return total;
  return Error(absl::StatusCode::kInternal, "{}", fmt::join(faults, "; "));
}

}  // namespace lockstep::compute
