#include "grammar_service/schema/keywords.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"

namespace lockstep::grammar {
namespace {

using enum Draft;

constexpr Keyword kKeywords[] = {
    {"$schema", "text"},
    {"id", "text", k4, k4},
    {"$id", "text", k6},
    {"$ref", "text"},
    {"$anchor", "text", k2019},
    {"$recursiveRef", "text", k2019, k2019},
    {"$recursiveAnchor", "flag", k2019, k2019},
    {"$dynamicRef", "text", k2020},
    {"$dynamicAnchor", "text", k2020},
    {"$vocabulary", "", k2019},
    {"$comment", "text", k7},
    {"title", "text"},
    {"description", "text"},
    {"default", ""},
    {"examples", "list", k6},
    {"deprecated", "flag", k2019},
    {"readOnly", "flag", k7},
    {"writeOnly", "flag", k7},
    {"type", "types"},
    {"enum", "distinctList", k4, k4},
    {"enum", "list", k6},
    {"const", "", k6},
    {"multipleOf", "step"},
    {"minimum", "number"},
    {"maximum", "number"},
    {"exclusiveMinimum", "flag", k4, k4},
    {"exclusiveMaximum", "flag", k4, k4},
    {"exclusiveMinimum", "number", k6},
    {"exclusiveMaximum", "number", k6},
    {"minLength", "count"},
    {"maxLength", "count"},
    {"pattern", "text"},
    {"format", "text"},
    {"contentEncoding", "text", k7},
    {"contentMediaType", "text", k7},
    {"contentSchema", "#", k2019},
    {"prefixItems", "schemaArray", k2020},
    {"items", "schemaOrArray", k4, k2019},
    {"items", "#", k2020},
    {"additionalItems", "schemaOrFlag", k4, k2019},
    {"unevaluatedItems", "#", k2019},
    {"minItems", "count"},
    {"maxItems", "count"},
    {"uniqueItems", "flag"},
    {"contains", "#", k6},
    {"minContains", "count", k2019},
    {"maxContains", "count", k2019},
    {"properties", "schemaMap"},
    {"patternProperties", "schemaMap"},
    {"additionalProperties", "schemaOrFlag"},
    {"unevaluatedProperties", "#", k2019},
    {"propertyNames", "#", k6},
    {"required", "stringArray"},
    {"minProperties", "count"},
    {"maxProperties", "count"},
    {"dependencies", "dependencyMap"},
    {"dependentRequired", "namesMap", k2019},
    {"dependentSchemas", "schemaMap", k2019},
    {"allOf", "schemaArray"},
    {"anyOf", "schemaArray"},
    {"oneOf", "schemaArray"},
    {"not", "#"},
    {"if", "#", k7},
    {"then", "#", k7},
    {"else", "#", k7},
    {"definitions", "schemaMap"},
    {"$defs", "schemaMap", k2019},
};

// A bit for each draft that has the keyword.
unsigned DraftsOf(std::string_view name) {
  static const auto kDrafts = [] {
    absl::flat_hash_map<std::string_view, unsigned> drafts;
    for (const Keyword& keyword : kKeywords) {
      drafts[keyword.name] |=
          (2U << static_cast<int>(keyword.last)) - (1U << static_cast<int>(keyword.first));
    }
    return drafts;
  }();
  const auto found = kDrafts.find(name);
  return found == kDrafts.end() ? 0 : found->second;
}

}  // namespace

std::span<const Keyword> Keywords() { return kKeywords; }

bool IsOneOf(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool IsKnownKeyword(std::string_view name) { return DraftsOf(name) != 0; }

bool Asserts(std::string_view name) {
  constexpr std::string_view kAnnotations[] = {"id",       "title",     "description",
                                               "default",  "examples",  "deprecated",
                                               "readOnly", "writeOnly", "definitions"};
  if (name.starts_with('$')) return name == "$ref" || name.ends_with("Ref");
  return !name.starts_with("content") &&
         std::ranges::find(kAnnotations, name) == std::end(kAnnotations);
}

bool HasKeyword(const SchemaDocument& document, std::string_view name) {
  return !document.names_draft() || (DraftsOf(name) >> static_cast<int>(document.draft()) & 1) != 0;
}

bool IsMisplacedNull(std::string_view name, const json::value& value) {
  return value.is_null() && name != "const" && name != "default";
}

bool GivesStructure(std::string_view name) {
  return IsOneOf(name, {"type", "properties", "required", "items", "$ref"});
}

bool CanNameKeys(std::string_view name) {
  return IsOneOf(name,
                 {"$ref", "$recursiveRef", "$dynamicRef", "allOf", "anyOf", "oneOf", "if", "then",
                  "else", "properties", "dependencies", "dependentRequired", "dependentSchemas"});
}

}  // namespace lockstep::grammar
