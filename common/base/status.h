// Builds and passes on absl::Status, the project's one style of error.

#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace lockstep {

template <typename... Args>
absl::Status Error(absl::StatusCode code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::format(format, std::forward<Args>(args)...)};
}

// The input is wrong, or asks for something that Lockstep refuses.
template <typename... Args>
absl::Status InvalidArgument(fmt::format_string<Args...> format, Args&&... args) {
  return Error(absl::StatusCode::kInvalidArgument, format, std::forward<Args>(args)...);
}

// A file, model or session of that name does not exist.
template <typename... Args>
absl::Status NotFound(fmt::format_string<Args...> format, Args&&... args) {
  return Error(absl::StatusCode::kNotFound, format, std::forward<Args>(args)...);
}

// A limit was reached.
template <typename... Args>
absl::Status ResourceExhausted(fmt::format_string<Args...> format, Args&&... args) {
  return Error(absl::StatusCode::kResourceExhausted, format, std::forward<Args>(args)...);
}

// Something that we depend on cannot be reached; trying again may work.
template <typename... Args>
absl::Status Unavailable(fmt::format_string<Args...> format, Args&&... args) {
  return Error(absl::StatusCode::kUnavailable, format, std::forward<Args>(args)...);
}

// The message as a standard view: the packaged Abseil has a string_view of its own.
inline std::string_view Message(const absl::Status& status) {
  return {status.message().data(), status.message().size()};
}

// The same error, payloads included, with a new message or a new code.
absl::Status WithMessage(const absl::Status& error, std::string_view message);
absl::Status WithCode(const absl::Status& error, absl::StatusCode code);

// Puts "place: " before an error's message. OK stays OK.
absl::Status At(std::string_view place, const absl::Status& status);

// Records which field of a request an error is about, in place of any that was recorded. The
// message does not change, and OK stays OK.
absl::Status WithField(std::string_view field, absl::Status status);
// Empty if none was recorded.
std::string FieldOf(const absl::Status& status);

template <typename T>
absl::StatusOr<T> At(std::string_view place, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return At(place, result.status());
}

// At and WithField together. Of nested fields, the outermost is recorded.
inline absl::Status AtField(std::string_view field, const absl::Status& status) {
  return WithField(field, At(field, status));
}

template <typename T>
absl::StatusOr<T> AtField(std::string_view field, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return AtField(field, result.status());
}

// An INVALID_ARGUMENT that is about one field, and starts with its name.
template <typename... Args>
absl::Status InvalidField(std::string_view field, fmt::format_string<Args...> format,
                          Args&&... args) {
  return AtField(field, InvalidArgument(format, std::forward<Args>(args)...));
}

}  // namespace lockstep

#define RETURN_IF_ERROR(expression)                                           \
  do {                                                                        \
    if (absl::Status lockstep_status = (expression); !lockstep_status.ok()) { \
      return lockstep_status;                                                 \
    }                                                                         \
  } while (false)

#define LOCKSTEP_JOIN_AGAIN(a, b) a##b
#define LOCKSTEP_JOIN(a, b) LOCKSTEP_JOIN_AGAIN(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define LOCKSTEP_ASSIGN_OR_RETURN(result, target, ...) \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

// ASSIGN_OR_RETURN(const int count, Count(text));
#define ASSIGN_OR_RETURN(target, ...) \
  LOCKSTEP_ASSIGN_OR_RETURN(LOCKSTEP_JOIN(lockstep_result_, __LINE__), target, __VA_ARGS__)
