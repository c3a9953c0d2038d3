#include "compute_service/server/http/apis/openai_request.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "compute_service/api/request_fields.h"

namespace lockstep::compute::http {
namespace {

constexpr auto kCommonFields = std::to_array<std::string_view>(
    {"model", "stream", "stream_options", "response_format", "structured_outputs", "receipt",
     // These say nothing about the output.
     "user", "metadata", "safety_identifier", "prompt_cache_key"});

// Whether a field has a no-op value that clients send by default.
bool AsksForNothing(std::string_view name, const json::value& value) {
  return value.is_null() || ((name == "store" || name == "echo") && value == false) ||
         (name == "best_of" && value == 1) || (name == "suffix" && value == "") ||
         (name == "service_tier" && (value == "auto" || value == "default")) ||
         (name == "modalities" && value == json::array({"text"}));
}

absl::Status CheckNames(const json::object& body, std::span<const std::string_view> own_names) {
  std::vector<std::string_view> names = TableFieldNames();
  names.insert(names.end(), kCommonFields.begin(), kCommonFields.end());
  names.insert(names.end(), own_names.begin(), own_names.end());
  for (const auto& member : body) {
    if (std::ranges::count(names, std::string_view(member.key())) == 0 &&
        !AsksForNothing(member.key(), member.value())) {
      return InvalidField(Excerpt(member.key(), 100), "this option is not supported here");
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
    RETURN_IF_ERROR(AtField("response_format", ReadResponseFormat(*format, out)));
  }
  if (const json::value* structures = Find(request, "structured_outputs")) {
    RETURN_IF_ERROR(AtField("structured_outputs", ReadStructures(*structures, out)));
  }
  return ReadSchemaOptions(request, out);
}

absl::Status ReadStreaming(const json::object& request, OpenAiRequest& out) {
  RETURN_IF_ERROR(ReadInto(request, "stream", out.is_streamed));
  const json::value* options = Find(request, "stream_options");
  if (options == nullptr) return absl::OkStatus();
  if (!options->is_object()) return AtField("stream_options", Expected("an object", *options));
  for (const auto& member : options->get_object()) {
    if (member.key() != "include_usage" && !member.value().is_null() && member.value() != false) {
      return InvalidField("stream_options", "{} is not supported", Excerpt(member.key(), 100));
    }
  }
  return AtField("stream_options",
                 ReadInto(options->get_object(), "include_usage", out.streams_usage));
}

}  // namespace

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
  v1::Generation generation;
  RETURN_IF_ERROR(ReadSettings(body, generation));
  if (generation.top_k() == -1) generation.set_top_k(0);  // vLLM's clients turn top-k off with -1.
  RETURN_IF_ERROR(ReadConstraint(body, generation));
  RETURN_IF_ERROR(Read<bool>(body, "receipt", [&](bool on) { generation.set_receipt(on); }));
  return generation;
}

}  // namespace lockstep::compute::http
