// The table of a request's simple fields. Batch lines, the HTTP APIs, receipts and the flags of
// `lockstep generate` all follow it.
//
// The typed request is the proto message Generation. A field has the same name there and in JSON,
// and its type is taken from the proto. So a new sampling field needs its line in the proto, a row
// in field_table.cc, and the code that uses it.

#pragma once

#include <optional>
#include <span>
#include <string_view>

namespace lockstep::compute {

struct FieldFlag {
  const char* name;        // "--top-k"
  const char* value_name;  // Empty for a switch.
  const char* help;
  // The range of a number on the command line. Without `max`, the limit is that of its type. The
  // range of every request, whatever its transport, is checked in engine/request.cc.
  double min = 0;
  std::optional<double> max;
};

// Which lines of a batch take a field's value from the command line, if they do not set it.
enum class DefaultScope {
  kEveryLine,
  kConstrained,  // Lines with a constraint or tools.
  kJsonSchema,
  kChoice,
};

struct RequestField {
  std::string_view name;
  std::optional<FieldFlag> flag;
  DefaultScope default_scope = DefaultScope::kEveryLine;
  // False for a field that cannot change a sample's output.
  bool is_in_receipt = true;
};

// The fields of Generation: sampling, budgets, and what to report.
std::span<const RequestField> SettingFields();
// The fields of Grammar that say how a JSON Schema is read and serialized.
std::span<const RequestField> SchemaOptionFields();

}  // namespace lockstep::compute
