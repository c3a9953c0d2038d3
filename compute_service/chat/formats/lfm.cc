// The format of LFM2 and LFM2.5, whose calls are a list in Python's syntax:
//
//   <|tool_call_start|>[NAME(KEY="TEXT", KEY=True), NAME()]<|tool_call_end|>

#include "compute_service/chat/chat_format.h"

namespace lockstep::compute {
namespace {

// Some of these templates do not write calls, and so do not name the tokens.
bool IsLfmTemplate(const Vocabulary& /*vocabulary*/, std::string_view chat_template) {
  return Mentions(chat_template, "<|tool_call_start|>") ||
         (Mentions(chat_template, "List of tools: ") && Mentions(chat_template, "<|im_start|>"));
}

}  // namespace

ChatFormat LfmFormat() {
  return {.name = "lfm",
          .matches = IsLfmTemplate,
          .syntax = {.opener = "<|tool_call_start|>",
                     .opener_pattern = R"(<\|tool_call_start\|>)",
                     .list_start = "[",
                     .list_end = "]<|tool_call_end|>",
                     .notation = ArgumentNotation::kPython,
                     .separator = ", "},
          .control_token_names = {"<|tool_call_start|>", "<|tool_call_end|>"}};
}

}  // namespace lockstep::compute
