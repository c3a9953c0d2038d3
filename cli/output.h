// The user's terminal: results on standard output, a line of progress on standard error, and
// Ctrl-C.

#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <thread>

#include "common/base/status.h"

namespace lockstep {

// Flushes, so that a pipe sees the text at once and a full disk is noticed.
absl::Status Print(std::string_view text);

// From now on, Ctrl-C ends the program with a message and status 130, but never in the middle of a
// Print.
void HandleInterrupts();

// Keeps a line up to date while it lives, if standard error is a terminal.
class StatusLine {
 public:
  // `describe` is given the seconds so far, on another thread.
  explicit StatusLine(std::function<std::string(int seconds)> describe);

 private:
  std::jthread thread_;
};

}  // namespace lockstep
