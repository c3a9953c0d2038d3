// Logs go to standard error, a line each, through spdlog. Thread-safe once set up.

#pragma once

#include <string_view>

#include "common/base/json.h"

namespace lockstep {

enum class LogStyle {
  kCommand,     // Warnings and errors alone.
  kServer,      // Progress too, with the time.
  kServerJson,  // The same, each line an object with `time`, `level` and `message`.
};

// Call it before anything logs.
void SetUpLogs(LogStyle style);

bool LogsRecords();

// A line of progress with fields: as name=value, or as further members in JSON. It never blocks:
// if standard error is not read, the oldest waiting lines are lost.
void LogRecord(std::string_view message, const json::object& fields);

}  // namespace lockstep
