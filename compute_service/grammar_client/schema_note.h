// Lets an error of the grammar service say, as data, which embedded JSON Schema it is about.

#pragma once

#include <string>

#include "absl/strings/cord.h"
#include "common/base/status.h"
#include "lockstep/grammar/v1/grammar.pb.h"

namespace lockstep::compute {

inline constexpr char kSchemaNotePayload[] = "lockstep.grammar.v1.SchemaNote";

inline absl::Status ErrorFromProto(const grammar::v1::Error& error) {
  absl::Status status(
      error.code() == 0 ? absl::StatusCode::kUnknown : static_cast<absl::StatusCode>(error.code()),
      error.message());
  if (error.has_schema_note())
    status.SetPayload(kSchemaNotePayload,
                      absl::Cord(absl::string_view(error.schema_note().SerializeAsString())));
  return status;
}

// The note's line is 0 if the error has none.
inline grammar::v1::SchemaNote SchemaNoteOf(const absl::Status& status) {
  grammar::v1::SchemaNote note;
  note.ParseFromString(std::string(status.GetPayload(kSchemaNotePayload).value_or(absl::Cord())));
  return note;
}

}  // namespace lockstep::compute
