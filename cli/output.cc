#include "cli/output.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <system_error>

#include "common/base/clock.h"

namespace lockstep {
namespace {

constexpr int kExitInterrupted = 128 + SIGINT;
constexpr std::chrono::milliseconds kStatusInterval(200);
constexpr char kEraseLine[] = "\r\x1B[K";

// A signal handler can reach nothing but a global.
enum class State { kIdle, kPrinting, kInterrupted };
std::atomic<State> state = State::kIdle;

[[noreturn]] void ExitInterrupted() {
  constexpr std::string_view kWord = "\ninterrupted\n";
  [[maybe_unused]] const ssize_t size = write(STDERR_FILENO, kWord.data(), kWord.size());
  _exit(kExitInterrupted);
}

// A second Ctrl-C does not wait for a reader that has stalled.
void OnInterrupt(int) {
  if (state.exchange(State::kInterrupted) != State::kPrinting) ExitInterrupted();
}

}  // namespace

absl::Status Print(std::string_view text) {
  if (state.exchange(State::kPrinting) == State::kInterrupted) ExitInterrupted();
  const bool is_written =
      std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
  if (state.exchange(State::kIdle) == State::kInterrupted) ExitInterrupted();
  if (is_written) return absl::OkStatus();
  return Unavailable("standard output: {}", std::generic_category().message(errno));
}

void HandleInterrupts() { std::signal(SIGINT, OnInterrupt); }

StatusLine::StatusLine(std::function<std::string(int seconds)> describe) {
  if (isatty(STDERR_FILENO) == 0) return;
  thread_ = std::jthread([describe = std::move(describe)](const std::stop_token& stop) {
    const Clock::time_point start = Clock::now();
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any timer;
    do {
      // The cursor returns to the start of the line, so that a warning overwrites it.
      fmt::print(stderr, "{}{}\r", kEraseLine, describe(static_cast<int>(SecondsSince(start))));
    } while (!timer.wait_for(lock, stop, kStatusInterval, [&] { return stop.stop_requested(); }));
    std::fputs(kEraseLine, stderr);
  });
}

}  // namespace lockstep
