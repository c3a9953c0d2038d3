// The ways in which a value can fail a subschema.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "grammar_service/schema/subschema.h"

namespace lockstep::grammar {

// Why the values of these types that fail `schema` cannot be described; empty if they can.
std::string_view ObstacleToNegation(const Subschema& schema, Types types);

// Adds subschemas, one of which holds exactly where `id` does not, unless there is an obstacle.
// They leave out the values that fail only by a repeated item, or by a format with `known_texts`.
// `pointer` is the keyword that asks for it.
std::vector<SubschemaId> AddFailures(SubschemaId id, const std::string& pointer,
                                     Subschemas& subschemas, TermPool& terms);

}  // namespace lockstep::grammar
