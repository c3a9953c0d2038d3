// Lenient accessors for JSON from other programs. A value that is absent or has another type reads
// as empty, so that a chain of look-ups needs only one check at its end.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "common/base/json.h"

namespace lockstep {

// Null unless `value` is an object with that key.
inline const json::value& Member(const json::value& value, std::string_view key) {
  static const json::value null;
  const json::value* member = value.is_object() ? value.get_object().if_contains(key) : nullptr;
  return member == nullptr ? null : *member;
}

inline std::span<const json::key_value_pair> MembersOf(const json::value& value) {
  if (!value.is_object()) return {};
  return {value.get_object().begin(), value.get_object().size()};
}

inline std::span<const json::value> ItemsOf(const json::value& value) {
  if (!value.is_array()) return {};
  return {value.get_array().data(), value.get_array().size()};
}

inline std::string_view StringOf(const json::value& value) {
  return value.is_string() ? std::string_view(value.get_string()) : std::string_view();
}

inline bool BoolOr(const json::value& value, bool fallback) {
  return value.is_bool() ? value.get_bool() : fallback;
}

inline std::optional<int64_t> IntegerOf(const json::value& value) {
  return value.is_int64() ? std::optional(value.get_int64()) : std::nullopt;
}

// The object in a file, or null if there is no such file.
inline absl::StatusOr<json::value> ReadOptionalJsonObject(const std::filesystem::path& path) {
  absl::StatusOr<json::object> object = ReadJsonObject(path);
  if (object.ok()) return json::value(*std::move(object));
  if (absl::IsNotFound(object.status())) return json::value();
  return object.status();
}

}  // namespace lockstep
