// The format of Llama 3.1 to 3.3. A reply that calls a tool is that one call and nothing else, and
// <|python_tag|> may come first:
//
//   {"name": "NAME", "parameters": ARGUMENTS}

#include "compute_service/chat/chat_format.h"
#include "compute_service/chat/earlier_calls.h"
#include "compute_service/chat/roles.h"

namespace lockstep::compute {
namespace {

bool IsLlamaTemplate(const Vocabulary& /*vocabulary*/, std::string_view chat_template) {
  return Mentions(chat_template, "<|start_header_id|>ipython") &&
         Mentions(chat_template, "\"parameters\": ");
}

void ExplainAnswer(const ToolPrompt& prompt, Chat& chat) {
  const ToolUse& use = prompt.use;
  if (!prompt.has_answer_schema || use.tools.empty() || use.choice != ToolChoice::kAuto) return;
  AddSystemText(prompt.chat_template,
                fmt::format("To answer without a function call, write:\n{}...{}",
                            prompt.syntax.before_answer, prompt.syntax.after_answer),
                chat);
}

}  // namespace

ChatFormat LlamaFormat() {
  return {
      .name = "llama",
      .matches = IsLlamaTemplate,
      .syntax =
          {.opener = "<|python_tag|>",
           .opener_pattern =
               R"(<\|python_tag\|>|\{(?:\n  |\n    |"type": "function", )?"name": "|\{(?:"type":"function",)?"name":")",
           .other_starts = {R"({"name": ")", R"({"name":")", "{\n  \"name\": \"",
                            "{\n    \"name\": \"", R"({"type": "function", "name": ")",
                            R"({"type":"function","name":")"},
           .is_whole_reply = true,
           .before_name = "{\"name\": \"",
           .after_name = "\", \"parameters\": ",
           .closer = "}",
           .before_answer = "{\"answer\": ",
           .after_answer = "}"},
      .control_token_names = {"<|python_tag|>"},
      .rewrite_earlier_calls = PairCallsWithResults,
      .show_tools = ExplainAnswer};
}

}  // namespace lockstep::compute
