#include "cli/request_json.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "cli/json_fields.h"
#include "common/base/json_access.h"
#include "common/rpc/flags.h"
#include "compute_service/server/receipt.h"
#include "grammar_service/server/translate.h"

namespace lockstep {
namespace {

namespace v1 = compute::v1;
using grammar::ConstraintKind;

constexpr auto kFieldNames = std::to_array<std::string_view>({"prompt",
                                                              "raw",
                                                              "system",
                                                              "messages",
                                                              "prompt_token_ids",
                                                              "tools",
                                                              "variables",
                                                              "date",
                                                              "kind",
                                                              "grammar",
                                                              "start",
                                                              "any_key_order",
                                                              "lenient",
                                                              "max_whitespace_bytes",
                                                              "max_digit_count",
                                                              "hide_schema",
                                                              "max_tokens",
                                                              "temperature",
                                                              "top_k",
                                                              "top_p",
                                                              "min_p",
                                                              "seed",
                                                              "stop",
                                                              "logprobs",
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

absl::Status RefuseFields(const json::object& request, std::initializer_list<const char*> names,
                          std::string_view reason) {
  for (const char* name : names) {
    const json::value* value = Find(request, name);
    if (value != nullptr && BoolOr(*value, true)) return InvalidArgument("{}: {}", name, reason);
  }
  return absl::OkStatus();
}

// Without `kind`, a schema and a list of choices still say what they are.
std::string_view KindName(const json::object& request) {
  if (const json::value* kind = Find(request, "kind")) return StringOf(*kind);
  const json::value* grammar = Find(request, "grammar");
  if (grammar == nullptr || grammar->is_string()) return "";
  return grammar::NameOf(grammar->is_array() ? ConstraintKind::kChoice
                                             : ConstraintKind::kJsonSchema);
}

bool IsRaw(const json::object& request) {
  const json::value* raw = Find(request, "raw");
  return raw != nullptr && BoolOr(*raw, false);
}

absl::Status ReadGrammar(const json::value& value, grammar::ConstraintSource& source) {
  if (source.kind == ConstraintKind::kChoice) {
    // Like the other kinds, a choice may be given as text: that of a JSON list.
    ASSIGN_OR_RETURN(const json::value list,
                     value.is_string() ? ParseJson(StringOf(value)) : value);
    ASSIGN_OR_RETURN(source.choices, As<std::vector<std::string>>(list));
  } else if (source.kind == ConstraintKind::kJsonSchema && !value.is_string()) {
    source.text = WriteJson(value);
  } else {
    ASSIGN_OR_RETURN(source.text, As<std::string>(value));
  }
  return absl::OkStatus();
}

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
  json::object extra;
  for (const auto& member : object) {
    if (member.key() != "role" && member.key() != "content") extra.insert(member);
  }
  if (!extra.empty()) message.set_extra_json(WriteJson(extra));
  return absl::OkStatus();
}

absl::Status ReadChat(const json::object& request, v1::Chat& chat) {
  const auto add_turn = [&](const char* role) {
    return [&chat, role](const std::string& content) {
      v1::Message& message = *chat.add_messages();
      message.set_role(role);
      message.set_content(content);
    };
  };
  RETURN_IF_ERROR(Read<std::string>(request, "system", add_turn("system")));
  RETURN_IF_ERROR(Read<std::string>(request, "prompt", add_turn("user")));
  if (const json::value* messages = Find(request, "messages")) {
    if (ItemsOf(*messages).empty())
      return At("messages", Expected("a list of messages", *messages));
    for (size_t i = 0; const json::value& message : ItemsOf(*messages)) {
      RETURN_IF_ERROR(
          At(fmt::format("messages[{}]", i++), ReadMessage(message, *chat.add_messages())));
    }
  }
  if (const json::value* tools = Find(request, "tools")) chat.set_tools_json(WriteJson(*tools));
  if (const json::value* variables = Find(request, "variables")) {
    chat.set_variables_json(WriteJson(*variables));
  }
  return ReadInto(request, "date", *chat.mutable_date());
}

absl::Status ReadPrompt(const json::object& request, v1::Prompt& prompt) {
  const auto has = [&](const char* name) { return Find(request, name) != nullptr; };
  if (std::ranges::count_if(std::array{"prompt", "messages", "prompt_token_ids"}, has) != 1) {
    return InvalidArgument("a request needs exactly one of prompt, messages and prompt_token_ids");
  }
  bool is_raw = false;
  RETURN_IF_ERROR(ReadInto(request, "raw", is_raw));
  if (!is_raw && !has("prompt_token_ids")) return ReadChat(request, *prompt.mutable_chat());
  RETURN_IF_ERROR(RefuseFields(request, {"messages", "system", "tools", "variables", "date"},
                               "a raw prompt does not go through the chat template"));
  if (has("prompt")) return ReadInto(request, "prompt", *prompt.mutable_text());
  return Read<std::vector<int>>(request, "prompt_token_ids", [&](const std::vector<int>& ids) {
    prompt.mutable_token_ids()->mutable_ids()->Add(ids.begin(), ids.end());
  });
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
  if (const json::value* stop = Find(request, "stop"); stop != nullptr && stop->is_string()) {
    return ReadInto(request, "stop", *out.add_stop());
  }
  return Read<std::vector<std::string>>(request, "stop", [&](const auto& stops) {
    out.mutable_stop()->Add(stops.begin(), stops.end());
  });
}

}  // namespace

void AddConstraint(const grammar::ConstraintSource& source, json::object& request) {
  request["kind"] = grammar::NameOf(source.kind);
  if (source.kind == ConstraintKind::kChoice) {
    request["grammar"] = json::array(source.choices.begin(), source.choices.end());
  } else {
    request["grammar"] = source.text;
  }
  if (!source.start_rule.empty()) request["start"] = source.start_rule;
}

absl::StatusOr<grammar::ConstraintSource> ReadConstraint(const json::object& request,
                                                         const grammar::CompileOptions& options) {
  const std::optional<ConstraintKind> kind = grammar::ConstraintKindNamed(KindName(request));
  if (!kind) {
    const json::value* named = Find(request, "kind");
    return At("kind", Expected("json_schema, lark, gbnf, regex or choice",
                               named != nullptr ? *named : json::value()));
  }
  grammar::ConstraintSource source = {.kind = *kind};
  if (*kind == ConstraintKind::kJsonSchema) source.options = options;
  const json::value* text = Find(request, "grammar");
  if (text == nullptr) return InvalidArgument("the grammar is missing");
  RETURN_IF_ERROR(At("grammar", ReadGrammar(*text, source)));
  RETURN_IF_ERROR(ReadInto(request, "start", source.start_rule));
  RETURN_IF_ERROR(ReadInto(request, "any_key_order", source.options.any_key_order));
  RETURN_IF_ERROR(ReadInto(request, "lenient", source.options.lenient));
  return source;
}

json::object WithDefaults(const json::object& line, const json::object& defaults) {
  json::object request;
  for (const auto& member : line) {
    if (member.key() != "id" && !member.value().is_null()) request.insert(member);
  }
  const auto inherit = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (const json::value* value = Find(defaults, name)) request.emplace(name, *value);
    }
  };
  if (!request.contains("kind") && !request.contains("grammar")) {
    inherit({"kind", "grammar", "start"});
  }
  if (KindName(request) == grammar::NameOf(ConstraintKind::kJsonSchema)) {
    inherit({"any_key_order", "lenient", "hide_schema"});
  }
  if (request.contains("grammar")) inherit({"no_forced_end"});
  if (KindName(request) == grammar::NameOf(ConstraintKind::kChoice))
    inherit({"choice_probabilities"});
  if (request.contains("prompt")) inherit({"raw"});
  const json::value* messages = Find(request, "messages");
  const auto is_system = [](const json::value& turn) { return Member(turn, "role") == "system"; };
  if (messages != nullptr ? std::ranges::none_of(ItemsOf(*messages), is_system)
                          : request.contains("prompt") && !IsRaw(request)) {
    inherit({"system"});
  }
  inherit({"max_tokens", "max_reasoning_tokens", "temperature", "top_k", "top_p", "min_p", "seed",
           "stop", "logprobs", "min_tokens", "presence_penalty", "frequency_penalty",
           "repetition_penalty", "n", "prompt_logprobs"});
  return request;
}

absl::StatusOr<v1::Generation> ReadRequest(const json::object& request) {
  for (const auto& member : request) {
    if (std::ranges::count(kFieldNames, std::string_view(member.key())) == 0) {
      return InvalidArgument("unknown field {}; the fields are id, {}", WriteJson(member.key()),
                             fmt::join(kFieldNames, ", "));
    }
  }
  v1::Generation generation;
  RETURN_IF_ERROR(ReadPrompt(request, *generation.mutable_prompt()));
  if (Find(request, "grammar") != nullptr) {
    ASSIGN_OR_RETURN(const grammar::ConstraintSource source, ReadConstraint(request, {}));
    *generation.mutable_constraint() = grammar::ToProto(source);
    auto& constraint = *generation.mutable_constraint();
    RETURN_IF_ERROR(Read<int>(request, "max_whitespace_bytes",
                              [&](int n) { constraint.set_max_whitespace_bytes(n); }));
    RETURN_IF_ERROR(
        Read<int>(request, "max_digit_count", [&](int n) { constraint.set_max_digit_count(n); }));
  } else {
    RETURN_IF_ERROR(RefuseFields(
        request,
        {"kind", "start", "any_key_order", "lenient", "max_whitespace_bytes", "max_digit_count"},
        "there is no grammar"));
  }
  RETURN_IF_ERROR(ReadSettings(request, generation));
  return generation;
}

std::string ReceiptLines(const json::object& start, const v1::Generation& generation,
                         const v1::GenerateResponse& response) {
  const auto line_of = [&](const auto& sample) {
    json::object line = start;
    const json::object receipt =
        compute::MakeReceipt(generation, sample.output(), sample.summary());
    line.insert(receipt.begin(), receipt.end());
    return WriteJson(line) + '\n';
  };
  std::string lines = line_of(response);
  for (const v1::Sample& sample : response.further_samples()) lines += line_of(sample);
  return lines;
}

}  // namespace lockstep
