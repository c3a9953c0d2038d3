// The cases of the self-test. Together they reach every kernel and each of its code paths.

#pragma once

#include "compute_service/backend/self_test/self_test.h"
#include "compute_service/backend/self_test/trial.h"

namespace lockstep::compute {

struct TestCase {
  TestCase(std::string name, Trial::Case run, bool is_exact = true, std::string tuning = "")
      : name(std::move(name)), run(std::move(run)), is_exact(is_exact), tuning(std::move(tuning)) {}

  std::string name;
  Trial::Case run;
  bool is_exact;
  std::string tuning;  // Tuning settings that select the kernels that the case tests.
};

std::vector<TestCase> TestCasesFor(const SelfTestSpec& spec);

// The cases for the sampler and for Ops::Refine.
absl::Status TrySampling(Trial& trial);
absl::Status TryRefining(Trial& trial, NumberType type);
inline constexpr int kTestedLogitCount = 1003;
inline constexpr int kSampledRowCount = 48;

// The cases for Ops::Apply and Ops::Recur.
absl::Status TryElementwise(Trial& trial);
absl::Status TryRecurrence(Trial& trial, RecurrentSpec spec);

// What a device, and a Trial, must have room for.
DeviceSpec LimitsOfTestCases(const SelfTestSpec& spec);
inline constexpr size_t kTestCaseFloatCount = 1 << 20;

}  // namespace lockstep::compute
