// The queue of gpu-check, with its real jobs at their small sizes under the emulator.

#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "benchmarks/gpu_check/jobs.h"
#include "tests/emulator/emulator.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temporary_folder.h"

namespace lockstep::compute {
namespace {

using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;

class GpuCheck : public testing::Test {
 protected:
  std::vector<CheckJob> Jobs(CheckOptions options) const {
    options.folder = folder_.path();
    options.scale = Scale::kSmall;
    std::vector<CheckJob> jobs = ListJobs(options).value();
    for (CheckJob& job : jobs) job.limit_seconds = 3600;  // A sanitizer takes its time.
    return jobs;
  }

  absl::Status Run(std::span<const CheckJob> jobs, double deadline_seconds = 3600) const {
    return RunQueue(jobs, folder_.path() / "results.jsonl", deadline_seconds);
  }

  // Each line's job, its settings if it is a further try, and its status.
  std::vector<std::string> Results() const {
    std::vector<std::string> results;
    std::ifstream file(folder_.path() / "results.jsonl");
    for (std::string line; std::getline(file, line);) {
      const json::object fields = ParseJson(line).value().as_object();
      std::string& result = results.emplace_back(fields.at("job").as_string());
      for (const char* key : {"retried_with", "status"}) {
        if (fields.contains(key)) result += fmt::format(" {}", fields.at(key).as_string().c_str());
      }
    }
    return results;
  }

  const TemporaryFolder folder_;
};

TEST_F(GpuCheck, TheCpuGivesTheExpectedDigests) { EXPECT_OK(Run(Jobs({.is_on_cpu = true}))); }

TEST_F(GpuCheck, AWrongKernelACrashAndAHangEachFailOnlyTheirOwnJob) {
  std::vector<CheckJob> jobs = Jobs({{"gpu", "probe", "long"}});
  ASSERT_EQ(jobs.size(), 4);
  jobs[0].run = [](const std::string&) -> absl::StatusOr<json::object> {
    std::raise(SIGKILL);
    return json::object();
  };
  jobs[1].limit_seconds = 0.2;
  jobs[1].run = [](const std::string&) -> absl::StatusOr<json::object> {
    while (true) pause();
  };
  // The tensor cores of this one sum as another family's do.
  jobs[3].run = [run = jobs[3].run](const std::string& tuning) {
    emulator::SetHardware({.summing_architecture = 80});
    return run(tuning);
  };
  EXPECT_THAT(ErrorOf(Run(jobs)),
              HasSubstr("3 of 4 jobs have not passed: gpu, probe/tensor-cores, long/tensor-cores"));
  EXPECT_THAT(
      Results(),
      ElementsAre("gpu crashed", "gpu overlap=0 crashed", "gpu overlap=0 graphs=0 crashed",
                  "probe/tensor-cores timed out", EndsWith("overlap=0 timed out"),
                  EndsWith("graphs=0 timed out"), "long/fp32 passed", "long/tensor-cores failed",
                  EndsWith("overlap=0 failed"), EndsWith("graphs=0 failed")));
}

TEST_F(GpuCheck, AJobThatPassesOnlyWithoutOverlapStaysFailed) {
  const std::vector<CheckJob> jobs = {
      {"racy", 3600, [](const std::string& tuning) -> absl::StatusOr<json::object> {
         if (tuning.empty()) return absl::InternalError("a race");
         return json::object();
       }}};
  EXPECT_FALSE(Run(jobs).ok());
  EXPECT_FALSE(Run(jobs).ok());
  EXPECT_THAT(Results(), ElementsAre("racy failed", "racy overlap=0 passed", "racy failed",
                                     "racy overlap=0 passed"));
}

TEST_F(GpuCheck, WhatTheDeadlineCutsOffIsNoPassAndIsResumed) {
  EXPECT_OK(Run(Jobs({{"gpu"}})));
  EXPECT_FALSE(Run(Jobs({{"gpu", "probe"}}), 0).ok());
  EXPECT_OK(Run(Jobs({{"gpu", "probe"}})));
  EXPECT_THAT(Results(),
              ElementsAre("gpu passed", "probe/tensor-cores not run", "probe/tensor-cores passed"));
}

TEST_F(GpuCheck, APassOnTheCpuOrUnderOtherSettingsIsNotResumed) {
  EXPECT_OK(Run(Jobs({.words = {"long", "fp32"}, .is_on_cpu = true})));
  EXPECT_OK(Run(Jobs({.words = {"long", "fp32"}})));
  EXPECT_OK(Run(Jobs({.words = {"long", "fp32"}, .tuning = "graphs=0"})));
  EXPECT_OK(Run(Jobs({.words = {"long", "fp32"}})));
  EXPECT_THAT(Results(), ElementsAre("long/fp32 passed", "long/fp32 passed", "long/fp32 passed"));
}

TEST_F(GpuCheck, AMissingServiceFailsItsJobByName) {
  const Findings found = CheckServices({.scale = Scale::kSmall,
                                        .folder = folder_.path(),
                                        .programs = {.grammar = "no/such/program"}});
  EXPECT_THAT(ErrorOf(found), HasSubstr("no/such/program: it is missing"));
}

TEST(SyntheticModel, EveryFamilyHasOneAtBothScalesAndTogetherTheyHaveEveryKindOfLayer) {
  for (const Scale scale : {Scale::kReal, Scale::kSmall}) {
    std::set<std::string> kinds;
    for (const ModelFamily& family : AllFamilies()) {
      SCOPED_TRACE(family.model_type);
      ASSERT_OK_AND_ASSIGN(const SyntheticModel model,
                           SyntheticModel::OfModelType(std::string(family.model_type), scale));
      EXPECT_EQ(model.checkpoint().prediction_head.ok(), family.take_prediction_layer != nullptr);
      for (const LayerSpec& layer : model.checkpoint().spec.layers) {
        if (layer.recurrence)
          kinds.insert(layer.recurrence->key_size > 0 ? "delta" : "convolution");
        if (layer.window_token_count > 0) kinds.insert("window");
        if (layer.kv_source_layer >= 0) kinds.insert("shared keys");
        if (layer.values_are_keys) kinds.insert("keys as values");
        if (layer.shared_mlp == SharedMlp::kGated) kinds.insert("gated shared MLP");
        if (layer.shared_mlp == SharedMlp::kNormed) kinds.insert("normed shared MLP");
      }
    }
    EXPECT_THAT(kinds, ElementsAre("convolution", "delta", "gated shared MLP", "keys as values",
                                   "normed shared MLP", "shared keys", "window"));
  }
}

TEST_F(GpuCheck, AWordThatNamesNoJobIsRefused) {
  EXPECT_THAT(ErrorOf(ListJobs({{"sped"}})), HasSubstr("no job has \"sped\""));
  EXPECT_THAT(ErrorOf(ListJobs({{"bf16-hopper"}})), HasSubstr("tensor-cores"));
  EXPECT_THAT(ErrorOf(ListJobs({{"families", "long", "gpt-oss"}})),
              HasSubstr("no job with \"families\""));
  EXPECT_THAT(ErrorOf(ListJobs({.tuning = "speed=1"})), HasSubstr("there is no such setting"));
}

TEST_F(GpuCheck, TheTunedJobsFailIfNothingWasTuned) {
  EXPECT_FALSE(Run(Jobs({{"tuned", "int8"}})).ok());
}

TEST_F(GpuCheck, APassWithAnotherServerProgramIsNotResumed) {
  for (const char* program : {"one", "one", "another"}) {
    folder_.Write("server", program);
    EXPECT_OK(Run(Jobs({.words = {"gpu"}, .programs = {.compute = folder_.path() / "server"}})));
  }
  EXPECT_THAT(Results(), ElementsAre("gpu passed", "gpu passed"));
}

TEST_F(GpuCheck, AJobThatTheDeadlineEndsIsNotCalledAHang) {
  const std::vector<CheckJob> jobs = {{"slow", 3600, [](const std::string&) -> Findings {
                                         while (true) pause();
                                       }}};
  EXPECT_FALSE(Run(jobs, 0.2).ok());
  EXPECT_THAT(Results(), ElementsAre(testing::AnyOf("slow cut off", "slow not run")));
}

}  // namespace
}  // namespace lockstep::compute
