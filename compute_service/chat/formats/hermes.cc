// The Hermes format, which Qwen2.5, Qwen3, Granite 4 and SmolLM3 use. The model's template shows
// the tools, and a call is JSON between tags:
//
//   <tool_call>
//   {"name": "NAME", "arguments": ARGUMENTS}
//   </tool_call>

#include "compute_service/chat/chat_format.h"

namespace lockstep::compute {
namespace {

bool IsHermesTemplate(const Vocabulary& /*vocabulary*/, std::string_view chat_template) {
  const auto has = [&](std::string_view part) { return Mentions(chat_template, part); };
  // Templates with these two use the same tags, around arguments that are not JSON.
  return has("<tool_call>") && !has("<function=") && !has("<arg_key>");
}

}  // namespace

ChatFormat HermesFormat() {
  return {.name = "hermes",
          .priority = 1,
          .matches = IsHermesTemplate,
          .syntax = {.opener = "<tool_call>",
                     .opener_pattern = "< ?tool_call ?>",
                     .before_name = "\n{\"name\": \"",
                     .after_name = "\", \"arguments\": ",
                     .closer = "}\n</tool_call>",
                     .separator = "\n"},
          .control_token_names = {"<tool_call>", "</tool_call>"}};
}

}  // namespace lockstep::compute
