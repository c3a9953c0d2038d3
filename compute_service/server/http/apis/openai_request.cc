#include "compute_service/server/http/apis/openai_request.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "compute_service/api/request_fields.h"
#include "compute_service/chat/chat_template.h"

namespace lockstep::compute::http {
namespace {

constexpr auto kCommonFields = std::to_array<std::string_view>(
    {"model", "stream", "stream_options", "response_format", "structured_outputs", "grammar",
     "json_schema", "receipt",
     // These are hints to a host, or say nothing about the output.
     "cache_prompt", "metadata", "prediction", "priority", "prompt_cache_key",
     "prompt_cache_options", "prompt_cache_retention", "request_id", "safety_identifier",
     "service_tier", "store", "user", "verbosity"});

constexpr std::pair<std::string_view, std::string_view> kSuccessors[] = {
    {"function_call", "tool_choice"},
    {"functions", "tools"},
    {"guided_choice", "structured_outputs.choice"},
    {"guided_grammar", "structured_outputs.grammar"},
    {"guided_json", "structured_outputs.json"},
    {"guided_regex", "structured_outputs.regex"},
    {"guided_whitespace_pattern", "structured_outputs.whitespace_pattern"},
    {"structural_tag", "structured_outputs.structural_tag"}};

// Whether a field has a no-op value that clients send by default.
bool AsksForNothing(std::string_view name, const json::value& value) {
  static const json::object no_ops = {{"best_of", 1},
                                      {"echo", false},
                                      {"include_stop_str_in_output", false},
                                      {"include_reasoning", true},
                                      {"length_penalty", 1},
                                      {"modalities", json::array(1, "text")},
                                      {"skip_special_tokens", true},
                                      {"suffix", ""},
                                      {"use_beam_search", false}};
  return value.is_null() || (value.is_array() && value.get_array().empty()) ||
         (no_ops.contains(name) && AreEqual(value, no_ops.at(name)));
}

absl::Status RefuseField(std::string_view name) {
  for (const auto& [retired, successor] : kSuccessors) {
    if (name == retired) return InvalidField(name, "this field is retired; use {}", successor);
  }
  if (name == "n_predict" || name == "repeat_penalty")
    return InvalidField(name, "here it is called {}",
                        name == "n_predict" ? "max_tokens" : "repetition_penalty");
  if (name.starts_with("guided_"))
    return InvalidField(Excerpt(name, 100), "this field is retired; use structured_outputs");
  return InvalidField(Excerpt(name, 100), "this option is not supported here");
}

absl::Status CheckNames(const json::object& body, std::span<const std::string_view> own_names) {
  std::vector<std::string_view> names = TableFieldNames();
  names.insert(names.end(), kCommonFields.begin(), kCommonFields.end());
  names.insert(names.end(), own_names.begin(), own_names.end());
  for (const auto& member : body) {
    if (std::ranges::count(names, std::string_view(member.key())) == 0 &&
        !AsksForNothing(member.key(), member.value())) {
      return RefuseField(member.key());
    }
  }
  return absl::OkStatus();
}

// Shown this schema, a small model copies it as its answer.
void AskForAnyObject(v1::Generation& out) {
  out.mutable_constraint()->set_json_schema(R"({"type":"object"})");
  out.set_hide_schema(true);
}

absl::Status ReadResponseFormat(const json::value& format, v1::Generation& out) {
  const json::value& type = Member(format, "type");
  if (type == "structural_tag") {
    out.mutable_constraint()->set_structural_tag(WriteJson(format));
    return absl::OkStatus();
  }
  if (type == "text") return CheckMembers(format, {"type"});
  if (type != "json_object" && type != "json_schema")
    return Expected("an object whose type is text, json_object, json_schema or structural_tag",
                    format);
  // llama.cpp takes the schema right beside either type.
  const bool is_wrapped = type == "json_schema" && Member(format, "schema").is_null();
  RETURN_IF_ERROR(CheckMembers(format, {"type", is_wrapped ? "json_schema" : "schema"}));
  RETURN_IF_ERROR(At("json_schema", CheckMembers(Member(format, "json_schema"),
                                                 {"schema", "name", "description", "strict"})));
  const json::value& schema = Member(is_wrapped ? Member(format, "json_schema") : format, "schema");
  if (type == "json_object" && schema.is_null()) {
    AskForAnyObject(out);
    return absl::OkStatus();
  }
  if (!schema.is_object() && !schema.is_bool())
    return At(is_wrapped ? "json_schema.schema" : "schema", Expected("a JSON Schema", schema));
  out.mutable_constraint()->set_json_schema(WriteJson(schema));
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
  const auto as_json = [&] {
    return value.is_string() ? std::string(StringOf(value)) : WriteJson(value);
  };
  if (kind == "json") {
    out.set_json_schema(as_json());
  } else if (kind == "structural_tag") {
    out.set_structural_tag(as_json());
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

absl::Status AddStructure(std::string_view kind, const json::value& value, v1::Generation& out) {
  if (out.has_constraint())
    return InvalidArgument("a request takes one constraint, response_format included");
  if (kind != "json_object" || value != true)
    return ReadStructure(kind, value, *out.mutable_constraint());
  AskForAnyObject(out);
  return absl::OkStatus();
}

// The options for whitespace go into `options`, under Lockstep's own names.
absl::Status ReadStructures(const json::value& structures, v1::Generation& out,
                            json::object& options) {
  if (!structures.is_object())
    return Expected("an object with json, regex, choice or grammar", structures);
  for (const auto& member : structures.get_object()) {
    const std::string_view key = member.key();
    const json::value& value = member.value();
    if (value.is_null() || (value == false && key != "json")) continue;
    if (key == "whitespace_pattern") {
      options[key] = value;
    } else if (key == "disable_any_whitespace" && value == true) {
      options["max_whitespace_bytes"] = 0;
    } else if (key != "disable_fallback" && key != "disable_additional_properties") {
      // Those two ask for what Lockstep does anyway.
      RETURN_IF_ERROR(At(Excerpt(key, 100), AddStructure(key, value, out)));
    }
  }
  return absl::OkStatus();
}

absl::Status ReadConstraint(json::object& request, v1::Generation& out) {
  if (const json::value* format = Find(request, "response_format")) {
    RETURN_IF_ERROR(AtField("response_format", ReadResponseFormat(*format, out)));
  }
  json::object options;
  if (const json::value* structures = Find(request, "structured_outputs")) {
    RETURN_IF_ERROR(AtField("structured_outputs", ReadStructures(*structures, out, options)));
  }
  // These are llama.cpp's. Its clients send an empty grammar for none.
  for (const auto& [name, kind] : {std::pair{"json_schema", "json"}, {"grammar", "grammar"}}) {
    if (const json::value* value = Find(request, name); value != nullptr && *value != "")
      RETURN_IF_ERROR(AtField(name, AddStructure(kind, *value, out)));
  }
  // As in vLLM, the options do nothing under a constraint that cannot hold a schema.
  const grammar::v1::Grammar& constraint = out.constraint();
  if (!out.has_constraint() || constraint.has_json_schema() || constraint.has_structural_tag() ||
      Mentions(constraint.lark(), "%json")) {
    for (const json::key_value_pair& option : options) request[option.key()] = option.value();
  }
  return ReadSchemaOptions(request, out);
}

absl::Status ReadStreaming(const json::object& request, OpenAiRequest& out) {
  RETURN_IF_ERROR(ReadInto(request, "stream", out.is_streamed));
  const json::value* options = Find(request, "stream_options");
  if (options == nullptr) return absl::OkStatus();
  if (!options->is_object()) return AtField("stream_options", Expected("an object", *options));
  const json::object& members = options->get_object();
  for (const auto& member : members) {
    const std::string_view key = member.key();
    if (key != "include_usage" && key != "continuous_usage_stats" && key != "include_obfuscation" &&
        !member.value().is_null() && member.value() != false) {
      return InvalidField("stream_options", "{} is not supported", Excerpt(key, 100));
    }
  }
  RETURN_IF_ERROR(AtField("stream_options", ReadInto(members, "include_usage", out.streams_usage)));
  return AtField("stream_options",
                 ReadInto(members, "continuous_usage_stats", out.has_usage_in_each_chunk));
}

}  // namespace

absl::Status CheckMembers(const json::value& value, std::initializer_list<std::string_view> names) {
  for (const auto& member : MembersOf(value)) {
    if (!member.value().is_null() &&
        std::ranges::count(names, std::string_view(member.key())) == 0) {
      return InvalidArgument("{} is not supported", Excerpt(member.key(), 100));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<OpenAiRequest> StartOpenAiRequest(const json::object& body,
                                                 std::span<const std::string_view> own_names) {
  RETURN_IF_ERROR(CheckNames(body, own_names));
  OpenAiRequest request;
  RETURN_IF_ERROR(ReadStreaming(body, request));
  return request;
}

absl::StatusOr<v1::Generation> ReadOpenAiSettings(json::object& body) {
  if (json::value* seed = body.if_contains("seed"); seed != nullptr && seed->is_int64()) {
    *seed = static_cast<uint64_t>(seed->get_int64());  // OpenAI allows a negative seed.
  }
  if (json::value* cap = body.if_contains("max_tokens");
      cap != nullptr && IntegerOf(*cap) > INT32_MAX)
    *cap = INT32_MAX;
  v1::Generation generation;
  RETURN_IF_ERROR(ReadSettings(body, generation));
  if (generation.top_k() == -1) generation.set_top_k(0);  // vLLM's clients turn top-k off with -1.
  RETURN_IF_ERROR(ReadConstraint(body, generation));
  RETURN_IF_ERROR(Read<bool>(body, "receipt", [&](bool on) { generation.set_receipt(on); }));
  return generation;
}

}  // namespace lockstep::compute::http
