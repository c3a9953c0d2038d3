// What the three programs share: version, signals and exit statuses.

#pragma once

#include <functional>
#include <string_view>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/program/logs.h"

namespace lockstep {

inline constexpr int kExitDone = 0;
inline constexpr int kExitFailed = 1;
inline constexpr int kExitBadInput = 2;

std::string_view Version();

// Sets up the allocator and OpenSSL. Call it first of all.
void SetUpProcess();

// Logs an error, and returns the exit status for it.
int Conclude(const absl::Status& status);

// Lets SIGTERM and SIGINT end a container's first process too, which ignores them by default.
void EndOnStopSignal();

// Calls `on_armed` once SIGTERM and SIGINT are being caught, and then waits for either signal.
// After that, they end the process again.
void WaitForStopSignal(const std::function<void()>& on_armed);

}  // namespace lockstep
