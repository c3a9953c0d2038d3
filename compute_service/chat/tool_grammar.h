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

  const std::string& lark() const { return lark_; }
  bool has_schemas() const { return has_schemas_; }
  // The owner of the schema on that line of the grammar, counted from 1.
  std::optional<std::string_view> SchemaOwnerAt(int line) const;
  // The name of the tool whose schema is on that line. It is empty if there is none.
  std::string ToolAt(int line) const { return tools_.contains(line) ? tools_.at(line) : ""; }

 private:
  // Adds a rule for a client's schema or grammar, and returns the rule's name. `body` is one line.
  // `owner` says in errors whose it is. These rules must come before any other.
  std::string AddOwned(std::string owner, std::string_view body);
  std::string AddSchema(std::string owner, std::string_view options, std::string_view schema);
  // Returns the arguments of a call, in Lark.
  absl::StatusOr<std::string> AddArguments(const CallSyntax& syntax, const Tool& tool);
  void AddRules(std::string_view lark) { lark_ += lark; }

  std::string lark_;
  bool has_schemas_ = false;
  std::vector<std::string> owners_;   // [line]: the schemas come first, one on each.
  std::map<int, std::string> tools_;  // By line.
};

}  // namespace lockstep::compute
