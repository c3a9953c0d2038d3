#include "grammar_service/grammar/source.h"

#include <algorithm>
#include <array>

namespace lockstep::grammar {
namespace {

constexpr std::array<std::string_view, 6> kKindNames = {"json_schema", "lark",   "gbnf",
                                                        "regex",       "choice", "structural_tag"};

}  // namespace

std::optional<ConstraintKind> ConstraintKindNamed(std::string_view name) {
  const auto* found = std::ranges::find(kKindNames, name);
  if (found == kKindNames.end()) return std::nullopt;
  return static_cast<ConstraintKind>(found - kKindNames.begin());
}

std::string_view NameOf(ConstraintKind kind) { return kKindNames[static_cast<size_t>(kind)]; }

}  // namespace lockstep::grammar
