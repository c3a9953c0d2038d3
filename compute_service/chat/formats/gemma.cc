// Gemma 4's format. Keys have no quotes, and a string stands between two control tokens:
//
//   <|channel>thought
//   REASONING<channel|><|tool_call>call:NAME{KEY:<|"|>TEXT<|"|>,KEY:1}<tool_call|>

#include "common/base/json_access.h"
#include "compute_service/chat/chat_format.h"
#include "compute_service/chat/schema_inliner.h"

namespace lockstep::compute {
namespace {

bool IsGemmaModel(const Vocabulary& vocabulary, std::string_view chat_template) {
  return vocabulary.string_delimiter() && Mentions(chat_template, "<|tool_call>") &&
         Mentions(chat_template, "tool_calls");
}

// The template writes a message's text after the results of its calls, and then closes the turn. So
// text that came before a call of the current turn is shown as a thought. A result needs a name,
// and is shown only after a call.
json::array FitCallsToGemma(const CallSyntax& /*syntax*/, const json::array& messages) {
  json::array fitted = messages;
  for (auto message = fitted.rbegin();
       message != fitted.rend() && Member(*message, "role") != "user"; ++message) {
    const std::string text(StringOf(Member(*message, "content")));
    if (text.empty() || ItemsOf(Member(*message, "tool_calls")).empty()) continue;
    std::string thought;
    for (const char* name : {"reasoning", "thinking", "reasoning_content"}) {
      if (const std::string_view own = StringOf(Member(*message, name)); !own.empty())
        thought = fmt::format("{}\n", own);
      message->get_object().erase(name);
    }
    message->get_object()["reasoning_content"] = thought + text;
    message->at("content") = "";
  }
  std::span<const json::value> calls;
  size_t result_count = 0;
  for (json::value& message : fitted) {
    if (Member(message, "role") != "tool") {
      calls = ItemsOf(Member(message, "tool_calls"));
      result_count = 0;
    } else if (calls.empty()) {
      message.at("role") = "user";
    } else if (Member(message, "name").is_null()) {
      const json::value& call = calls[std::min(result_count++, calls.size() - 1)];
      message.get_object()["name"] = Member(Member(call, "function"), "name");
    }
  }
  return fitted;
}

// Puts into the description what the template has no place for.
void Describe(std::string_view keyword, const json::value& value, json::object& schema) {
  const std::string own(StringOf(Member(schema, "description")));
  schema["description"] =
      fmt::format("{}{}{}: {}", own, own.empty() ? "" : " ", keyword, WriteJson(value));
}

// The template shows only a schema's own `type`, `enum`, `items` and `properties`. So references
// are inlined, and a choice between one schema and null becomes that schema with `nullable`.
json::value Shown(const json::value& schema, SchemaInliner& inliner, int depth) {
  if (!schema.is_object()) return schema;
  const SchemaInliner::Scope scope(inliner);
  json::object flat = inliner.Flatten(schema, depth);
  for (const char* keyword : {"anyOf", "oneOf"}) {
    const json::value* choice = flat.if_contains(keyword);
    if (choice == nullptr || ItemsOf(*choice).size() != 2) continue;
    const json::array branches = choice->get_array();
    const size_t kept = Member(branches[0], "type") == "null" ? 1 : 0;
    if (Member(branches[1 - kept], "type") != "null") continue;
    flat.erase(keyword);
    flat["nullable"] = true;
    for (const json::key_value_pair& member : inliner.Flatten(branches[kept], depth + 1))
      flat.insert(member);
  }
  if (json::value* items = flat.if_contains("items")) *items = Shown(*items, inliner, depth + 1);
  if (json::value* properties = flat.if_contains("properties");
      properties != nullptr && properties->is_object()) {
    for (json::key_value_pair& each : properties->get_object())
      each.value() = Shown(each.value(), inliner, depth + 1);
  }
  const json::value whole = flat;
  for (const char* keyword : {"anyOf", "oneOf"}) {
    json::array branches;
    for (const json::value& branch : ItemsOf(Member(whole, keyword)))
      branches.push_back(Shown(branch, inliner, depth + 1));
    if (!branches.empty()) Describe(keyword, branches, flat);
  }
  if (flat.contains("enum") && Member(whole, "type") != "string")
    Describe("enum", whole.at("enum"), flat);
  if (flat.contains("const")) Describe("const", whole.at("const"), flat);
  if (Member(whole, "additionalProperties").is_object()) {
    Describe("additionalProperties", Shown(whole.at("additionalProperties"), inliner, depth + 1),
             flat);
    // Without this, the template takes the schema's keywords for its properties.
    flat.emplace("properties", json::object());
  }
  return flat;
}

void FitToolsToGemma(const ToolPrompt& /*prompt*/, Chat& chat) {
  for (json::value& tool : chat.tools) {
    json::value* parameters = tool.at("function").as_object().if_contains("parameters");
    if (parameters == nullptr) continue;
    const json::value root = *parameters;
    SchemaInliner inliner(root);
    *parameters = Shown(root, inliner, 0);
  }
}

}  // namespace

ChatFormat GemmaFormat() {
  return {.name = "gemma",
          .matches = IsGemmaModel,
          .syntax = {.opener = "<|tool_call>",
                     .opener_pattern = R"(<\|tool_call>)",
                     .before_name = "call:",
                     .notation = ArgumentNotation::kGemma,
                     .closer = "<tool_call|>"},
          .control_token_names = {"<|tool_call>", "<tool_call|>", kStringDelimiterName},
          .rewrite_earlier_calls = FitCallsToGemma,
          .show_tools = FitToolsToGemma,
          .reasoning_tags =
              ReasoningTags{.open = "<|channel>", .label = "thought\n", .close = "<channel|>"}};
}

}  // namespace lockstep::compute
