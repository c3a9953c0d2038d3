// The part of the Lark parser that reads what is not Lark's own syntax and holds no rules: %json,
// %regex, %llguidance, quoted grammars and special tokens. Not thread-safe.

#pragma once

#include "common/base/json.h"
#include "grammar_service/frontend/lark_scanner.h"

namespace lockstep::grammar {

class LarkExtensionParser : public LarkScanner {
 public:
  using LarkScanner::LarkScanner;

 protected:
  // Each of these starts after its directive's name.
  absl::StatusOr<LarkExpression> ParseSchema();
  absl::StatusOr<LarkExpression> ParseSubstring();
  absl::Status ParseLlguidanceOptions();
  absl::StatusOr<LarkExpression> ParseQuoted(LarkExpression::Kind kind);

  absl::StatusOr<LarkExpression> ParseSpecialToken();

 private:
  absl::Status ParseSchemaOptions(LarkExpression& schema);
  // Only finds where a JSON object ends, and returns its text.
  absl::StatusOr<std::string_view> TakeObject(std::string_view what);
  absl::StatusOr<json::value> ParseObject();
};

}  // namespace lockstep::grammar
