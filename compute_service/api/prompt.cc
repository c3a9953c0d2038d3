#include "compute_service/api/prompt.h"

#include "common/base/file.h"
#include "common/base/json_access.h"
#include "common/program/semaphore.h"
#include "common/rpc/grammar_wire.h"
#include "compute_service/chat/jinja/limits.h"
#include "compute_service/chat/reasoning_effort.h"
#include "compute_service/chat/roles.h"

namespace lockstep::compute {
namespace {

// Reads a field that carries a JSON array or object. An empty field is an empty one.
template <typename Container>
absl::StatusOr<Container> ParseField(std::string_view name, const std::string& text) {
  if (text.empty()) return Container();
  ASSIGN_OR_RETURN(json::value value,
                   At(name, ParseJson(text, kDefaultMaxJsonDepth, HugeNumbers::kRefuse)));
  if constexpr (std::is_same_v<Container, json::array>) {
    if (value.is_array()) return std::move(value.get_array());
    return InvalidArgument("{}: expected a JSON array", name);
  } else {
    if (value.is_object()) return std::move(value.get_object());
    return InvalidArgument("{}: expected a JSON object", name);
  }
}

absl::StatusOr<json::object> MessageOf(const v1::Message& message) {
  RETURN_IF_ERROR(CheckFieldsAreKnown(message));
  if (message.role().empty()) return InvalidArgument("the role is missing");
  json::object object = {{"role", message.role()}, {"content", message.content()}};
  ASSIGN_OR_RETURN(const auto extra, ParseField<json::object>("extra_json", message.extra_json()));
  for (const auto& member : extra) {
    if (!object.insert(member).second) {
      return InvalidArgument("extra_json may not hold \"{}\"", std::string_view(member.key()));
    }
  }
  return object;
}

}  // namespace

absl::StatusOr<Chat> ReadChat(const v1::Chat& message, const ToolUse& use) {
  RETURN_IF_ERROR(CheckFieldsAreKnown(message));
  if (message.messages().empty()) return InvalidArgument("the chat has no messages");
  Chat chat;
  for (const v1::Message& turn : message.messages()) {
    ASSIGN_OR_RETURN(json::object object,
                     At(fmt::format("messages[{}]", chat.messages.size()), MessageOf(turn)));
    chat.messages.push_back(std::move(object));
  }
  chat.tools = use.definitions;
  chat.add_generation_prompt = !message.no_generation_prompt();
  chat.continues_final_message = message.continue_final_message();
  if (chat.continues_final_message && !ItemsOf(Member(chat.messages.back(), "tool_calls")).empty())
    return InvalidArgument("continue_final_message: the last message has tool calls");
  ASSIGN_OR_RETURN(chat.variables,
                   ParseField<json::object>("variables_json", message.variables_json()));
  return chat;
}

absl::StatusOr<ToolUse> ReadToolUse(const v1::Prompt& prompt) {
  const v1::Chat& chat = prompt.chat();
  if (!v1::ToolChoice_IsValid(chat.tool_choice())) {
    return InvalidArgument("tool_choice: {} is unknown", static_cast<int>(chat.tool_choice()));
  }
  const ToolChoice choice = chat.tool_choice() == v1::TOOL_CHOICE_NONE       ? ToolChoice::kNone
                            : chat.tool_choice() == v1::TOOL_CHOICE_REQUIRED ? ToolChoice::kRequired
                                                                             : ToolChoice::kAuto;
  ASSIGN_OR_RETURN(auto tools, ParseField<json::array>("tools_json", chat.tools_json()));
  ASSIGN_OR_RETURN(ToolUse use, ToolUse::Read(std::move(tools), choice, chat.tool_name()));
  if (const auto& names = chat.allowed_tool_names(); !names.empty())
    RETURN_IF_ERROR(use.AllowOnly({names.begin(), names.end()}));
  if (chat.no_parallel_tool_calls()) use.is_parallel = false;
  return use;
}

absl::StatusOr<PromptEncoder> PromptEncoder::Load(const std::filesystem::path& folder,
                                                  const std::string& template_file) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const Tokenizer> tokenizer, Tokenizer::Load(folder));
  if (template_file.empty()) return PromptEncoder(tokenizer, ChatTemplate::Load(folder, tokenizer));
  ASSIGN_OR_RETURN(const std::string source,
                   At("--chat-template", ReadTextFile(template_file, jinja::kMaxSourceSizeBytes)));
  ASSIGN_OR_RETURN(ChatTemplate chat, At(template_file, ChatTemplate::Parse(source, tokenizer)));
  return PromptEncoder(tokenizer, std::move(chat));
}

PromptEncoder::PromptEncoder(std::shared_ptr<const Tokenizer> tokenizer,
                             absl::StatusOr<ChatTemplate> chat)
    : tokenizer_(std::move(tokenizer)),
      template_(std::move(chat)),
      chat_format_(ChatFormat::For(*tokenizer_->vocabulary(), tool_template())),
      can_think_(template_.ok() && CanThink(template_->source())) {}

absl::StatusOr<std::vector<TokenId>> PromptEncoder::Encode(const v1::Prompt& prompt,
                                                           const ToolUse& use, AnswerSchema schema,
                                                           const std::string& date,
                                                           size_t max_token_count) const {
  RETURN_IF_ERROR(CheckFieldsAreKnown(prompt));
  switch (prompt.form_case()) {
    case v1::Prompt::kText:
      return tokenizer_->Encode(prompt.text(), {.max_token_count = max_token_count});
    case v1::Prompt::kTokenIds:
      return std::vector<TokenId>(prompt.token_ids().ids().begin(), prompt.token_ids().ids().end());
    case v1::Prompt::kChat:
      return EncodeChat(prompt, use, schema, date, max_token_count);
    case v1::Prompt::FORM_NOT_SET:
      break;
  }
  return InvalidArgument("the prompt has none of text, token_ids and chat");
}

absl::StatusOr<std::vector<TokenId>> PromptEncoder::EncodeChat(const v1::Prompt& prompt,
                                                               const ToolUse& use,
                                                               AnswerSchema schema,
                                                               const std::string& date,
                                                               size_t max_token_count) const {
  if (!template_.ok()) return InvalidArgument("{}", Message(template_.status()));
  ASSIGN_OR_RETURN(Chat chat, ReadChat(prompt.chat(), use));
  chat.date = date;
  chat.max_token_count = max_token_count;
  FitReasoningEffort(*template_, chat);
  chat_format_.NormalizeEarlierCalls(chat.messages);
  RETURN_IF_ERROR(FitRoles(*template_, chat));
  chat_format_.ShowTools(*template_, use, !schema.text.empty(), chat);
  if (!schema.text.empty() && schema.is_shown && use.may_answer()) {
    RETURN_IF_ERROR(ShowSchema(schema.text, prompt.chat().schema_description(), chat.messages));
  }
  return Render(chat);
}

absl::StatusOr<std::vector<TokenId>> PromptEncoder::Render(const Chat& chat) const {
  if (!template_.ok()) return InvalidArgument("{}", Message(template_.status()));
  absl::StatusOr<ChatPrompt> rendered = template_->Render(chat);
  RETURN_IF_ERROR(BlameRequest(rendered.status()));
  return std::move(rendered->token_ids);
}

}  // namespace lockstep::compute
