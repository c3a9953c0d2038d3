#include "compute_service/server/http/order.h"

#include <array>
#include <sstream>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "compute_service/api/request_fields.h"

namespace lockstep::compute::http {
namespace {

constexpr size_t kMaxPromptCount = 128;
constexpr size_t kMaxCopiedSizeBytes = 16 << 20;  // Each prompt gets a copy of the other fields.
constexpr int kDefaultCompletionTokenCount = 16;  // OpenAI's.

constexpr auto kCommonFields = std::to_array<std::string_view>(
    {"model", "stream", "stream_options", "response_format", "structured_outputs", "receipt",
     // These say nothing about the output.
     "user", "metadata", "safety_identifier", "prompt_cache_key"});
constexpr auto kChatFields = std::to_array<std::string_view>(
    {"max_completion_tokens", "top_logprobs", "chat_template_kwargs", "reasoning_effort"});
constexpr auto kCompletionFields = std::to_array<std::string_view>({"prompt", "echo"});

// Clients send these without meaning anything by them.
bool AsksForNothing(std::string_view name, const json::value& value) {
  return value.is_null() || ((name == "store" || name == "echo") && value == false) ||
         (name == "best_of" && value == 1) || (name == "suffix" && value == "") ||
         (name == "service_tier" && (value == "auto" || value == "default")) ||
         (name == "modalities" && value == json::array({"text"}));
}

absl::Status CheckNames(Route route, const json::object& request) {
  for (const auto& member : request) {
    const auto is_in = [&](FieldNames names) {
      return std::ranges::count(names, std::string_view(member.key())) > 0;
    };
    const bool is_own = route == Route::kChat ? is_in(kChatFields) || is_in(ConversationFields())
                                              : is_in(kCompletionFields);
    if (!is_own && !is_in(kCommonFields) && !is_in(SettingFields()) && !is_in(SpellingFields()) &&
        !AsksForNothing(member.key(), member.value())) {
      return InvalidArgument("{}: this option is not supported here", Excerpt(member.key(), 100));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckMembers(const json::value& value, std::initializer_list<std::string_view> names) {
  for (const auto& member : MembersOf(value)) {
    if (!member.value().is_null() &&
        std::ranges::count(names, std::string_view(member.key())) == 0) {
      return InvalidArgument("{} is not supported", Excerpt(member.key(), 100));
    }
  }
  return absl::OkStatus();
}

absl::Status ReadResponseFormat(const json::value& format, v1::Generation& out) {
  RETURN_IF_ERROR(CheckMembers(
      format, {"type", Member(format, "type") == "json_schema" ? "json_schema" : "type"}));
  RETURN_IF_ERROR(At("json_schema", CheckMembers(Member(format, "json_schema"),
                                                 {"schema", "name", "description", "strict"})));
  const json::value& type = Member(format, "type");
  if (type == "json_object") {
    out.mutable_constraint()->set_json_schema(R"({"type":"object"})");
  } else if (type == "json_schema") {
    const json::value& schema = Member(Member(format, "json_schema"), "schema");
    if (!schema.is_object() && !schema.is_bool())
      return At("json_schema.schema", Expected("a JSON Schema", schema));
    out.mutable_constraint()->set_json_schema(WriteJson(schema));
  } else if (type != "text") {
    return Expected(R"(an object whose type is "text", "json_object" or "json_schema")", format);
  }
  return absl::OkStatus();
}

// GBNF has a line that begins with a name and "::=", and Lark has none.
bool IsGbnf(const std::string& grammar) {
  std::istringstream lines(grammar);
  for (std::string line; std::getline(lines, line);) {
    const size_t mark = line.find_first_of(":\"/#");
    if (mark != std::string::npos && line.compare(mark, 3, "::=") == 0) return true;
  }
  return false;
}

absl::Status ReadStructure(std::string_view kind, const json::value& value,
                           grammar::v1::Grammar& out) {
  if (kind == "json") {
    out.set_json_schema(value.is_string() ? std::string(StringOf(value)) : WriteJson(value));
  } else if (kind == "json_object" && value == true) {
    out.set_json_schema(R"({"type":"object"})");
  } else if (kind == "regex") {
    ASSIGN_OR_RETURN(*out.mutable_regex(), As<std::string>(value));
  } else if (kind == "grammar") {
    ASSIGN_OR_RETURN(const std::string text, As<std::string>(value));
    IsGbnf(text) ? out.set_gbnf(text) : out.set_lark(text);
  } else if (kind == "choice") {
    ASSIGN_OR_RETURN(const auto texts, As<std::vector<std::string>>(value));
    out.mutable_choice()->mutable_texts()->Add(texts.begin(), texts.end());
  } else {
    return InvalidArgument("this option is not supported");
  }
  return absl::OkStatus();
}

absl::Status ReadStructures(const json::value& structures, v1::Generation& out) {
  if (!structures.is_object())
    return Expected("an object with json, regex, choice or grammar", structures);
  for (const auto& member : structures.get_object()) {
    if (member.value().is_null() || (member.value() == false && member.key() != "json")) continue;
    grammar::v1::Grammar constraint;
    RETURN_IF_ERROR(
        At(Excerpt(member.key(), 100), ReadStructure(member.key(), member.value(), constraint)));
    if (out.has_constraint())
      return InvalidArgument("a request takes one constraint, response_format included");
    *out.mutable_constraint() = std::move(constraint);
  }
  return absl::OkStatus();
}

absl::Status ReadConstraint(const json::object& request, v1::Generation& out) {
  if (const json::value* format = Find(request, "response_format")) {
    RETURN_IF_ERROR(At("response_format", ReadResponseFormat(*format, out)));
  }
  if (const json::value* structures = Find(request, "structured_outputs")) {
    RETURN_IF_ERROR(At("structured_outputs", ReadStructures(*structures, out)));
  }
  return ReadSchemaOptions(request, out);
}

absl::Status ReadStreaming(const json::object& request, Order& order) {
  RETURN_IF_ERROR(ReadInto(request, "stream", order.is_streamed));
  const json::value* options = Find(request, "stream_options");
  if (options == nullptr) return absl::OkStatus();
  if (!options->is_object()) return At("stream_options", Expected("an object", *options));
  for (const auto& member : options->get_object()) {
    if (member.key() != "include_usage" && !member.value().is_null() && member.value() != false) {
      return InvalidArgument("stream_options: {} is not supported", Excerpt(member.key(), 100));
    }
  }
  return At("stream_options",
            ReadInto(options->get_object(), "include_usage", order.streams_usage));
}

// Gives the fields that differ from a batch line's their form there.
absl::Status RespellChat(json::object& request) {
  bool wants_logprobs = false;
  std::optional<int> top_count;
  RETURN_IF_ERROR(ReadInto(request, "logprobs", wants_logprobs));
  RETURN_IF_ERROR(Read<int>(request, "top_logprobs", [&](int n) { top_count = n; }));
  if (top_count.value_or(0) != 0 && !wants_logprobs)
    return InvalidArgument("top_logprobs: it needs logprobs to be true");
  request["logprobs"] = wants_logprobs ? json::value(top_count.value_or(0)) : json::value();
  const json::value* older = Find(request, "max_tokens");
  if (const json::value* newer = Find(request, "max_completion_tokens");
      older && newer && *older != *newer) {
    return InvalidArgument("max_completion_tokens: it differs from max_tokens; give one of them");
  }
  return Read<int>(request, "max_completion_tokens", [&](int n) { request["max_tokens"] = n; });
}

absl::Status ReadChat(const json::object& request, v1::Generation& out) {
  if (Find(request, "messages") == nullptr)
    return InvalidArgument("messages: this field is required");
  v1::Chat& chat = *out.mutable_prompt()->mutable_chat();
  RETURN_IF_ERROR(ReadConversation(request, chat));
  if (const json::value* format = Find(request, "response_format")) {
    if (const json::object* named = Member(*format, "json_schema").if_object()) {
      RETURN_IF_ERROR(At("response_format",
                         ReadInto(*named, "description", *chat.mutable_schema_description())));
    }
  }
  json::object variables;
  if (const json::value* given = Find(request, "chat_template_kwargs")) {
    if (!given->is_object()) return At("chat_template_kwargs", Expected("an object", *given));
    variables = given->get_object();
  }
  if (const json::value* effort = Find(request, "reasoning_effort")) {
    if (*effort == "none") {
      variables.emplace("enable_thinking", false);
      out.set_max_reasoning_tokens(0);
    } else if (*effort == "low" || *effort == "medium" || *effort == "high") {
      variables["reasoning_effort"] = *effort;
    } else {
      return At("reasoning_effort", Expected("none, low, medium or high", *effort));
    }
  }
  if (!variables.empty()) chat.set_variables_json(WriteJson(variables));
  return absl::OkStatus();
}

absl::Status ReadPrompts(const json::value& given, const v1::Generation& common, Order& order) {
  const std::span<const json::value> items = ItemsOf(given);
  const std::span<const json::value> prompts =
      items.empty() || items[0].is_number() ? std::span(&given, 1) : items;
  if (prompts.size() > kMaxPromptCount)
    return InvalidArgument("there are {}; the limit is {}", prompts.size(), kMaxPromptCount);
  if ((prompts.size() - 1) * common.ByteSizeLong() > kMaxCopiedSizeBytes) {
    return InvalidArgument(
        "{} prompts with {} bytes of constraint and settings pass {} bytes; send fewer at once",
        prompts.size(), common.ByteSizeLong(), kMaxCopiedSizeBytes);
  }
  for (const json::value& prompt : prompts) {
    v1::Prompt& out = *order.generations.emplace_back(common).mutable_prompt();
    if (prompt.is_array()) {
      ASSIGN_OR_RETURN(const auto ids, As<std::vector<int>>(prompt));
      out.mutable_token_ids()->mutable_ids()->Add(ids.begin(), ids.end());
    } else {
      ASSIGN_OR_RETURN(*out.mutable_text(), As<std::string>(prompt));
    }
  }
  return absl::OkStatus();
}

absl::Status ReadCompletion(const json::object& request, v1::Generation common, Order& order) {
  if (!common.has_max_tokens() && !common.has_constraint()) {
    common.set_max_tokens(std::max(kDefaultCompletionTokenCount, common.min_tokens()));
  }
  RETURN_IF_ERROR(ReadInto(request, "echo", order.echoes));
  if (order.echoes && common.has_logprobs() && order.is_streamed)
    return InvalidArgument("echo: with logprobs it cannot be streamed");
  if (order.echoes &&
      (common.has_logprobs() || (common.has_max_tokens() && common.max_tokens() == 0))) {
    common.set_prompt_logprobs(std::max(common.logprobs(), common.prompt_logprobs()));
  }
  const json::value* prompt = Find(request, "prompt");
  if (prompt == nullptr) return InvalidArgument("prompt: this field is required");
  return At("prompt", ReadPrompts(*prompt, common, order));
}

}  // namespace

absl::StatusOr<Order> Order::Read(Route route, json::object request) {
  RETURN_IF_ERROR(CheckNames(route, request));
  Order order = {.route = route};
  RETURN_IF_ERROR(ReadStreaming(request, order));
  if (route == Route::kChat) RETURN_IF_ERROR(RespellChat(request));
  if (json::value* seed = request.if_contains("seed"); seed != nullptr && seed->is_int64()) {
    *seed = static_cast<uint64_t>(seed->get_int64());  // OpenAI's may be negative.
  }
  v1::Generation generation;
  RETURN_IF_ERROR(ReadSettings(request, generation));
  if (generation.top_k() == -1) generation.set_top_k(0);  // As vLLM's clients turn it off.
  RETURN_IF_ERROR(ReadConstraint(request, generation));
  RETURN_IF_ERROR(
      lockstep::Read<bool>(request, "receipt", [&](bool on) { generation.set_receipt(on); }));
  if (route == Route::kChat) {
    RETURN_IF_ERROR(ReadChat(request, order.generations.emplace_back(std::move(generation))));
  } else {
    RETURN_IF_ERROR(ReadCompletion(request, std::move(generation), order));
  }
  return order;
}

}  // namespace lockstep::compute::http
