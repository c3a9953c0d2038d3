// The format of Mistral 7B v0.3, Nemo, Mixtral and Mistral Small before 3.2. The id is optional:
//
//   [TOOL_CALLS][{"name": "NAME", "arguments": ARGUMENTS, "id": "ID"}, ...]

#include "compute_service/chat/chat_format.h"

namespace lockstep::compute {
namespace {

bool IsMistralListTemplate(const Vocabulary& /*vocabulary*/, std::string_view chat_template) {
  return Mentions(chat_template, "[TOOL_CALLS]") && !Mentions(chat_template, "[ARGS]");
}

}  // namespace

ChatFormat MistralListFormat() {
  return {.name = "mistral_list",
          .matches = IsMistralListTemplate,
          .syntax = {.opener = "[TOOL_CALLS]",
                     .opener_pattern = R"(\[TOOL_CALLS\])",
                     .list_start = "[",
                     .list_end = "]",
                     .before_name = "{\"name\": \"",
                     .after_name = "\", \"arguments\": ",
                     .closer = "}",
                     .separator = ", ",
                     .has_id_member = true},
          .control_token_names = {"[TOOL_CALLS]"},
          .needs_short_ids = true};
}

}  // namespace lockstep::compute
