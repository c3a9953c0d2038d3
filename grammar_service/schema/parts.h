// Intersects the keywords of several subschemas, ignoring their links. Not thread-safe.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "grammar_service/schema/contents.h"
#include "grammar_service/schema/normal_form.h"
#include "grammar_service/schema/subschema.h"

namespace lockstep::grammar {

// Subschemas that a value must all meet, in the order that gives an object its keys.
using Conjunction = std::vector<SubschemaId>;

// Whether all valid texts are generated, or by default only those that the schema's author likely
// meant, such as `1` but not `1.0` for an integer. Never narrow something that is negated later.
enum class Narrowing {
  kNone,
  kAsMeant,
  kForProofs,  // A superset of the valid texts: formats with `known_texts` are ignored.
};

// Adds the scalars of these types that meet all the parts.
void AddScalars(Types types, const Conjunction& parts, Subschemas& subschemas, Contents& contents,
                Value& value, Narrowing narrowing);

// Appends the subschemas that `part` applies to one property, and returns whether there are any.
// matches(keys) says whether the key matches a pattern. `name` is null for an undeclared key.
template <typename Matches>
bool AddProperty(const Subschema& part, const std::string_view* name, Matches matches,
                 Conjunction& member) {
  const size_t size = member.size();
  if (name != nullptr) {
    if (const auto declared = part.properties.find(*name); declared != part.properties.end()) {
      member.push_back(declared->second);
    }
  }
  for (const auto& [keys, value] : part.pattern_properties) {
    if (matches(keys)) member.push_back(value);
  }
  if (member.size() == size && part.other_properties != kNoSubschema)
    member.push_back(part.other_properties);
  return member.size() > size;
}

// The same for one item.
inline bool AddItem(const Subschema& part, size_t index, Conjunction& member) {
  const bool is_in_prefix = index < part.prefix_items.size();
  if (!is_in_prefix && part.other_items == kNoSubschema) return false;
  member.push_back(is_in_prefix ? part.prefix_items[index] : part.other_items);
  return true;
}

// Removes duplicates and subschemas that constrain nothing, and follows bare references.
void Simplify(Conjunction& conjunction, Subschemas& subschemas);

}  // namespace lockstep::grammar
