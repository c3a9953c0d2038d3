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
          .show_tools = FitToolsToGemma,
          .reasoning_tags =
              ReasoningTags{.open = "<|channel>", .label = "thought\n", .close = "<channel|>"}};
}

}  // namespace lockstep::compute
