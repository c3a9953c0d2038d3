// Random weights in the group-quantized formats, for tests.

#pragma once

#include <random>
#include <string>

#include "compute_service/numerics/weight_formats.h"

namespace lockstep::compute {

// Every bit is random, but that no number is infinite or NaN, and zero points are whole numbers.
// The weights stay below about `bound`. They are the same with every compiler.
std::string RandomBlocks(NumberType type, BlockForm form, size_t weight_count, float bound,
                         std::mt19937_64& random);

}  // namespace lockstep::compute
