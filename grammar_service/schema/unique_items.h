// Where `uniqueItems` can be enforced without a dead end.

#pragma once

#include <string_view>

#include "grammar_service/schema/viability.h"

namespace lockstep::grammar {

// Whether one more member can always follow, so that an item can always be made to differ.
bool IsExtensible(const Shape& shape, const Viability& viability);

// Why a text could run out of different items for this array before it may close; empty if not.
std::string_view ObstacleToUniqueItems(const NormalForm& form, ShapeId array, Viability& viability);

}  // namespace lockstep::grammar
