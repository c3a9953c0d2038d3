#include "compute_service/api/receipt_v1.h"

#include <algorithm>

#include "common/base/json_access.h"
#include "compute_service/chat/chat_format.h"

namespace lockstep::compute {
namespace {

std::string PlainInstructions(const ToolUse& use, bool has_answer_schema) {
  std::string text = "You have these tools:\n";
  for (const Tool& tool : use.tools) {
    text += WriteJson(
        {{"tool", tool.name}, {"description", tool.description}, {"parameters", tool.parameters}});
    text += '\n';
  }
  text += "To call a tool, write a line like this:\n{\"tool\": \"NAME\", \"arguments\": {...}}";
  if (has_answer_schema && use.may_answer()) text += "\nTo answer, write:\n{\"answer\": ...}";
  return text;
}

ChatFormat FormatAsThen(const PromptEncoder& prompts) {
  return ChatFormat::For(
      *prompts.tokenizer().vocabulary(), prompts.tool_template(), [](const ChatFormat& format) {
        return format.name == "harmony" || format.name == "hermes" || format.name == "plain";
      });
}

void ShowToolsAsThen(const ChatFormat& format, const ToolUse& use, bool has_answer_schema,
                     Chat& chat) {
  format.ShowEarlierCalls(chat.messages);
  if (format.name == "harmony") {
    for (json::value& tool : chat.tools) tool.at("function").as_object().emplace("description", "");
  }
  if (format.name != "plain") return;
  chat.tools.clear();
  if (use.tools.empty() || use.choice == ToolChoice::kNone) return;
  auto* first = std::ranges::find_if(
      chat.messages, [](const json::value& each) { return Member(each, "role") == "user"; });
  if (first == chat.messages.end())
    first = &chat.messages.emplace_back(json::object{{"role", "user"}, {"content", ""}});
  first->at("content").as_string().insert(0, PlainInstructions(use, has_answer_schema) + "\n\n");
}

absl::StatusOr<std::vector<TokenId>> EncodeChat(const PromptEncoder& prompts,
                                                const v1::Generation& generation,
                                                const ToolUse& use, const std::string& date) {
  ASSIGN_OR_RETURN(Chat chat, ReadChat(generation.prompt().chat(), use));
  chat.date = date;
  chat.may_spell_markers = true;
  const std::string& schema = generation.constraint().json_schema();
  ShowToolsAsThen(FormatAsThen(prompts), use, !schema.empty(), chat);
  if (!schema.empty() && !generation.hide_schema() && use.may_answer()) {
    RETURN_IF_ERROR(ShowSchema(schema, "", chat.messages));
  }
  return prompts.Render(chat);
}

}  // namespace

absl::StatusOr<ResolvedRequest> ResolveVersion1(const ServedModel& model,
                                                const v1::Generation& generation) {
  const PromptEncoder& prompts = model.prompts();
  ResolvedRequest resolved = {.request = SettingsOf(generation), .scores_end_tokens = false};
  Request& request = resolved.request;
  request.may_force_end = !generation.no_forced_end();
  request.reply_form.knows_own_tags = false;
  request.end_token = {.closes_thinking = false, .is_optional = false};

  // In version 1, free text could contain anything except this exact opening marker of a tool call.
  ChatFormat format = FormatAsThen(prompts);
  format.syntax.max_opener_gap_bytes = 0;
  format.syntax.opener_pattern = format.name == "hermes" ? "<tool_call>" : R"(\{"tool":)";
  ASSIGN_OR_RETURN(const ToolUse use, ReadToolUse(generation.prompt()));
  RETURN_IF_ERROR(ResolveConstraint(generation, use, format, resolved));
  if (resolved.constraint) {
    resolved.constraint->set_literal_schema(true);
    resolved.constraint->set_reading_version(1);
  }

  if (!generation.prompt().has_chat()) {
    ASSIGN_OR_RETURN(request.prompt, prompts.Encode(generation.prompt(), use, {}, kVersion1Date));
    return resolved;
  }
  const std::string& date = generation.prompt().chat().date();
  resolved.date = date.empty() ? kVersion1Date : date;
  request.reply_form.may_open_thinking = true;
  ASSIGN_OR_RETURN(request.prompt, EncodeChat(prompts, generation, use, resolved.date));
  return resolved;
}

}  // namespace lockstep::compute
