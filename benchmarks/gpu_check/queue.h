// Runs jobs one after another, each in a process of its own, so that a crash, a hang or a spoiled
// GPU context fails that job alone. It needs no decision from a person.

#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "common/base/json.h"

namespace lockstep::compute {

struct CheckJob {
  std::string name;
  double limit_seconds = 0;
  // Returns what it found. `tuning` has settings to add to its own.
  std::function<absl::StatusOr<json::object>(const std::string& tuning)> run;
  // All else that its result depends on. An earlier pass counts only if this was the same.
  std::function<std::string()> setup = [] { return std::string(); };
};

// Appends a line to `results_file` for each try of each job, and prints it. A job that the file
// shows as passed is not run again, and none is run past the deadline. One that fails is tried
// without overlapping kernels and then without graphs too, to narrow down the cause; it stays
// failed. The caller must have no other thread, and must not have used the GPU. OK only if all have
// passed.
absl::Status RunQueue(std::span<const CheckJob> jobs, const std::filesystem::path& results_file,
                      double deadline_seconds);

}  // namespace lockstep::compute
