// Negates a subschema by listing the ways in which a value can fail it, as in De Morgan's laws. The
// negation of {"type": "string", "minLength": 3} is "not a string" or "a string of at most 2
// characters".

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "grammar_service/schema/subschema.h"

namespace lockstep::grammar {

// Returns what prevents negating `schema` for values of these types, or an empty string.
std::string_view ObstacleToNegation(const Subschema& schema, Types types);

// Adds subschemas whose union is the negation of `id`, provided that there is no obstacle. They
// omit the values that fail only by a duplicate item, or by a format with `known_texts`. `pointer`
// is the keyword that asks for the negation.
std::vector<SubschemaId> AddFailures(SubschemaId id, const std::string& pointer,
                                     Subschemas& subschemas, TermPool& terms);

}  // namespace lockstep::grammar
