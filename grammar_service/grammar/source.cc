#include "grammar_service/grammar/source.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "common/base/hash.h"

namespace lockstep::grammar {
namespace {

constexpr std::array<std::string_view, 5> kKindNames = {"json_schema", "lark", "gbnf", "regex",
                                                        "choice"};

}  // namespace

std::optional<ConstraintKind> ConstraintKindNamed(std::string_view name) {
  const auto* found = std::ranges::find(kKindNames, name);
  if (found == kKindNames.end()) return std::nullopt;
  return static_cast<ConstraintKind>(found - kKindNames.begin());
}

std::string_view NameOf(ConstraintKind kind) { return kKindNames[static_cast<size_t>(kind)]; }

std::string ContentHash(const ConstraintSource& source) {
  const CompileOptions& options = source.options;
  Hasher hasher;
  hasher.AddField(NameOf(source.kind));
  hasher.AddField(source.text);
  hasher.AddField(source.start_rule);
  hasher.AddField(fmt::format("{} {} {} {} {} {}", options.any_key_order, options.lenient,
                              options.max_whitespace_bytes, options.max_digit_count,
                              options.literal_schema, source.reading_version));
  for (const std::string& choice : source.choices) hasher.AddField(choice);
  return hasher.Hex();
}

}  // namespace lockstep::grammar
