#include "compute_service/chat/chat_template.h"

#include <algorithm>

#include "common/base/file.h"
#include "common/base/hash.h"
#include "common/base/json_access.h"
#include "common/gguf/gguf_file.h"
#include "compute_service/chat/chat_variables.h"
#include "compute_service/chat/jinja/limits.h"
#include "compute_service/chat/jinja/template.h"
#include "compute_service/chat/turn_markers.h"

namespace lockstep::compute {
namespace {

using Sources = std::map<std::string, std::string>;

constexpr std::string_view kRawAdvice =
    "to do without the template, send the whole prompt as text (--raw)";
constexpr int kMaxSchemaDepth = 1024;
constexpr std::string_view kSchemaIntroduction = "Answer with JSON that follows this schema:\n";

absl::Status WithAdvice(const absl::Status& status) {
  return Error(status.code(), "the chat template: {}; {}", Message(status), kRawAdvice);
}

absl::StatusOr<Sources> ReadGgufSources(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  Sources sources;
  for (const auto& [name, key] : {std::pair{"default", "tokenizer.chat_template"},
                                  {"tool_use", "tokenizer.chat_template.tool_use"}}) {
    if (const json::value source = file.Value(key); source.is_string())
      sources[name] = StringOf(source);
  }
  return sources;
}

// As in transformers, separate template files take precedence over a template inside a JSON file.
absl::StatusOr<Sources> ReadSources(const std::filesystem::path& folder) {
  Sources sources;
  for (const auto& [name, file] : {std::pair{"default", "chat_template.jinja"},
                                   {"tool_use", "additional_chat_templates/tool_use.jinja"}}) {
    const absl::StatusOr<std::string> source =
        ReadTextFile(folder / file, jinja::kMaxSourceSizeBytes);
    if (source.ok()) sources[name] = *source;
    if (!absl::IsNotFound(source.status())) RETURN_IF_ERROR(source.status());
  }
  for (const std::string_view file : {"tokenizer_config.json", "chat_template.json"}) {
    if (!sources.empty()) break;
    ASSIGN_OR_RETURN(const json::value config, ReadOptionalJsonObject(folder / file));
    const json::value& templates = Member(config, "chat_template");
    if (templates.is_string()) sources["default"] = StringOf(templates);
    for (const json::value& named : ItemsOf(templates)) {
      sources[std::string(StringOf(Member(named, "name")))] = StringOf(Member(named, "template"));
    }
  }
  return sources;
}

}  // namespace

absl::StatusOr<ChatTemplate> ChatTemplate::Load(const std::filesystem::path& model,
                                                std::shared_ptr<const Tokenizer> tokenizer) {
  const absl::StatusOr<Sources> sources =
      IsGgufFile(model) ? ReadGgufSources(model) : ReadSources(model);
  if (!sources.ok()) return WithAdvice(sources.status());
  return Create(*sources, std::move(tokenizer));
}

absl::StatusOr<ChatTemplate> ChatTemplate::Parse(std::string_view source,
                                                 std::shared_ptr<const Tokenizer> tokenizer) {
  return Create({{"default", std::string(source)}}, std::move(tokenizer));
}

absl::StatusOr<ChatTemplate> ChatTemplate::Create(const Sources& sources,
                                                  std::shared_ptr<const Tokenizer> tokenizer) {
  if (!sources.contains("default")) {
    return InvalidArgument(
        "the model has no {}chat template; send the whole prompt as text (--raw), or use an "
        "instruction-tuned model",
        sources.empty() ? "" : "default ");
  }
  ChatTemplate result;
  result.tokenizer_ = std::move(tokenizer);
  Hasher hasher;
  for (const auto& [name, source] : sources) {
    if (name != "default" && name != "tool_use") continue;
    absl::StatusOr<jinja::Template> parsed = jinja::Template::Parse(source);
    if (!parsed.ok()) return WithAdvice(parsed.status());
    hasher.AddField(parsed->source());
    // "default" comes first, and serves for tools too unless "tool_use" follows.
    result.tool_template_ = std::make_shared<const jinja::Template>(*std::move(parsed));
    if (name == "default") result.template_ = result.tool_template_;
  }
  result.markers_ =
      FindTurnMarkers(*result.tokenizer_, std::array{result.source(), result.tool_source()});
  result.hash_ = hasher.Hex();
  return result;
}

absl::StatusOr<MarkedText> ChatTemplate::RenderText(const Chat& chat) const {
  ASSIGN_OR_RETURN(const jinja::Dict variables, ChatVariables(chat, *tokenizer_));
  absl::StatusOr<MarkedText> text =
      (chat.tools.empty() ? template_ : tool_template_)->Render(variables);
  if (text.status().code() == kRaisedByTemplate) {
    return InvalidArgument("the chat template rejects this chat: {}", Message(text.status()));
  }
  if (!text.ok()) return WithAdvice(text.status());
  return text;
}

// A mark after the last message's text shows where to cut the prompt. If the template trims the
// mark's space, it would have trimmed the text too, so that is done here, as in transformers.
absl::StatusOr<MarkedText> ChatTemplate::RenderUnfinished(Chat chat) const {
  constexpr std::string_view kMark = "LockstepContinuesHere";
  chat.add_generation_prompt = false;
  chat.messages.back().at("content").as_string().append(kMark).append(" ");
  ASSIGN_OR_RETURN(const MarkedText whole, RenderText(chat));
  const std::string_view text = whole.text();
  size_t end = text.rfind(kMark);
  if (end == std::string_view::npos)
    return InvalidArgument("continue_final_message: the chat template does not show that message");
  if (!text.substr(end + kMark.size()).starts_with(' ') &&
      chat.messages.back().at("content").get_string().size() > kMark.size() + 1) {
    end = text.substr(0, end).find_last_not_of(" \t\r\n") + 1;
  }
  return whole.Slice({0, end});
}

absl::StatusOr<ChatPrompt> ChatTemplate::Render(const Chat& chat) const {
  ASSIGN_OR_RETURN(const MarkedText text,
                   chat.continues_final_message ? RenderUnfinished(chat) : RenderText(chat));
  const std::span<const TokenId> markers(markers_.data(),
                                         chat.may_spell_markers ? 0 : markers_.size());
  ASSIGN_OR_RETURN(std::vector<TokenId> token_ids,
                   tokenizer_->EncodeChat(text, markers, chat.max_token_count));
  return ChatPrompt{.text = text.text(), .token_ids = std::move(token_ids)};
}

std::string_view ChatTemplate::source() const { return template_->source(); }

std::string_view ChatTemplate::tool_source() const { return tool_template_->source(); }

absl::Status ShowSchema(std::string_view schema_text, std::string_view description,
                        json::array& messages) {
  ASSIGN_OR_RETURN(const json::value schema,
                   At("the schema", ParseJson(schema_text, kMaxSchemaDepth)));
  const std::string notice = fmt::format("{}{}{}{}", kSchemaIntroduction, WriteJson(schema),
                                         description.empty() ? "" : "\n", description);
  const auto last = std::find_if(
      messages.rbegin(), messages.rend(),
      [](const json::value& message) { return StringOf(Member(message, "role")) == "user"; });
  if (last == messages.rend()) {
    messages.push_back({{"role", "user"}, {"content", notice}});
    return absl::OkStatus();
  }
  json::value& content = last->get_object()["content"];
  if (content.is_array()) {
    json::array& parts = content.get_array();
    parts.insert(parts.begin(), json::object{{"type", "text"}, {"text", notice + "\n\n"}});
  } else if (content.is_string() || content.is_null()) {
    const std::string_view text = StringOf(content);
    content = fmt::format("{}{}{}", notice, text.empty() ? "" : "\n\n", text);
  } else {
    return InvalidArgument("a message's \"content\" is a string or a list of parts");
  }
  return absl::OkStatus();
}

}  // namespace lockstep::compute
