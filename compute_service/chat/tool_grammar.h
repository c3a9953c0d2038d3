// The constraint under which a model answers or calls tools, in Lark's syntax.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compute_service/chat/tools.h"

namespace lockstep::compute {

class ToolGrammar {
 public:
  // The answer is free text unless it has a schema.
  static absl::StatusOr<ToolGrammar> Create(const CallSyntax& syntax, const ToolUse& use,
                                            std::string_view answer_schema);

  const std::string& lark() const { return lark_; }
  bool has_schemas() const { return !owners_.empty(); }

  // A line of the compiler's, with a schema's place in the grammar replaced by whose it is.
  std::string Explain(std::string_view message) const;

 private:
  void AddSchema(std::string owner, std::string_view options, std::string_view schema);

  std::string lark_;
  std::vector<std::string> owners_;  // [line]: the schemas come first, one on each.
};

}  // namespace lockstep::compute
