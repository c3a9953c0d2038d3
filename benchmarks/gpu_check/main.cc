// Checks the CUDA back end against the CPU, tunes it and measures it. It downloads
// nothing. docs/gpu.md describes it.

#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>

#include "benchmarks/gpu_check/jobs.h"

namespace lockstep::compute {
namespace {

absl::Status Check(const CheckOptions& options, double minutes) {
  ASSIGN_OR_RETURN(const std::vector<CheckJob> jobs, ListJobs(options));
  std::error_code reported_by_the_queue;
  std::filesystem::create_directories(options.folder, reported_by_the_queue);
  return RunQueue(jobs, options.folder / "results.jsonl", 60 * minutes);
}

}  // namespace
}  // namespace lockstep::compute

int main(int argc, char** argv) try {
  lockstep::compute::CheckOptions options;
  const auto bin = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path() / "bin";
  options.programs = {bin / "lockstep-grammar", bin / "lockstep-compute"};
  double minutes = 28;
  bool is_small = false;
  CLI::App app("Checks, tunes and measures Lockstep on this machine's GPU", "gpu-check");
  app.add_option("WORD", options.words, "Parts, models and precisions to keep to");
  app.add_option("--out", options.folder, "The folder for results; a run in it is resumed");
  app.add_option("--minutes", minutes, "The deadline")->check(CLI::PositiveNumber);
  app.add_option("--gpu-tuning", options.tuning, "Settings for every job");
  app.add_option("--compute-program", options.programs.compute, "In place of lockstep-compute");
  app.add_flag("--small", is_small, "Tiny models, for the emulator");
  app.add_flag("--on-cpu", options.is_on_cpu, "Confirm the expected digests on the CPU");
  try {
    // CLI11 takes them last first.
    app.parse(std::vector<std::string>(std::reverse_iterator(argv + argc),
                                       std::reverse_iterator(argv + 1)));
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (is_small) options.scale = lockstep::compute::Scale::kSmall;
  spdlog::set_level(spdlog::level::err);
  const absl::Status status = lockstep::compute::Check(options, minutes);
  if (status.ok()) return 0;
  fmt::print(stderr, "error: {}\n", lockstep::Message(status));
  return absl::IsInvalidArgument(status) ? 2 : 1;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
