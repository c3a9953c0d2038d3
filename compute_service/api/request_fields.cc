#include "compute_service/api/request_fields.h"

#include <array>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "common/program/flags.h"

namespace lockstep::compute {
namespace {

// Takes a string, or a list of text parts as OpenAI's API has them.
absl::StatusOr<std::string> ContentOf(const json::value& content) {
  if (!content.is_array()) return As<std::string>(content);
  std::string text;
  for (const json::value& part : content.get_array()) {
    if (!Member(part, "text").is_string()) return Expected("a part with text", part);
    text += StringOf(Member(part, "text"));
  }
  return text;
}

absl::Status ReadMessage(const json::value& value, v1::Message& message) {
  if (!value.is_object()) return Expected("an object with a role and content", value);
  const json::object& object = value.get_object();
  RETURN_IF_ERROR(ReadInto(object, "role", *message.mutable_role()));
  if (const json::value* content = Find(object, "content")) {
    ASSIGN_OR_RETURN(*message.mutable_content(), At("content", ContentOf(*content)));
  } else if (Find(object, "tool_calls") == nullptr) {
    return InvalidArgument("the content is missing");
  }
  if (const json::value* calls = Find(object, "tool_calls");
      calls != nullptr && !calls->is_array()) {
    return At("tool_calls", Expected("a list", *calls));
  }
  json::object extra;
  for (const auto& member : object) {
    if (member.key() != "role" && member.key() != "content" && !member.value().is_null())
      extra.insert(member);
  }
  if (!extra.empty()) message.set_extra_json(WriteJson(extra));
  return absl::OkStatus();
}

absl::Status ReadToolChoice(const json::value& choice, v1::Chat& chat) {
  const std::string_view name = StringOf(Member(Member(choice, "function"), "name"));
  if (choice == "none") {
    chat.set_tool_choice(v1::TOOL_CHOICE_NONE);
  } else if (choice == "required") {
    chat.set_tool_choice(v1::TOOL_CHOICE_REQUIRED);
  } else if (!name.empty()) {
    chat.set_tool_name(std::string(name));
  } else if (choice != "auto") {
    return Expected(
        R"("auto", "none", "required" or {"type": "function", "function": {"name": NAME}})",
        choice);
  }
  return absl::OkStatus();
}

absl::Status ReadBiases(const json::value& biases, v1::Generation& out) {
  if (!biases.is_object()) return Expected("an object such as {\"42\": -100}", biases);
  for (const auto& member : biases.get_object()) {
    ASSIGN_OR_RETURN(const int token, ParseNumber(std::string_view(member.key()), 0, INT32_MAX));
    ASSIGN_OR_RETURN((*out.mutable_logit_bias())[token], As<float>(member.value()));
  }
  return absl::OkStatus();
}

absl::Status ReadTokenRules(const json::object& request, v1::Generation& out) {
  RETURN_IF_ERROR(Read<int>(request, "min_tokens", [&](int n) { out.set_min_tokens(n); }));
  RETURN_IF_ERROR(
      Read<float>(request, "presence_penalty", [&](float x) { out.set_presence_penalty(x); }));
  RETURN_IF_ERROR(
      Read<float>(request, "frequency_penalty", [&](float x) { out.set_frequency_penalty(x); }));
  RETURN_IF_ERROR(
      Read<float>(request, "repetition_penalty", [&](float x) { out.set_repetition_penalty(x); }));
  if (const json::value* biases = Find(request, "logit_bias")) {
    RETURN_IF_ERROR(At("logit_bias", ReadBiases(*biases, out)));
  }
  return Read<std::vector<int>>(request, "stop_token_ids", [&](const std::vector<int>& ids) {
    out.mutable_stop_token_ids()->Add(ids.begin(), ids.end());
  });
}

absl::Status ReadSpelling(const json::object& request, grammar::v1::Grammar& constraint) {
  RETURN_IF_ERROR(
      Read<bool>(request, "any_key_order", [&](bool on) { constraint.set_any_key_order(on); }));
  RETURN_IF_ERROR(Read<bool>(request, "lenient", [&](bool on) { constraint.set_lenient(on); }));
  RETURN_IF_ERROR(
      Read<bool>(request, "literal_schema", [&](bool on) { constraint.set_literal_schema(on); }));
  RETURN_IF_ERROR(Read<int>(request, "max_whitespace_bytes",
                            [&](int n) { constraint.set_max_whitespace_bytes(n); }));
  return Read<int>(request, "max_digit_count", [&](int n) { constraint.set_max_digit_count(n); });
}

}  // namespace

FieldNames ConversationFields() {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"messages", "tools", "tool_choice", "parallel_tool_calls",
                                       "lenient_tools", "date", "schema_description"});
  return kNames;
}

absl::Status ReadConversation(const json::object& request, v1::Chat& chat) {
  if (const json::value* messages = Find(request, "messages")) {
    if (ItemsOf(*messages).empty())
      return At("messages", Expected("a list of messages", *messages));
    for (size_t i = 0; const json::value& message : ItemsOf(*messages)) {
      RETURN_IF_ERROR(
          At(fmt::format("messages[{}]", i++), ReadMessage(message, *chat.add_messages())));
    }
  }
  if (const json::value* tools = Find(request, "tools")) {
    if (!tools->is_array()) return At("tools", Expected("a list", *tools));
    chat.set_tools_json(WriteJson(*tools));
  }
  if (const json::value* choice = Find(request, "tool_choice")) {
    RETURN_IF_ERROR(At("tool_choice", ReadToolChoice(*choice, chat)));
  }
  RETURN_IF_ERROR(Read<bool>(request, "parallel_tool_calls",
                             [&](bool on) { chat.set_no_parallel_tool_calls(!on); }));
  RETURN_IF_ERROR(
      Read<bool>(request, "lenient_tools", [&](bool on) { chat.set_lenient_tools(on); }));
  RETURN_IF_ERROR(ReadInto(request, "schema_description", *chat.mutable_schema_description()));
  return ReadInto(request, "date", *chat.mutable_date());
}

FieldNames SpellingFields() {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"any_key_order", "lenient", "literal_schema", "max_whitespace_bytes", "max_digit_count"});
  return kNames;
}

absl::Status ReadSchemaOptions(const json::object& request, v1::Generation& out) {
  grammar::v1::Grammar options;
  RETURN_IF_ERROR(ReadSpelling(request, options));
  const json::value* tools = Find(request, "tools");
  if (out.has_constraint() || (tools != nullptr && !ItemsOf(*tools).empty())) {
    if (options.ByteSizeLong() > 0) out.mutable_constraint()->MergeFrom(options);
    return absl::OkStatus();
  }
  for (const std::string_view name : SpellingFields()) {
    const json::value* value = Find(request, name);
    if (value != nullptr && *value != false && name != "literal_schema") {
      return InvalidArgument("{}: there is no JSON Schema, and no tool", name);
    }
  }
  return absl::OkStatus();
}

FieldNames SettingFields() {
  static constexpr auto kNames = std::to_array<std::string_view>({"hide_schema",
                                                                  "max_tokens",
                                                                  "temperature",
                                                                  "top_k",
                                                                  "top_p",
                                                                  "min_p",
                                                                  "seed",
                                                                  "stop",
                                                                  "logprobs",
                                                                  "forced_end",
                                                                  "no_forced_end",
                                                                  "max_reasoning_tokens",
                                                                  "min_tokens",
                                                                  "stop_token_ids",
                                                                  "logit_bias",
                                                                  "presence_penalty",
                                                                  "frequency_penalty",
                                                                  "repetition_penalty",
                                                                  "n",
                                                                  "sample_index",
                                                                  "prompt_logprobs",
                                                                  "choice_probabilities",
                                                                  "cache_salt"});
  return kNames;
}

absl::Status ReadSettings(const json::object& request, v1::Generation& out) {
  RETURN_IF_ERROR(ReadTokenRules(request, out));
  RETURN_IF_ERROR(Read<int>(request, "n", [&](int n) { out.set_n(n); }));
  RETURN_IF_ERROR(
      Read<uint32_t>(request, "sample_index", [&](uint32_t n) { out.set_sample_index(n); }));
  RETURN_IF_ERROR(
      Read<int>(request, "prompt_logprobs", [&](int n) { out.set_prompt_logprobs(n); }));
  RETURN_IF_ERROR(Read<bool>(request, "choice_probabilities",
                             [&](bool on) { out.set_choice_probabilities(on); }));
  RETURN_IF_ERROR(ReadInto(request, "cache_salt", *out.mutable_cache_salt()));
  RETURN_IF_ERROR(Read<int>(request, "max_tokens", [&](int n) { out.set_max_tokens(n); }));
  RETURN_IF_ERROR(
      Read<int>(request, "max_reasoning_tokens", [&](int n) { out.set_max_reasoning_tokens(n); }));
  RETURN_IF_ERROR(Read<float>(request, "temperature", [&](float t) { out.set_temperature(t); }));
  RETURN_IF_ERROR(Read<int>(request, "top_k", [&](int k) { out.set_top_k(k); }));
  RETURN_IF_ERROR(Read<float>(request, "top_p", [&](float p) { out.set_top_p(p); }));
  RETURN_IF_ERROR(Read<float>(request, "min_p", [&](float p) { out.set_min_p(p); }));
  RETURN_IF_ERROR(Read<uint64_t>(request, "seed", [&](uint64_t seed) { out.set_seed(seed); }));
  RETURN_IF_ERROR(Read<int>(request, "logprobs", [&](int n) { out.set_logprobs(n); }));
  RETURN_IF_ERROR(Read<bool>(request, "hide_schema", [&](bool on) { out.set_hide_schema(on); }));
  RETURN_IF_ERROR(
      Read<bool>(request, "no_forced_end", [&](bool on) { out.set_no_forced_end(on); }));
  // An explicit false overrides the server's default too.
  RETURN_IF_ERROR(Read<bool>(request, "forced_end", [&](bool on) {
    on ? out.set_forced_end(true) : out.set_no_forced_end(true);
  }));
  if (const json::value* stop = Find(request, "stop"); stop != nullptr && stop->is_string()) {
    return ReadInto(request, "stop", *out.add_stop());
  }
  return Read<std::vector<std::string>>(request, "stop", [&](const auto& stops) {
    out.mutable_stop()->Add(stops.begin(), stops.end());
  });
}

}  // namespace lockstep::compute
