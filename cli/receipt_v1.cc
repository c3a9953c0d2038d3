#include "cli/receipt_v1.h"

#include <algorithm>

#include "common/base/json_access.h"
#include "compute_service/chat/tool_prompt.h"

namespace lockstep {
namespace {

using compute::CallStyle;
using compute::CallSyntax;
using compute::Chat;
using compute::ToolUse;

std::string PlainInstructions(const ToolUse& use, bool has_answer_schema) {
  std::string text = "You have these tools:\n";
  for (const compute::Tool& tool : use.tools) {
    text += WriteJson(
        {{"tool", tool.name}, {"description", tool.description}, {"parameters", tool.parameters}});
    text += '\n';
  }
  text += "To call a tool, write a line like this:\n{\"tool\": \"NAME\", \"arguments\": {...}}";
  if (has_answer_schema && use.may_answer()) text += "\nTo answer, write:\n{\"answer\": ...}";
  return text;
}

void ShowToolsAsThen(const CallSyntax& syntax, const ToolUse& use, bool has_answer_schema,
                     Chat& chat) {
  compute::ShowEarlierCalls(syntax, chat.messages);
  if (syntax.style == CallStyle::kHarmony) {
    for (json::value& tool : chat.tools) tool.at("function").as_object().emplace("description", "");
  }
  if (syntax.style != CallStyle::kPlain) return;
  chat.tools.clear();
  if (use.tools.empty() || use.choice == compute::ToolChoice::kNone) return;
  auto* first = std::ranges::find_if(
      chat.messages, [](const json::value& each) { return Member(each, "role") == "user"; });
  if (first == chat.messages.end())
    first = &chat.messages.emplace_back(json::object{{"role", "user"}, {"content", ""}});
  first->at("content").as_string().insert(0, PlainInstructions(use, has_answer_schema) + "\n\n");
}

absl::StatusOr<std::vector<TokenId>> EncodeChat(const compute::PromptEncoder& prompts,
                                                const compute::v1::Generation& generation,
                                                const std::string& date) {
  ASSIGN_OR_RETURN(Chat chat, compute::ReadChat(generation.prompt().chat()));
  ASSIGN_OR_RETURN(const ToolUse use, compute::ReadToolUse(generation.prompt()));
  chat.date = date;
  chat.may_spell_markers = true;
  const std::string& schema = generation.constraint().json_schema();
  ShowToolsAsThen(prompts.call_syntax(), use, !schema.empty(), chat);
  if (!schema.empty() && !generation.hide_schema() && use.may_answer()) {
    RETURN_IF_ERROR(compute::ShowSchema(schema, "", chat.messages));
  }
  return prompts.Render(chat);
}

}  // namespace

absl::StatusOr<compute::ResolvedRequest> ResolveVersion1(
    const compute::ServedModel& model, const compute::v1::Generation& generation) {
  const compute::PromptEncoder& prompts = model.prompts();
  compute::ResolvedRequest resolved = {.request = compute::SettingsOf(generation),
                                       .scores_end_tokens = false};
  compute::Request& request = resolved.request;
  request.may_force_end = !generation.no_forced_end();
  request.end_token = {.closes_thinking = false, .is_optional = false};

  // Free text could hold anything but the opener of a call, spelled just so.
  CallSyntax syntax = prompts.call_syntax();
  syntax.max_opener_gap_bytes = 0;
  syntax.opener_pattern = syntax.style == CallStyle::kTags ? "<tool_call>" : R"(\{"tool":)";
  RETURN_IF_ERROR(compute::ResolveConstraint(generation, syntax, resolved));
  if (resolved.constraint) {
    resolved.constraint->set_literal_schema(true);
    resolved.constraint->set_reading_version(1);
  }

  if (!generation.prompt().has_chat()) {
    ASSIGN_OR_RETURN(request.prompt, prompts.Encode(generation.prompt(), {}, kVersion1Date));
    return resolved;
  }
  const std::string& date = generation.prompt().chat().date();
  resolved.date = date.empty() ? kVersion1Date : date;
  request.reply_form.may_open_thinking = true;
  ASSIGN_OR_RETURN(request.prompt, EncodeChat(prompts, generation, resolved.date));
  return resolved;
}

}  // namespace lockstep
