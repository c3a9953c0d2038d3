// Splits a reply that was written under a ToolGrammar into its text and its tool calls, while it is
// being generated. Not thread-safe.

#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compute_service/chat/argument_reader.h"
#include "compute_service/chat/call_syntax.h"

namespace lockstep::compute {

class ToolCallParser {
 public:
  struct CallPart {
    int index = 0;
    std::string name;  // Whole, in a call's first part.
    std::string arguments;
  };
  struct Parts {
    std::string text;
    std::vector<CallPart> calls;
  };

  virtual ~ToolCallParser() = default;

  // `text` is what the token has added to the streamed answer.
  virtual Parts Read(TokenId token, std::string_view text) = 0;
  virtual bool is_in_call() const = 0;
  // Once the answer has ended: the text that was held back because it could have begun a call.
  virtual std::string TakeRest() = 0;
};

using ArgumentTypesByTool = std::map<std::string, ArgumentTypes>;

// `syntax` must outlive the parser.
std::unique_ptr<ToolCallParser> CreateCallParser(const CallSyntax& syntax, bool has_answer_schema,
                                                 ArgumentTypesByTool types);

}  // namespace lockstep::compute
