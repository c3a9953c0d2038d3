#include "grammar_service/schema/intent.h"

#include <algorithm>

#include "grammar_service/schema/keywords.h"

namespace lockstep::grammar {
namespace {

bool HasOwnPattern(const json::object& schema) {
  const json::value* pattern = schema.if_contains("pattern");
  return pattern != nullptr && pattern->is_string();
}

}  // namespace

bool SpeaksOfOtherKeys(const json::object& schema) {
  for (const std::string_view name :
       {"additionalProperties", "unevaluatedProperties", "propertyNames"}) {
    const json::value* value = schema.if_contains(name);
    if (value != nullptr && !value->is_null() && *value != false) return true;
  }
  const json::value* patterns = schema.if_contains("patternProperties");
  return patterns != nullptr && patterns->is_object() && !patterns->get_object().empty();
}

void NameKeysBesideReference(const json::object& schema, Subschema& read) {
  for (const auto& member : schema) {
    const std::string_view keyword = member.key();
    const json::value& value = member.value();
    if (keyword == "properties" && value.is_object()) {
      for (const auto& property : value.get_object())
        read.AddProperty(property.key(), kNoSubschema);
    } else if (keyword == "required" && value.is_array()) {
      for (const json::value& name : value.get_array()) {
        if (name.is_string()) read.AddProperty(name.get_string(), kNoSubschema);
      }
    } else if (keyword != "$ref" && !value.is_null()) {
      read.keeps_open |= CanNameKeys(keyword);
    }
  }
}

bool HasPattern(const json::object& schema) {
  if (HasOwnPattern(schema)) return true;
  const json::value* all = schema.if_contains("allOf");
  return all != nullptr && all->is_array() &&
         std::ranges::any_of(all->get_array(), [](const json::value& one) {
           return one.is_object() && HasOwnPattern(one.get_object());
         });
}

}  // namespace lockstep::grammar
