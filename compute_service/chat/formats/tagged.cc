// The format of Qwen3.5 and later, Qwen3-Coder and Nemotron 3. Each argument has tags of its own,
// and a string stands between them without quotes or escapes:
//
//   <tool_call>
//   <function=NAME>
//   <parameter=KEY>
//   VALUE
//   </parameter>
//   </function>
//   </tool_call>

#include "compute_service/chat/chat_format.h"

namespace lockstep::compute {
namespace {

bool IsTaggedTemplate(const Vocabulary& /*vocabulary*/, std::string_view chat_template) {
  return Mentions(chat_template, "<tool_call>") && Mentions(chat_template, "<parameter=") &&
         Mentions(chat_template, "tool_calls");
}

}  // namespace

ChatFormat TaggedFormat() {
  return {.name = "tagged",
          .matches = IsTaggedTemplate,
          .syntax = {.opener = "<tool_call>",
                     .opener_pattern = "< ?tool_call ?>|<function=",
                     .other_starts = {"<function="},
                     .before_name = "\n<function=",
                     .notation = ArgumentNotation::kTagged,
                     .closer = "\n</tool_call>",
                     .separator = "\n",
                     .has_loose_separator = true},
          .control_token_names = {"<tool_call>", "</tool_call>"}};
}

}  // namespace lockstep::compute
