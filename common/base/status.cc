#include "common/base/status.h"

#include "absl/strings/cord.h"

namespace lockstep {
namespace {

constexpr char kFieldPayload[] = "lockstep/field";

absl::Status WithPayloadsOf(const absl::Status& source, absl::Status error) {
  source.ForEachPayload(
      [&](absl::string_view type, const absl::Cord& payload) { error.SetPayload(type, payload); });
  return error;
}

}  // namespace

absl::Status WithMessage(const absl::Status& error, std::string_view message) {
  return WithPayloadsOf(error, {error.code(), {message.data(), message.size()}});
}

absl::Status WithCode(const absl::Status& error, absl::StatusCode code) {
  return WithPayloadsOf(error, {code, error.message()});
}

absl::Status At(std::string_view place, const absl::Status& status) {
  return status.ok() ? status : WithMessage(status, fmt::format("{}: {}", place, Message(status)));
}

absl::Status WithField(std::string_view field, absl::Status status) {
  if (!status.ok())
    status.SetPayload(kFieldPayload, absl::Cord(absl::string_view(field.data(), field.size())));
  return status;
}

std::string FieldOf(const absl::Status& status) {
  return std::string(status.GetPayload(kFieldPayload).value_or(absl::Cord()));
}

}  // namespace lockstep
