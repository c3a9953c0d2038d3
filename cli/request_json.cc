#include "cli/request_json.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "compute_service/api/field_table.h"
#include "compute_service/api/receipt.h"
#include "compute_service/api/request_fields.h"
#include "grammar_service/server/translate.h"

namespace lockstep {
namespace {

namespace v1 = compute::v1;
using grammar::ConstraintKind;

constexpr auto kOwnFields = std::to_array<std::string_view>(
    {"prompt", "raw", "system", "prompt_token_ids", "variables", "kind", "grammar", "start"});

absl::Status RefuseFields(const json::object& request, std::initializer_list<const char*> names,
                          std::string_view reason) {
  for (const char* name : names) {
    const json::value* value = Find(request, name);
    if (value != nullptr && BoolOr(*value, true)) return InvalidArgument("{}: {}", name, reason);
  }
  return absl::OkStatus();
}

// Without `kind`, a schema or a list of choices is recognized by its JSON type.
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
  } else if ((source.kind == ConstraintKind::kJsonSchema ||
              source.kind == ConstraintKind::kStructuralTag) &&
             !value.is_string()) {
    source.text = WriteJson(value);
  } else {
    ASSIGN_OR_RETURN(source.text, As<std::string>(value));
  }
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
  RETURN_IF_ERROR(compute::ReadConversation(request, chat));
  if (const json::value* variables = Find(request, "variables")) {
    chat.set_variables_json(WriteJson(*variables));
  }
  return absl::OkStatus();
}

absl::Status ReadPrompt(const json::object& request, v1::Prompt& prompt) {
  const auto has = [&](const char* name) { return Find(request, name) != nullptr; };
  if (std::ranges::count_if(std::array{"prompt", "messages", "prompt_token_ids"}, has) != 1) {
    return InvalidArgument("a request needs exactly one of prompt, messages and prompt_token_ids");
  }
  bool is_raw = false;
  RETURN_IF_ERROR(ReadInto(request, "raw", is_raw));
  if (!is_raw && !has("prompt_token_ids")) return ReadChat(request, *prompt.mutable_chat());
  RETURN_IF_ERROR(
      RefuseFields(request,
                   {"messages", "system", "tools", "tool_choice", "lenient_tools", "variables",
                    "date", "schema_description", "continue_final_message"},
                   "a raw prompt does not go through the chat template"));
  if (has("prompt")) return ReadInto(request, "prompt", *prompt.mutable_text());
  return Read<std::vector<int>>(request, "prompt_token_ids", [&](const std::vector<int>& ids) {
    prompt.mutable_token_ids()->mutable_ids()->Add(ids.begin(), ids.end());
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
    return At("kind", Expected("json_schema, lark, gbnf, regex, choice or structural_tag",
                               named != nullptr ? *named : json::value()));
  }
  grammar::ConstraintSource source = {.kind = *kind};
  if (*kind == ConstraintKind::kJsonSchema || *kind == ConstraintKind::kStructuralTag)
    source.options = options;
  source.options.literal_schema = options.literal_schema;
  const json::value* text = Find(request, "grammar");
  if (text == nullptr) return InvalidArgument("the grammar is missing");
  RETURN_IF_ERROR(At("grammar", ReadGrammar(*text, source)));
  RETURN_IF_ERROR(ReadInto(request, "start", source.start_rule));
  RETURN_IF_ERROR(ReadInto(request, "any_key_order", source.options.any_key_order));
  RETURN_IF_ERROR(ReadInto(request, "lenient", source.options.lenient));
  RETURN_IF_ERROR(ReadInto(request, "literal_schema", source.options.literal_schema));
  return source;
}

json::object WithDefaults(const json::object& line, const json::object& defaults) {
  json::object request;
  for (const auto& member : line) {
    if (member.key() != "id" && !member.value().is_null()) request.insert(member);
  }
  const auto inherit = [&](std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) {
      if (const json::value* value = Find(defaults, name)) request.emplace(name, *value);
    }
  };
  if (!request.contains("kind") && !request.contains("grammar")) {
    inherit({"kind", "grammar", "start"});
  }
  const bool has_schema = KindName(request) == grammar::NameOf(ConstraintKind::kJsonSchema);
  const bool has_tools = request.contains("tools") && !ItemsOf(request.at("tools")).empty();
  const bool has_tag = KindName(request) == grammar::NameOf(ConstraintKind::kStructuralTag);
  if (has_schema || has_tag || (has_tools && !request.contains("grammar")))
    inherit({"any_key_order", "lenient"});
  const bool is_constrained = has_tools || request.contains("grammar");
  if (is_constrained) inherit({"literal_schema"});
  if (request.contains("prompt")) inherit({"raw"});
  const json::value* messages = Find(request, "messages");
  const auto is_system = [](const json::value& turn) { return Member(turn, "role") == "system"; };
  if (messages != nullptr || (request.contains("prompt") && !IsRaw(request))) {
    if (messages == nullptr || std::ranges::none_of(ItemsOf(*messages), is_system))
      inherit({"system"});
    inherit({"date"});
  }
  const auto is_in_scope = [&](compute::DefaultScope scope) {
    switch (scope) {
      case compute::DefaultScope::kEveryLine:
        return true;
      case compute::DefaultScope::kConstrained:
        return is_constrained;
      case compute::DefaultScope::kJsonSchema:
        return has_schema;
      case compute::DefaultScope::kChoice:
        return KindName(request) == grammar::NameOf(ConstraintKind::kChoice);
    }
    return false;
  };
  // These two fields are one setting, so a line that sets either takes neither from the defaults.
  const bool chooses_ending = request.contains("forced_end") || request.contains("no_forced_end");
  for (const compute::RequestField& field : compute::SettingFields()) {
    const bool is_overruled =
        chooses_ending && (field.name == "forced_end" || field.name == "no_forced_end");
    if (is_in_scope(field.default_scope) && !is_overruled) inherit({field.name});
  }
  return request;
}

absl::StatusOr<v1::Generation> ReadRequest(const json::object& request) {
  std::vector<std::string_view> names(kOwnFields.begin(), kOwnFields.end());
  std::ranges::copy(compute::ConversationFieldNames(), std::back_inserter(names));
  std::ranges::copy(compute::TableFieldNames(), std::back_inserter(names));
  for (const auto& member : request) {
    if (std::ranges::count(names, std::string_view(member.key())) == 0) {
      return InvalidArgument("unknown field {}; the fields are id, {}", WriteJson(member.key()),
                             fmt::join(names, ", "));
    }
  }
  v1::Generation generation;
  RETURN_IF_ERROR(ReadPrompt(request, *generation.mutable_prompt()));
  if (Find(request, "grammar") != nullptr) {
    ASSIGN_OR_RETURN(const grammar::ConstraintSource source, ReadConstraint(request, {}));
    *generation.mutable_constraint() = grammar::ToProto(source);
  } else {
    RETURN_IF_ERROR(RefuseFields(request, {"kind", "start"}, "there is no grammar"));
  }
  RETURN_IF_ERROR(compute::ReadSchemaOptions(request, generation));
  generation.set_receipt(true);
  RETURN_IF_ERROR(compute::ReadSettings(request, generation));
  return generation;
}

absl::StatusOr<std::vector<json::object>> ReceiptsOf(const v1::Generation& generation,
                                                     const v1::GenerateResponse& response) {
  std::vector<const v1::Summary*> summaries = {&response.summary()};
  for (const v1::Sample& sample : response.further_samples())
    summaries.push_back(&sample.summary());
  std::vector<json::object> receipts;
  for (const v1::Summary* summary : summaries) {
    json::value receipt = ParseJson(summary->receipt()).value_or(nullptr);
    if (!receipt.is_object())
      return Error(absl::StatusCode::kInternal, "the server sent no receipt");
    receipts.push_back(std::move(receipt.get_object()));
    receipts.back()["request"] = compute::RequestOf(generation, summary->sample_index());
  }
  return receipts;
}

bool IsCutUnderConstraint(const json::value& receipt) {
  const json::value& request = Member(receipt, "request");
  const json::value& choice = Member(request, "tool_choice");
  return Member(receipt, "finish_reason") == "length" && Member(receipt, "max_tokens") != 0 &&
         (!Member(request, "grammar").is_null() || !Member(receipt, "tool_calls").is_null() ||
          Member(receipt, "unfinished_call") == true || choice == "required" ||
          (choice.is_object() && Member(Member(choice, "allowed_tools"), "mode") != "auto"));
}

absl::Status CutRepliesError(int64_t count) {
  if (count == 0) return absl::OkStatus();
  return Error(absl::StatusCode::kAborted,
               "{} constrained {} cut short by the budget, with the finish reason \"length\" (see "
               "--max-tokens, --max-model-len and --forced-end)",
               count, count == 1 ? "reply was" : "replies were");
}

}  // namespace lockstep
