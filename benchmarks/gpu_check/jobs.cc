#include "benchmarks/gpu_check/jobs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <fstream>

#include "benchmarks/gpu_check/expected.h"
#include "common/base/file.h"
#include "common/base/hash.h"

namespace lockstep::compute {
namespace {

using Words = std::vector<std::string>;

constexpr std::string_view kTensorCores = "tensor-cores";
constexpr const char* kQuantized = "q4-k-m";

// A job for each model and precision. An empty word stands for none.
struct Part {
  std::string name;
  Findings (*run)(const Subject&);
  double limit_seconds;
  Words models = {""};
  Words precisions = {""};
  bool uses_winners = false;
};

// The order is that of importance, in case the deadline cuts the queue short. gpt-oss is tuned
// last, so that it wins the classes that several models have.
std::vector<Part> AllParts() {
  const std::string tensor(kTensorCores);
  const Words all = {"fp32", "int8", tensor, "bf16", "fp16"};
  const Words exact = {"fp32", "int8", tensor};
  const Words both = {"llama", "gpt-oss"};
  const Words timed = {"llama", kQuantized, "gpt-oss"};
  Words model_types;
  for (const ModelFamily& family : AllFamilies()) model_types.emplace_back(family.model_type);
  return {{"gpu", DescribeGpu, 60},
          {"kernels", CheckKernels, 150, {""}, all},
          {"probe", CheckTensorCores, 60, {""}, {tensor}},
          {"models", CheckModel, 120, {"gpt-oss", "qwen", kQuantized}, all},
          {"services", CheckServices, 90, {""}, {"fp32", tensor}},
          {"long", CheckLongAttention, 60, {""}, {"fp32", tensor}},
          {"cublas", TimeCublas, 60, both, {"bf16"}},
          {"tune", TuneProducts, 180, timed, exact},
          {"tune-settings", TuneSettings, 120, {"gpt-oss"}, {"fp32"}},
          {"tuned", CheckModel, 120, {"gpt-oss"}, exact, true},
          {"drafts", MeasureDrafts, 240, {"gpt-oss"}, {"fp32", tensor}, true},
          {"speed",
           MeasureSpeed,
           240,
           {"gpt-oss", "llama", kQuantized},
           {"fp32", "int8", tensor, "bf16"},
           true},
          {"draft-model", CheckModelWithDraftModel, 120, {"qwen"}, {"fp32", tensor}},
          {"families", CheckFamily, 60, model_types, {"fp32", tensor}},
          {"profile", ProfileOperations, 120, timed, exact, true}};
}

// A job's part, model and precision.
using Name = std::array<std::string, 3>;

std::string Joined(const Name& name) {
  Words words(name.begin(), name.end());
  std::erase(words, "");
  return fmt::format("{}", fmt::join(words, "/"));
}

absl::StatusOr<Subject> SubjectOf(const Name& name, const CheckOptions& options) {
  Subject subject = {.device = options.is_on_cpu ? "cpu" : "cuda",
                     .model_type = name[1],
                     .scale = options.scale,
                     .folder = options.folder,
                     .programs = options.programs};
  if (name[1] == "llama") subject.family = Family::kLlama;
  if (name[1] == "qwen") subject.family = Family::kQwen;
  if (name[1] == kQuantized) subject.family = Family::kQuantizedLlama;
  using enum Precision;
  for (const Precision precision : {kInt8, kBf16, kFp16, kBf16Hopper, kBf16Ampere}) {
    if (name[2] == NameOf(precision)) subject.precision = precision;
  }
  if (name[2] == kTensorCores) {
    ASSIGN_OR_RETURN(const GpuFacts gpu, FindGpu());
    subject.precision = gpu.tensor_core_mode();
  }
  return subject;
}

absl::Status CheckDigest(Name name, const Subject& subject, std::string_view digest) {
  if (name[0] == "tuned" || name[0] == "draft-model") name[0] = "models";
  name[2] = NameOf(subject.precision);
  const auto* const found =
      std::ranges::find(kExpectedDigests, Joined(name), &ExpectedDigests::job);
  std::string_view expected = "none";
  if (found != kExpectedDigests.end())
    expected = subject.scale == Scale::kReal ? found->real : found->small;
  return CompareDigests(digest, expected);
}

std::filesystem::path WinnersFile(const CheckOptions& options) {
  return options.folder / "tuning.txt";
}

std::string TuningOf(const Part& part, const CheckOptions& options) {
  if (!part.uses_winners) return options.tuning;
  return ReadTextFile(WinnersFile(options), 1 << 20).value_or("") + " " + options.tuning;
}

// The queue's own process must not touch the GPU, so the machine stands for it.
absl::StatusOr<std::string> HashOfProgramsAndMachine(const ServicePrograms& servers) {
  ASSIGN_OR_RETURN(const MappedFile program, MappedFile::Open("/proc/self/exe"));
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  const char* gpus = std::getenv("CUDA_VISIBLE_DEVICES");
  FastHasher hasher;
  hasher.Add(program.bytes());
  // A missing server fails only the jobs that start it.
  for (const std::filesystem::path& path : {servers.grammar, servers.compute}) {
    if (const absl::StatusOr<MappedFile> server = MappedFile::Open(path); server.ok())
      hasher.Add(server->bytes());
  }
  hasher.Add(fmt::format("{} {}", host.data(), gpus == nullptr ? "" : gpus));
  return hasher.Hex();
}

std::string SetupOf(const Part& part, const CheckOptions& options,
                    const std::string& program_hash) {
  return fmt::format("{} {} {}", options.is_on_cpu ? "cpu" : "cuda",
                     options.scale == Scale::kReal ? "real" : "small",
                     Sha256Hex(program_hash + TuningOf(part, options)).substr(0, 12));
}

Findings RunJob(const Part& part, const Name& name, const CheckOptions& options,
                const std::string& added_tuning) {
  ASSIGN_OR_RETURN(Subject subject, SubjectOf(name, options));
  subject.tuning = TuningOf(part, options) + " " + added_tuning;
  const bool has_winners = std::filesystem::exists(WinnersFile(options));
  if (part.name == "tuned" && !has_winners)
    return absl::FailedPreconditionError("no job of the part \"tune\" has passed in this folder");
  ASSIGN_OR_RETURN(json::object found, part.run(subject));
  if (part.uses_winners) found["is_tuned"] = has_winners;
  if (const json::value* digest = Find(found, "digest")) {
    RETURN_IF_ERROR(CheckDigest(name, subject, digest->as_string()));
  }
  if (const json::value* settings = Find(found, "settings");
      settings != nullptr && added_tuning.empty()) {
    std::ofstream(WinnersFile(options), std::ios::app) << settings->as_string().c_str();
    found.erase("settings");
  }
  return found;
}

// Only quantized weights have an int8 mode. Group-quantized weights have fp32 beside it, which is
// checked but not timed.
bool IsWorthRunning(const Part& part, std::string_view model, std::string_view precision) {
  if (model == kQuantized)
    return precision == "int8" || (precision == "fp32" && part.name == "models");
  return precision != "int8" || model.empty() || model == "gpt-oss";
}

std::vector<std::pair<Part, Name>> AllJobs(bool is_on_cpu) {
  std::vector<std::pair<Part, Name>> jobs;
  for (Part& part : AllParts()) {
    if (is_on_cpu && part.name != "models" && part.name != "long") continue;
    if (is_on_cpu) {
      std::erase_if(part.precisions, [](auto& name) { return name != "fp32" && name != "int8"; });
      part.precisions.insert(part.precisions.end(), {"bf16-hopper", "bf16-ampere"});
    }
    for (const std::string& model : part.models) {
      for (const std::string& precision : part.precisions) {
        if (!IsWorthRunning(part, model, precision)) continue;
        jobs.emplace_back(part, Name{part.name, model, precision});
      }
    }
  }
  return jobs;
}

}  // namespace

absl::StatusOr<std::vector<CheckJob>> ListJobs(const CheckOptions& options) {
  RETURN_IF_ERROR(CheckGpuTuning(options.tuning));
  const auto all = AllJobs(options.is_on_cpu);
  std::array<bool, 3> is_named = {};  // For each kind of word.
  for (const std::string& word : options.words) {
    const auto has_word = [&](const auto& job) { return std::ranges::count(job.second, word) > 0; };
    const auto job = std::ranges::find_if(all, has_word);
    if (job == all.end()) {
      return InvalidArgument("no job has \"{}\" in its name{}", word,
                             word.starts_with("bf16-") ? "; that mode is \"tensor-cores\"" : "");
    }
    is_named[std::ranges::find(job->second, word) - job->second.begin()] = true;
  }
  ASSIGN_OR_RETURN(const std::string program_hash, HashOfProgramsAndMachine(options.programs));
  std::vector<CheckJob> jobs;
  std::set<std::string> unused_words = options.words;
  for (const auto& [part, name] : all) {
    bool is_chosen = true;
    for (size_t kind = 0; kind < name.size(); ++kind) {
      is_chosen &= !is_named[kind] || name[kind].empty() || options.words.contains(name[kind]);
    }
    if (!is_chosen) continue;
    for (const std::string& word : name) unused_words.erase(word);
    jobs.push_back({Joined(name), part.limit_seconds * (options.is_on_cpu ? 10 : 1),
                    std::bind_front(RunJob, part, name, options),
                    std::bind_front(SetupOf, part, options, program_hash)});
  }
  if (unused_words.empty()) return jobs;
  return InvalidArgument("no job with \"{}\" in its name fits the other words",
                         *unused_words.begin());
}

}  // namespace lockstep::compute
