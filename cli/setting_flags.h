// The flags of `lockstep generate` that set fields of a request, as api/field_table.h lists them.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/base/json.h"
#include "common/program/flags.h"

namespace lockstep {

// The flags write into this object, so it must not move.
class SettingFlags {
 public:
  void AddTo(Command& command);
  // After parsing: the fields that were set. An error names a flag whose text is not UTF-8.
  absl::StatusOr<json::object> Read() const;

 private:
  using Value = std::variant<bool, std::optional<int>, std::optional<uint64_t>,
                             std::optional<double>, std::vector<std::string>>;

  std::map<std::string_view, Value> values_;  // By the field's name.
};

}  // namespace lockstep
