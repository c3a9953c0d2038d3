#include "grammar_service/grammar/report.h"

#include "absl/strings/cord.h"

namespace lockstep::grammar {
namespace {

constexpr char kSchemaLinePayload[] = "lockstep/schema-line";
constexpr char kSchemaTextPayload[] = "lockstep/schema-text";

}  // namespace

absl::Status WithSchemaNote(const SchemaNote& note, absl::Status error) {
  error.SetPayload(kSchemaLinePayload, absl::Cord(absl::string_view(std::to_string(note.line))));
  error.SetPayload(kSchemaTextPayload, absl::Cord(note.text));
  return error;
}

std::optional<SchemaNote> SchemaNoteOf(const absl::Status& error) {
  const auto line = error.GetPayload(kSchemaLinePayload);
  const auto text = error.GetPayload(kSchemaTextPayload);
  if (!line || !text) return std::nullopt;
  return SchemaNote{.line = std::stoi(std::string(*line)), .text = std::string(*text)};
}

}  // namespace lockstep::grammar
