// A constraint as a client writes it. Equal sources compile to equal grammars.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::grammar {

enum class ConstraintKind { kJsonSchema, kLark, kGbnf, kRegex, kChoice, kStructuralTag };

// The kind that a batch row names: json_schema, lark, gbnf, regex, choice or structural_tag.
std::optional<ConstraintKind> ConstraintKindNamed(std::string_view name);
std::string_view NameOf(ConstraintKind kind);

// How a JSON Schema is interpreted, and how its values are serialized. Other kinds of constraint
// ignore `literal_schema`, and refuse any other option that is not at its default.
struct CompileOptions {
  // Keys may come in any order, not only in the schema's.
  bool any_key_order = false;
  // A keyword that cannot be enforced is left out and listed in the report, not refused.
  bool lenient = false;
  // The longest run of whitespace outside strings. 0 gives compact JSON.
  int max_whitespace_bytes = 32;
  // The longest run of digits in a number, unless a number in the schema needs more.
  int max_digit_count = 32;
  // Interpret a schema strictly by the standard, instead of by its author's likely intent.
  bool literal_schema = false;
  // If it is set, each run of whitespace outside strings must also match this regular expression.
  std::optional<std::string> whitespace_pattern;

  bool operator==(const CompileOptions&) const = default;
};

// The version of the rules for interpreting a constraint, which a receipt records. It is raised
// when a release changes which texts a constraint allows or which endings it has. In version 1,
// Lark text is lexed only by the first terminal that matches.
inline constexpr int kReadingVersion = 2;

struct ConstraintSource {
  ConstraintKind kind = ConstraintKind::kJsonSchema;
  std::string text;                  // Every kind but kChoice.
  std::vector<std::string> choices;  // kChoice alone.
  std::string start_rule;            // kLark alone. Empty stands for "start".
  CompileOptions options;
  int reading_version = kReadingVersion;  // Only a receipt's replay asks for an older one.

  bool operator==(const ConstraintSource&) const = default;
};

}  // namespace lockstep::grammar
