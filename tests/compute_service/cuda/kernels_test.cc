// The CUDA kernels under the emulator, against the CPU's.

#include <fstream>

#include "compute_service/backend/self_test/self_test.h"
#include "compute_service/engine/plan.h"
#include "tests/compute_service/cuda/hardware.h"
#include "tests/support/status_matchers.h"

namespace lockstep::compute {

void PrintTo(const SelfTestSpec& spec, std::ostream* out) {
  std::string name(NameOf(spec.precision));
  std::ranges::replace(name, '-', '_');
  *out << name << '_' << NameOf(spec.attention);
}

namespace {

class KernelsTest : public testing::TestWithParam<SelfTestSpec> {};

TEST_P(KernelsTest, EachEqualsTheCpus) {
  SelfTestSpec spec = GetParam();
  const ScopedHardware hardware(NameOf(spec.precision));
  emulator::TakeCounts();
  for (spec.seed = 0; spec.seed < 2; ++spec.seed) {
    emulator::SeedOrders(spec.seed);
    ASSERT_OK_AND_ASSIGN(const int64_t value_count, RunSelfTest(spec));
    EXPECT_GT(value_count, 400'000);
  }
  // The tensor cores' kernels mark their loads from shared memory.
  const emulator::Counts counts = emulator::TakeCounts();
  EXPECT_EQ(counts.shared_load_count > 0,
            SumsAsTensorCores(spec.precision) || spec.precision == Precision::kInt8);
  EXPECT_EQ(counts.bank_conflict_count, 0);
}

INSTANTIATE_TEST_SUITE_P(Emulated, KernelsTest,
                         testing::Values(SelfTestSpec{Precision::kFp32},
                                         SelfTestSpec{Precision::kInt8, AttentionKernel::kPlain},
                                         SelfTestSpec{Precision::kBf16},
                                         SelfTestSpec{Precision::kBf16Hopper},
                                         SelfTestSpec{Precision::kBf16Ampere},
                                         SelfTestSpec{Precision::kFp16, AttentionKernel::kPlain}),
                         testing::PrintToStringParamName());

class GroupedKernelsTest : public testing::TestWithParam<Precision> {};

TEST_P(GroupedKernelsTest, EachEqualsTheCpusInEveryFormat) {
  emulator::TakeCounts();
  ASSERT_OK_AND_ASSIGN(const int64_t value_count,
                       RunSelfTest({.precision = GetParam(), .grouped_types = AllGroupedTypes()}));
  EXPECT_GT(value_count, 3'000'000);
  EXPECT_EQ(emulator::TakeCounts().bank_conflict_count, 0);
}

INSTANTIATE_TEST_SUITE_P(Emulated, GroupedKernelsTest,
                         testing::Values(Precision::kFp32, Precision::kInt8),
                         [](const auto& each) { return std::string(NameOf(each.param)); });

std::set<std::string> BarriersInTheSource() {
  std::set<std::string> places;
  for (const auto& entry : std::filesystem::directory_iterator(KERNEL_FOLDER)) {
    std::ifstream file(entry.path());
    std::string line;
    for (int number = 1; std::getline(file, line); ++number) {
      if (line.find("__sync") == std::string::npos) continue;
      places.insert(fmt::format("{}:{}", entry.path().filename().string(), number));
    }
  }
  return places;
}

// In a process of its own, since a race may end in a crash.
void ExitWithoutBarrier(const std::string& place, const std::vector<SelfTestSpec>& cases) {
  emulator::RemoveBarrier(place);
  for (const SelfTestSpec& spec : cases) {
    if (!RunSelfTest(spec).ok()) std::_Exit(1);
  }
  std::_Exit(0);
}

TEST(EmulatedBarriers, TakingOutAnyOneFailsTheSelfTest) {
  std::map<std::string, std::vector<SelfTestSpec>> cases;
  emulator::TakeReachedBarriers();
  for (SelfTestSpec spec :
       {SelfTestSpec{Precision::kFp32},
        {Precision::kBf16Hopper},
        {.precision = Precision::kInt8, .grouped_types = {NumberType::kQ40, NumberType::kFp8}}}) {
    for (const std::string& name : SelfTestCaseNames(spec)) {
      spec.only_case = name;
      ASSERT_OK(RunSelfTest(spec));
      for (const std::string& place : emulator::TakeReachedBarriers()) cases[place].push_back(spec);
    }
  }
  const std::set<std::string> places = BarriersInTheSource();
  ASSERT_GT(places.size(), 10);
  for (const std::string& place : places) {
    EXPECT_DEATH(ExitWithoutBarrier(place, cases[place]), "") << place;
  }
  EXPECT_EXIT(ExitWithoutBarrier("", {{.only_case = "RmsNorm"}}), testing::ExitedWithCode(0), "");
}

}  // namespace

}  // namespace lockstep::compute
