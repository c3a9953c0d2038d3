#include "common/base/status.h"

#include "absl/strings/cord.h"

namespace lockstep {
namespace {

constexpr char kFieldPayload[] = "lockstep/field";

}  // namespace

absl::Status WithMessage(const absl::Status& error, std::string_view message) {
  absl::Status reworded(error.code(), {message.data(), message.size()});
  error.ForEachPayload([&](absl::string_view type, const absl::Cord& payload) {
    reworded.SetPayload(type, payload);
  });
  return reworded;
}

absl::Status At(std::string_view place, const absl::Status& status) {
  return status.ok() ? status : WithMessage(status, fmt::format("{}: {}", place, Message(status)));
}

absl::Status WithField(std::string_view field, absl::Status status) {
  if (!status.ok()) status.SetPayload(kFieldPayload, absl::Cord(std::string(field)));
  return status;
}

std::string FieldOf(const absl::Status& status) {
  return std::string(status.GetPayload(kFieldPayload).value_or(absl::Cord()));
}

}  // namespace lockstep
