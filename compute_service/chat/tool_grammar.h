// The constraint under which a model answers or calls tools, in Lark's syntax.

#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "compute_service/chat/call_syntax.h"
#include "compute_service/chat/tools.h"

namespace lockstep::compute {

class ToolGrammar {
 public:
  // The answer is free text unless it has a schema.
  static absl::StatusOr<ToolGrammar> Create(const CallSyntax& syntax, const ToolUse& use,
                                            std::string_view answer_schema);

  // Adds a rule for a JSON Schema, which must be one line, and returns the rule's name. `owner`
  // says in errors whose schema it is. All schemas must be added before any other rule.
  std::string AddSchema(std::string owner, std::string_view options, std::string_view schema);
  void AddRules(std::string_view lark) { lark_ += lark; }

  const std::string& lark() const { return lark_; }
  bool has_schemas() const { return !owners_.empty(); }
  // The owner of the schema on that line of the grammar, counted from 1.
  std::optional<std::string_view> SchemaOwnerAt(int line) const;
  // The name of the tool whose schema is on that line. It is empty if there is none.
  std::string ToolAt(int line) const { return tools_.contains(line) ? tools_.at(line) : ""; }

 private:
  std::string lark_;
  std::vector<std::string> owners_;   // [line]: the schemas come first, one on each.
  std::map<int, std::string> tools_;  // By line.
};

}  // namespace lockstep::compute
