// The constraint for a request with tools: a grammar that allows either calls of those tools or an
// answer.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compute_service/chat/chat_format.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute {

struct ToolConstraint {
  // Returns nothing if the request needs only its own constraint, or none.
  static absl::StatusOr<std::optional<ToolConstraint>> Of(const v1::Generation& generation,
                                                          const ToolUse& use,
                                                          const ChatFormat& format);

  // The grammar, with the request's options for schemas.
  grammar::v1::Grammar GrammarFor(const v1::Generation& generation) const;
  // `report` is that of the grammar. The parser must not outlive this.
  std::unique_ptr<ToolCallParser> CreateParser(const grammar::v1::CompileReport& report) const;

  // The client never sees the generated grammar. So these two functions identify a schema by its
  // tool's name instead of its line in the grammar.
  absl::Status Explain(const absl::Status& compile_error) const;
  std::vector<std::string> LeftOut(const grammar::v1::CompileReport& report) const;

  ChatFormat format;
  ToolGrammar source;
  bool has_answer_schema = false;
  std::vector<std::string> left_out;  // The same as ToolUse::left_out.
};

}  // namespace lockstep::compute
