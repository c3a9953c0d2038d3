#include "compute_service/chat/formats/harmony_schema.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "common/base/json_access.h"
#include "compute_service/chat/schema_inliner.h"

namespace lockstep::compute {
namespace {

bool HasAny(const json::value& schema, std::initializer_list<std::string_view> keywords) {
  return std::ranges::any_of(keywords, [&](std::string_view keyword) {
    return schema.is_object() && schema.get_object().contains(keyword);
  });
}

// Whether the template shows the schema's type as it is.
bool IsPlain(const json::value& schema) {
  if (HasAny(schema, {"$ref", "allOf", "anyOf", "oneOf", "const", "prefixItems"})) return false;
  const json::value& type = Member(schema, "type");
  if (HasAny(schema, {"enum"})) {
    const json::value& values = Member(schema, "enum");
    return type == "string" && values.is_array() && !HasAny(schema, {"nullable"}) &&
           std::ranges::all_of(ItemsOf(values), &json::value::is_string);
  }
  if (type == "array") {
    const json::value& items = Member(schema, "items");
    return items.is_null() ||
           (IsPlain(items) && !HasAny(items, {"enum", "items", "properties", "nullable"}));
  }
  if (type == "string") return true;
  if (HasAny(schema, {"nullable"})) return false;
  if (type != "object") return type == "number" || type == "integer" || type == "boolean";
  const json::value& properties = Member(schema, "properties");
  return (properties.is_object() || properties.is_null()) &&
         (Member(schema, "required").is_array() || !HasAny(schema, {"required"})) &&
         !Member(schema, "additionalProperties").is_object() &&
         std::ranges::all_of(MembersOf(properties),
                             [](const auto& each) { return IsPlain(each.value()); });
}

class TypeWriter {
 public:
  explicit TypeWriter(const json::value& root) : root_(root), inliner_(root) {}

  // Returns the schema's `description` and `default`, if it has them, and its TypeScript type as a
  // list of one string.
  json::object Describe(const json::value& schema, int depth) {
    const SchemaInliner::Scope scope(inliner_);
    const json::value flat = inliner_.Flatten(schema, depth);
    json::object described = {{"type", json::array({json::value(TypeOf(flat, depth + 1))})}};
    if (const json::value& text = Member(flat, "description"); text.is_string()) {
      described["description"] = text;
    }
    if (HasAny(flat, {"default"})) described["default"] = Member(flat, "default");
    return described;
  }

  // The root's parameters, with those of its branches. The template has no form for a choice
  // between sets of them, so a key of several branches gets the union of its types.
  json::object Parameters() {
    json::object flat = inliner_.Flatten(root_, 0);
    json::object choices;
    for (const char* keyword : {"anyOf", "oneOf"}) {
      for (const json::value& branch : ItemsOf(flat[keyword])) {
        const SchemaInliner::Scope scope(inliner_);
        const json::value own = inliner_.Flatten(branch, 0);
        for (const json::key_value_pair& each : MembersOf(Member(own, "properties"))) {
          json::array& schemas =
              choices.emplace(each.key(), json::array()).first->value().get_array();
          if (std::ranges::count(schemas, each.value()) == 0) schemas.push_back(each.value());
        }
      }
    }
    json::object properties;
    for (const json::key_value_pair& each : MembersOf(flat["properties"])) properties.insert(each);
    for (const json::key_value_pair& each : choices) {
      const json::value& schemas = each.value();
      properties.emplace(each.key(), ItemsOf(schemas).size() == 1
                                         ? schemas.at(0)
                                         : json::object{{"anyOf", schemas}});
    }
    if (!flat["required"].is_array()) flat["required"] = json::array();
    for (const json::value& name : ItemsOf(flat["required"]))
      properties.emplace(StringOf(name), json::object());
    if (const json::value& others = flat["additionalProperties"]; others.is_object()) {
      properties.emplace("[key: string]", others);
    }
    return {
        {"type", "object"}, {"properties", std::move(properties)}, {"required", flat["required"]}};
  }

 private:
  std::string Nested(const json::value& schema, int depth) {
    return std::string(StringOf(Describe(schema, depth).at("type").at(0)));
  }

  std::string ArrayType(const json::value& schema, int depth) {
    const json::value& items = Member(schema, "items");
    const json::value& tuple = items.is_array() ? items : Member(schema, "prefixItems");
    std::vector<std::string> types;
    for (const json::value& item : ItemsOf(tuple)) types.push_back(Nested(item, depth));
    if (!types.empty()) return fmt::format("[{}]", fmt::join(types, ", "));
    const std::string type = Nested(items, depth);
    return type.find(" | ") == std::string::npos ? type + "[]" : "(" + type + ")[]";
  }

  std::string ObjectType(const json::value& schema, int depth) {
    std::string text;
    for (const json::key_value_pair& property : MembersOf(Member(schema, "properties"))) {
      const json::value own = Describe(property.value(), depth);
      if (const std::string_view note = StringOf(Member(own, "description")); !note.empty()) {
        text += fmt::format("// {}\n", note);
      }
      const std::string_view name = property.key();
      const bool is_required =
          std::ranges::count(ItemsOf(Member(schema, "required")), name, StringOf) > 0;
      text +=
          fmt::format("{}{}: {},", name, is_required ? "" : "?", StringOf(own.at("type").at(0)));
      if (HasAny(own, {"default"})) text += " // default: " + WriteJson(own.at("default"));
      text += '\n';
    }
    if (const json::value& others = Member(schema, "additionalProperties"); others.is_object()) {
      text += fmt::format("[key: string]: {},\n", Nested(others, depth));
    }
    return text.empty() ? "object" : "{\n" + text + "}";
  }

  std::string NamedType(std::string_view name, const json::value& schema, int depth) {
    if (name == "array") return ArrayType(schema, depth);
    if (name == "object") return ObjectType(schema, depth);
    if (name == "integer") return "number";
    const bool is_known =
        name == "string" || name == "number" || name == "boolean" || name == "null";
    return std::string(is_known ? name : "any");
  }

  std::string TypeOf(const json::value& schema, int depth) {
    std::vector<std::string> types;
    if (HasAny(schema, {"const"})) return WriteJson(Member(schema, "const"));
    for (const json::value& value : ItemsOf(Member(schema, "enum")))
      types.push_back(WriteJson(value));
    if (types.empty() && !HasAny(schema, {"properties"})) {
      for (const char* keyword : {"anyOf", "oneOf"}) {
        for (const json::value& branch : ItemsOf(Member(schema, keyword))) {
          types.push_back(Nested(branch, depth));
        }
      }
    }
    if (const json::value& type = Member(schema, "type"); types.empty()) {
      const json::value implied = HasAny(schema, {"properties"}) ? "object"
                                  : HasAny(schema, {"items"})    ? "array"
                                                                 : "any";
      const json::value& one = type.is_string() ? type : implied;
      for (const json::value& name : ItemsOf(type).empty() ? std::span(&one, 1) : ItemsOf(type)) {
        types.push_back(NamedType(StringOf(name), schema, depth));
      }
    }
    if (Member(schema, "nullable") == true) types.emplace_back("null");
    return fmt::format("{}", fmt::join(types, " | "));
  }

  const json::value& root_;
  SchemaInliner inliner_;
};

bool IsShownWell(const json::value& parameter) {
  return IsPlain(parameter) &&
         (!HasAny(parameter, {"description"}) || Member(parameter, "description").is_string()) &&
         (!HasAny(parameter, {"enum"}) || !HasAny(parameter, {"default"}) ||
          Member(parameter, "default").is_string());
}

}  // namespace

json::object ParametersForHarmony(const json::object& parameters) {
  const json::value root = parameters;
  TypeWriter writer(root);
  json::object shown = writer.Parameters();
  for (json::key_value_pair& each : shown.at("properties").get_object()) {
    if (!IsShownWell(each.value())) each.value() = writer.Describe(each.value(), 0);
  }
  return shown;
}

}  // namespace lockstep::compute
