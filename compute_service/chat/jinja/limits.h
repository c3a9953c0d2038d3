// Resource limits for one template, and the error for Jinja features that are not supported.

#pragma once

#include <cstddef>

#include "common/base/status.h"

namespace lockstep::compute::jinja {

inline constexpr size_t kMaxSourceSizeBytes = size_t{1} << 20;
inline constexpr int kMaxSyntaxDepth = 200;
// The nesting of expressions and blocks at run time, including through macros.
inline constexpr int kMaxCallDepth = 800;
// The nesting of lists and dictionaries.
inline constexpr int kMaxValueDepth = 300;
// The size of the output, and of any value with all that it holds.
inline constexpr size_t kMaxValueSizeBytes = size_t{32} << 20;
// A step is a statement, an expression, an item of a list or kBytesPerStep bytes of text.
inline constexpr size_t kMaxStepCount = 20'000'000;
inline constexpr size_t kBytesPerStep = 32;
inline constexpr size_t kMaxNamespaceCount = size_t{1} << 20;
inline constexpr int kMaxRangeLength = 100'000;  // As in Jinja's sandbox.

inline absl::Status CheckValueSize(size_t size_bytes) {
  if (size_bytes <= kMaxValueSizeBytes) return absl::OkStatus();
  return ResourceExhausted("a value grows past the limit of {} bytes", kMaxValueSizeBytes);
}

template <typename... Args>
absl::Status Unsupported(fmt::format_string<Args...> what, Args&&... args) {
  return InvalidArgument("{} is not supported", fmt::format(what, std::forward<Args>(args)...));
}

}  // namespace lockstep::compute::jinja
