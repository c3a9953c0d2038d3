// Decides at compile time whether `uniqueItems` can be enforced without a dead end. The danger is
// an array that runs out of distinct items before it reaches `minItems`, so this computes a lower
// bound on the number of distinct values. UniquenessTracker does the enforcing.

#pragma once

#include <string_view>

#include "grammar_service/schema/viability.h"

namespace lockstep::grammar {

// Whether one more member can always follow, so that an item can always be made to differ.
bool IsExtensible(const Shape& shape, const Viability& viability);

// Returns why this array could run out of distinct items before it may close, or an empty string.
std::string_view ObstacleToUniqueItems(const NormalForm& form, ShapeId array, Viability& viability);

}  // namespace lockstep::grammar
