// The filters, tests, methods and global functions that a template can call. Calling any that Jinja
// or Python has but Lockstep lacks gives an error that names it.

#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "common/base/status.h"
#include "compute_service/chat/jinja/value.h"

namespace lockstep::compute::jinja {

absl::StatusOr<Value> ApplyFilter(std::string_view name, const Value& value,
                                  const Arguments& arguments);

absl::StatusOr<bool> ApplyTest(std::string_view name, const Value& value,
                               const Arguments& arguments);

// `value.name` if Python's type has such a method; undefined if the sandbox hides it.
std::optional<Value> BindMethod(const Value& value, std::string_view name);

// The functions `range` and `dict`. The interpreter adds `namespace`.
absl::StatusOr<Value> MakeRange(const Value& unused, const Arguments& arguments);
absl::StatusOr<Value> MakeDict(const Value& unused, const Arguments& arguments);

// A row of a table of filters or methods.
struct Builtin {
  static constexpr std::string_view kAnyArguments = "*";

  std::string_view name;
  // `call` receives each argument at its parameter's position, whether it was passed by position or
  // by name. An omitted argument is undefined.
  std::array<std::string_view, 4> parameters;
  absl::StatusOr<Value> (*call)(const Value& self, const Arguments& arguments);
};

// Calls the row of that name. `kind` is "filter" or "method", for errors.
absl::StatusOr<Value> CallBuiltin(std::span<const Builtin> table, std::string_view kind,
                                  std::string_view name, const Value& self,
                                  const Arguments& arguments);

// Puts each argument at its parameter's position. Parameters that were not passed are nullptr.
absl::StatusOr<std::vector<const Value*>> MatchArguments(
    std::span<const std::string_view> parameters, const Arguments& arguments);

// `text.name(arguments)` for a string.
absl::StatusOr<Value> CallStringMethod(std::string_view name, const Value& text,
                                       const Arguments& arguments);

// The (key, value) pairs.
std::vector<Value> PairsOf(const Dict& dict);

absl::StatusOr<Value> TextValue(absl::StatusOr<MarkedText> text);

}  // namespace lockstep::compute::jinja
