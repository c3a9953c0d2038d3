// Reads single weights, for tests that compute what a kernel should give.

#pragma once

#include <cstring>

#include "compute_service/numerics/weight_formats.h"

namespace lockstep::compute {

// Element `index` of an array of `type`, which need not be aligned.
inline float WidenAt(NumberType type, const void* elements, size_t index) {
  return VisitNumberType(type, [&](auto value) {
    std::memcpy(&value, static_cast<const char*>(elements) + index * sizeof value, sizeof value);
    return Widen(value);
  });
}

}  // namespace lockstep::compute
