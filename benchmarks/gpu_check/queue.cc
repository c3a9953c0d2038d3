#include "benchmarks/gpu_check/queue.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstring>
#include <fstream>
#include <optional>

#include "common/base/clock.h"

namespace lockstep::compute {
namespace {

json::object Outcome(std::string_view status, std::string_view error) {
  return {{"status", status}, {"error", error}};
}

[[noreturn]] void RunAsChild(const CheckJob& job, const std::string& tuning, int pipe) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // Without the queue, nothing would end a job that hangs.
  const absl::StatusOr<json::object> found = job.run(tuning);
  const std::string text =
      WriteJson(found.ok() ? json::object{{"status", "passed"}, {"found", *found}}
                           : Outcome("failed", Message(found.status())));
  std::_Exit(write(pipe, text.data(), text.size()) == std::ssize(text) ? 0 : 1);
}

// Nothing if the writer is still there after the limit.
std::optional<std::string> ReadToEnd(int pipe, double limit_seconds) {
  const Clock::time_point start = Clock::now();
  std::string text;
  for (pollfd event = {pipe, POLLIN}; SecondsSince(start) < limit_seconds;) {
    if (poll(&event, 1, 50) <= 0) continue;
    std::array<char, 4096> bytes;
    const ssize_t count = read(pipe, bytes.data(), bytes.size());
    if (count <= 0) return text;
    text.append(bytes.data(), count);
  }
  return std::nullopt;
}

json::object Try(const CheckJob& job, const std::string& tuning, double limit_seconds) {
  std::array<int, 2> ends = {};
  if (pipe(ends.data()) != 0) return Outcome("failed", std::strerror(errno));
  const pid_t child = fork();
  if (child == 0) RunAsChild(job, tuning, ends[1]);
  close(ends[1]);
  const std::optional<std::string> text = ReadToEnd(ends[0], limit_seconds);
  close(ends[0]);
  if (child < 0) return Outcome("failed", "no process could be started");
  if (!text) kill(child, SIGKILL);
  int end = 0;
  waitpid(child, &end, 0);
  if (!text) return Outcome("timed out", fmt::format("it was ended after {:.0f} s", limit_seconds));
  if (WIFSIGNALED(end)) return Outcome("crashed", strsignal(WTERMSIG(end)));
  const absl::StatusOr<json::value> outcome = ParseJson(*text);
  if (outcome.ok()) return outcome->as_object();
  return Outcome("crashed", fmt::format("it exited with status {}", WEXITSTATUS(end)));
}

// A line that an interruption has cut short counts for nothing.
bool HasPassed(const CheckJob& job, const std::filesystem::path& results_file) {
  std::ifstream file(results_file);
  for (std::string line; std::getline(file, line);) {
    json::value result = ParseJson(line).value_or(nullptr);
    json::object* fields = result.if_object();
    if (fields == nullptr || fields->contains("retried_with")) continue;
    if ((*fields)["status"] == "passed" && (*fields)["job"] == job.name.c_str() &&
        (*fields)["setup"] == job.setup().c_str()) {
      return true;
    }
  }
  return false;
}

}  // namespace

absl::Status RunQueue(std::span<const CheckJob> jobs, const std::filesystem::path& results_file,
                      double deadline_seconds) {
  const Clock::time_point start = Clock::now();
  std::ofstream file(results_file, std::ios::app);
  if (!file) return InvalidArgument("{} cannot be written", results_file.string());

  const auto try_and_record = [&](const CheckJob& job, const std::string& tuning) {
    const double begin = SecondsSince(start);
    json::object outcome =
        begin < deadline_seconds
            ? Try(job, tuning, std::min(job.limit_seconds, deadline_seconds - begin))
            : Outcome("not run", "the deadline had passed");
    if (outcome["status"] == "timed out" && deadline_seconds - begin < job.limit_seconds)
      outcome = Outcome("cut off", "the deadline came before its own time limit");
    json::object line = {{"job", job.name},
                         {"setup", job.setup()},
                         {"seconds", std::round(10 * (SecondsSince(start) - begin)) / 10}};
    if (!tuning.empty()) line["retried_with"] = tuning;
    line.insert(outcome.begin(), outcome.end());
    file << WriteJson(line) << '\n' << std::flush;
    fmt::print("{}\n", WriteJson(line));
    std::fflush(stdout);
    return outcome["status"] == "passed";
  };
  std::vector<std::string> unpassed;
  for (const CheckJob& job : jobs) {
    if (HasPassed(job, results_file)) {
      fmt::print(stderr, "{} has passed before\n", job.name);
      continue;
    }
    if (try_and_record(job, "")) continue;
    unpassed.push_back(job.name);
    for (const char* tuning : {"overlap=0", "overlap=0 graphs=0"}) {
      if (SecondsSince(start) >= deadline_seconds || try_and_record(job, tuning)) break;
    }
  }
  if (unpassed.empty()) return absl::OkStatus();
  return Error(absl::StatusCode::kInternal, "{} of {} jobs have not passed: {}", unpassed.size(),
               jobs.size(), fmt::join(unpassed, ", "));
}

}  // namespace lockstep::compute
