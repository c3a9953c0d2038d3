#include "grammar_service/schema/mistaken_documents.h"

#include <algorithm>
#include <string_view>

#include "grammar_service/schema/keywords.h"

namespace lockstep::grammar {
namespace {

struct Wrapper {
  std::string_view key;  // It holds the schema, or the next wrapper.
  std::string_view what;
};
constexpr Wrapper kWrappers[] = {
    {"response_format", "a request"},       {"json_schema", "a response_format"},
    {"format", "a response format"},        {"function", "a tool's definition"},
    {"parameters", "a tool's definition"},  {"input_schema", "a tool's definition"},
    {"inputSchema", "a tool's definition"}, {"schema", "a wrapper"}};

const Wrapper* WrapperOf(const json::object& object) {
  const auto* found = std::ranges::find_if(kWrappers, [&](const Wrapper& wrapper) {
    const json::value* inside = object.if_contains(wrapper.key);
    return inside != nullptr && inside->is_object();
  });
  return found == std::end(kWrappers) ? nullptr : found;
}

// Whether `type` is that of a response format or a tool in OpenAI's API.
bool IsApiType(std::string_view name, const json::value& value) {
  return name == "type" && value.is_string() &&
         IsOneOf(value.get_string(), {"json_schema", "json_object", "function"});
}

bool IsAssertion(std::string_view name, const json::value& value) {
  return IsKnownKeyword(name) && Asserts(name) && !IsMisplacedNull(name, value) &&
         !IsApiType(name, value) && (name != "format" || value.is_string());
}

// Those of the standard, of OpenAPI and of editors, and vendors' extensions.
bool IsAnnotation(std::string_view name, const json::value& value) {
  if (IsOneOf(name, {"title", "description", "id"})) return !value.is_structured();
  return (IsKnownKeyword(name) && (!Asserts(name) || value.is_null())) || name.starts_with("x-") ||
         name.starts_with('$') ||
         IsOneOf(name, {"nullable", "example", "externalDocs", "discriminator", "xml",
                        "markdownDescription", "deprecationMessage"});
}

}  // namespace

absl::Status CheckIsSchema(const SchemaDocument& document) {
  const json::object* root = document.Root().value->if_object();
  if (root == nullptr) return absl::OkStatus();
  for (const auto& member : *root) {
    if (IsAssertion(member.key(), member.value())) return absl::OkStatus();
  }
  if (const Wrapper* outer = WrapperOf(*root)) {
    SchemaLocation inside = document.Root();
    while (const Wrapper* wrapper = WrapperOf(inside.value->get_object())) {
      inside = inside.Inside(wrapper->key, inside.value->at(wrapper->key));
      if (!IsOneOf(wrapper->key, {"response_format", "json_schema", "format", "function"})) break;
    }
    return InvalidArgument("#: this is not a JSON Schema but {} that holds one; pass only {}",
                           outer->what, inside.pointer);
  }
  for (const auto& member : *root) {
    if (IsApiType(member.key(), member.value())) {
      return InvalidArgument(
          R"(#/type: this is not a JSON Schema, since "{}" is the type of a response_format or a )"
          R"(tool; the schema of any object is {{"type": "object"}})",
          std::string_view(member.value().get_string()));
    }
  }
  for (const auto& member : *root) {
    if (document.names_draft() || IsAnnotation(member.key(), member.value())) continue;
    return InvalidArgument(
        R"(#: this is not a JSON Schema, since "{0}" is not a keyword here and nothing else )"
        R"(constrains the value; an object with that key is written )"
        R"({{"type": "object", "properties": {{"{0}": ...}}}})",
        std::string_view(member.key()));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::grammar
