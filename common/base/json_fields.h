// Reads the fields of JSON that users write, with errors that quote the offending value.

#pragma once

#include <limits>
#include <string>
#include <string_view>

#include "common/base/json.h"
#include "common/base/utf8.h"

namespace lockstep {

inline std::string Excerpt(std::string_view text, size_t max_size_bytes) {
  const size_t shown = WholeUtf8Size(text.substr(0, max_size_bytes));
  return fmt::format("{}{}", text.substr(0, shown), shown < text.size() ? "..." : "");
}

inline absl::Status Expected(std::string_view what, const json::value& value) {
  return InvalidArgument("expected {}, but found {}", what, Excerpt(WriteJson(value), 40));
}

// Compares numbers by value, since other programs may write 0.0 as 0.
inline bool AreEqual(const json::value& a, const json::value& b) {
  if (a.is_array() && b.is_array())
    return std::ranges::equal(a.get_array(), b.get_array(), AreEqual);
  if (a.is_object() && b.is_object()) {
    const json::object& others = b.get_object();
    return a.get_object().size() == others.size() &&
           std::ranges::all_of(a.get_object(), [&](const json::key_value_pair& member) {
             return others.contains(member.key()) &&
                    AreEqual(member.value(), others.at(member.key()));
           });
  }
  if (!a.is_number() || !b.is_number() || a.is_double() == b.is_double()) return a == b;
  return a.to_number<double>() == b.to_number<double>();
}

// Takes a JSON value as a bool, a string, a number, or a vector of those.
template <typename T>
absl::StatusOr<T> As(const json::value& value) {
  if constexpr (std::is_same_v<T, bool>) {
    if (!value.is_bool()) return Expected("true or false", value);
    return value.get_bool();
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!value.is_string()) return Expected("a string", value);
    return std::string(value.get_string());
  } else if constexpr (std::is_arithmetic_v<T>) {
    boost::system::error_code error;
    const T number = value.to_number<T>(error);
    if (!error) return number;
    if (std::is_floating_point_v<T>) return Expected("a number", value);
    return Expected(fmt::format("a whole number from 0 to {}", std::numeric_limits<T>::max()),
                    value);
  } else {
    if (!value.is_array()) return Expected("a list", value);
    T items;
    for (const json::value& item : value.get_array()) {
      ASSIGN_OR_RETURN(items.emplace_back(), As<typename T::value_type>(item));
    }
    return items;
  }
}

// Calls `set` with the field's value, if the object has the field.
template <typename T, typename Set>
absl::Status Read(const json::object& object, std::string_view name, Set set) {
  if (const json::value* value = Find(object, name)) {
    ASSIGN_OR_RETURN(T taken, AtField(name, As<T>(*value)));
    set(std::move(taken));
  }
  return absl::OkStatus();
}

template <typename T>
absl::Status ReadInto(const json::object& object, std::string_view name, T& target) {
  return Read<T>(object, name, [&](T value) { target = std::move(value); });
}

}  // namespace lockstep
