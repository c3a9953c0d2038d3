// The format of Granite 3. Granite 4 uses the Hermes format.
//
//   <|tool_call|>[{"name": "NAME", "arguments": ARGUMENTS}, ...]

#include "compute_service/chat/chat_format.h"

namespace lockstep::compute {
namespace {

bool IsGraniteTemplate(const Vocabulary& /*vocabulary*/, std::string_view chat_template) {
  return Mentions(chat_template, "<|tool_call|>") && Mentions(chat_template, "<|start_of_role|>");
}

}  // namespace

ChatFormat GraniteFormat() {
  return {.name = "granite",
          .matches = IsGraniteTemplate,
          .syntax = {.opener = "<|tool_call|>",
                     .opener_pattern = R"(<\|tool_call\|>)",
                     .list_start = "[",
                     .list_end = "]",
                     .before_name = "{\"name\": \"",
                     .after_name = "\", \"arguments\": ",
                     .closer = "}",
                     .separator = ", "},
          .control_token_names = {"<|tool_call|>"}};
}

}  // namespace lockstep::compute
