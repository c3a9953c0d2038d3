// Parses the values of the keywords that hold no subschema, such as `type`, `required` and `enum`.

#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "grammar_service/schema/document.h"
#include "grammar_service/schema/subschema.h"

namespace lockstep::grammar {

absl::StatusOr<Types> ReadTypes(const SchemaLocation& type);
absl::StatusOr<int64_t> ReadCount(const SchemaLocation& count);
absl::StatusOr<std::vector<std::string_view>> ReadNames(const SchemaLocation& names);
// A number that is too long to compute with is an Unimplemented error.
absl::StatusOr<Decimal> ReadNumber(const SchemaLocation& number);

// Adds subschemas whose union matches exactly these values, for `enum` and `const`.
std::vector<SubschemaId> AddValues(std::span<const json::value> values,
                                   const SchemaDocument& document, Subschemas& subschemas);

}  // namespace lockstep::grammar
