// The format of Mistral Small 3.2 and later, Ministral 3, Magistral and Devstral. Some of them
// write an id after the name:
//
//   [THINK]REASONING[/THINK][TOOL_CALLS]NAME[CALL_ID]ID[ARGS]ARGUMENTS

#include "compute_service/chat/chat_format.h"

namespace lockstep::compute {
namespace {

bool IsMistralTemplate(const Vocabulary& /*vocabulary*/, std::string_view chat_template) {
  return Mentions(chat_template, "[TOOL_CALLS]") && Mentions(chat_template, "[ARGS]");
}

}  // namespace

ChatFormat MistralFormat() {
  return {.name = "mistral",
          .matches = IsMistralTemplate,
          .syntax = {.opener = "[TOOL_CALLS]",
                     .opener_pattern = R"(\[TOOL_CALLS\])",
                     .after_name = "[ARGS]",
                     .id_token = "[CALL_ID]"},
          .control_token_names = {"[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"},
          .needs_short_ids = true,
          .reasoning_tags = ReasoningTags{.open = "[THINK]", .close = "[/THINK]"}};
}

}  // namespace lockstep::compute
