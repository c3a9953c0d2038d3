// Times in seconds, as flags, replies and metrics have them.

#pragma once

#include <chrono>

namespace lockstep {

using Clock = std::chrono::steady_clock;

inline double SecondsOf(Clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

inline double SecondsSince(Clock::time_point start) { return SecondsOf(Clock::now() - start); }

inline Clock::duration DurationOf(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

}  // namespace lockstep
