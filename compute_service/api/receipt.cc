#include "compute_service/api/receipt.h"

#include "compute_service/api/field_json.h"
#include "compute_service/api/resolved_request.h"

namespace lockstep::compute {
namespace {

template <typename Range>
json::array ListOf(const Range& items) {
  json::array list(items.begin(), items.end());
  return list;
}

json::value Parsed(const std::string& text) { return ParseJson(text).value_or(nullptr); }

void AddChat(const v1::Chat& chat, json::object& request) {
  const auto is_plain = [&](int index, std::string_view role) {
    return chat.messages(index).role() == role && chat.messages(index).extra_json().empty();
  };
  const int count = chat.messages_size();
  if ((count == 1 || (count == 2 && is_plain(0, "system"))) && is_plain(count - 1, "user")) {
    request["prompt"] = chat.messages(count - 1).content();
    if (count == 2) request["system"] = chat.messages(0).content();
  } else {
    json::array messages;
    for (const v1::Message& message : chat.messages()) {
      json::object turn = {{"role", message.role()}, {"content", message.content()}};
      if (const json::value extra = Parsed(message.extra_json()); extra.is_object()) {
        for (const auto& member : extra.get_object()) turn.insert(member);
      }
      messages.emplace_back(std::move(turn));
    }
    request["messages"] = std::move(messages);
  }
  if (!chat.tools_json().empty()) request["tools"] = Parsed(chat.tools_json());
  if (chat.tool_choice() == v1::TOOL_CHOICE_NONE) request["tool_choice"] = "none";
  if (chat.tool_choice() == v1::TOOL_CHOICE_REQUIRED) request["tool_choice"] = "required";
  if (!chat.allowed_tool_names().empty() && chat.tool_choice() != v1::TOOL_CHOICE_NONE) {
    json::object allowed = {
        {"mode", chat.tool_choice() == v1::TOOL_CHOICE_REQUIRED ? "required" : "auto"}};
    json::array& tools = allowed["tools"].emplace_array();
    for (const std::string& name : chat.allowed_tool_names())
      tools.push_back({{"type", "function"}, {"function", {{"name", name}}}});
    request["tool_choice"] = {{"type", "allowed_tools"}, {"allowed_tools", allowed}};
  }
  if (!chat.tool_name().empty()) {
    request["tool_choice"] = {{"type", "function"}, {"function", {{"name", chat.tool_name()}}}};
  }
  if (chat.no_parallel_tool_calls()) request["parallel_tool_calls"] = false;
  if (chat.continue_final_message()) {
    request["continue_final_message"] = true;
  } else if (chat.no_generation_prompt()) {
    request["add_generation_prompt"] = false;
  }
  if (chat.lenient_tools()) request["lenient_tools"] = true;
  if (!chat.variables_json().empty()) request["variables"] = Parsed(chat.variables_json());
  if (!chat.date().empty()) request["date"] = chat.date();
  if (!chat.schema_description().empty()) request["schema_description"] = chat.schema_description();
}

void AddPrompt(const v1::Prompt& prompt, json::object& request) {
  if (prompt.has_chat()) return AddChat(prompt.chat(), request);
  if (prompt.has_token_ids()) {
    request["prompt_token_ids"] = ListOf(prompt.token_ids().ids());
  } else {
    request["prompt"] = prompt.text();
    request["raw"] = true;
  }
}

void AddConstraint(const grammar::v1::Grammar& grammar, json::object& request) {
  const auto set = [&](const char* kind, json::value text) {
    request["kind"] = kind;
    request["grammar"] = std::move(text);
  };
  if (grammar.has_json_schema()) set("json_schema", json::string(grammar.json_schema()));
  if (grammar.has_lark()) set("lark", json::string(grammar.lark()));
  if (grammar.has_gbnf()) set("gbnf", json::string(grammar.gbnf()));
  if (grammar.has_regex()) set("regex", json::string(grammar.regex()));
  if (grammar.has_structural_tag()) set("structural_tag", json::string(grammar.structural_tag()));
  if (grammar.has_choice()) set("choice", ListOf(grammar.choice().texts()));
  if (!grammar.start_rule().empty()) request["start"] = grammar.start_rule();
  WriteFields(SchemaOptionFields(), grammar, request);
}

void AddLogprobs(const google::protobuf::RepeatedPtrField<v1::StepLogprobs>& steps,
                 const std::string& name_prefix, json::object& receipt) {
  if (steps.empty()) return;
  json::array chosen;
  json::array tops;
  for (const v1::StepLogprobs& step : steps) {
    chosen.emplace_back(step.logprob());
    json::array best;
    for (const v1::TokenLogprob& entry : step.top()) {
      best.emplace_back(json::array{entry.token_id(), entry.logprob()});
    }
    tops.emplace_back(std::move(best));
  }
  receipt[name_prefix + "logprobs"] = std::move(chosen);
  receipt[name_prefix + "top_logprobs"] = std::move(tops);
}

}  // namespace

std::string_view NameOf(v1::FinishReason reason) {
  switch (reason) {
    case v1::FINISH_REASON_STOP:
      return "stop";
    case v1::FINISH_REASON_LENGTH:
      return "length";
    case v1::FINISH_REASON_FORCED_END:
      return "forced_end";
    default:
      return "unknown";
  }
}

json::object RequestOf(const v1::Generation& generation, uint32_t sample_index) {
  json::object request;
  AddPrompt(generation.prompt(), request);
  AddConstraint(generation.constraint(), request);
  // The generation's own index is that of its first sample.
  v1::Generation settings = generation;
  settings.set_sample_index(sample_index);
  WriteFields(SettingFields(), settings, request);
  return request;
}

json::object FieldsOf(Resolution resolution) {
  json::object receipt;
  const ResolvedRequest& resolved = resolution.resolved;
  const Request& request = resolved.request;
  if (!resolved.date.empty()) receipt["date"] = resolved.date;
  receipt["sampling"] = {{"temperature", ShortestDouble(request.sampling.temperature)},
                         {"top_k", request.sampling.top_k},
                         {"top_p", ShortestDouble(request.sampling.top_p)},
                         {"min_p", ShortestDouble(request.sampling.min_p)},
                         {"greedy_answer", request.is_answer_greedy}};
  receipt["forced_end"] = request.may_force_end;
  receipt["may_open_thinking"] = request.reply_form.may_open_thinking;
  receipt["strips_leading_space"] = request.strips_leading_space;
  if (resolved.constraint) {
    json::object& constraint = receipt["constraint"].emplace_object();
    AddConstraint(*resolved.constraint, constraint);
    constraint["reading_version"] = resolution.reading_version;
  }
  receipt["prompt_token_ids"] = ListOf(request.prompt);
  return receipt;
}

json::object MakeReceipt(const v1::Generation& generation, Resolution resolution,
                         const v1::Output& output, const v1::Summary& summary) {
  json::object receipt;
  receipt["text"] = output.text();
  if (const int count = summary.usage().reasoning_token_count(); count > 0) {
    receipt["reasoning"] = output.reasoning();
    receipt["reasoning_token_count"] = count;
  }
  if (!output.tool_calls().empty()) {
    json::array& calls = receipt["tool_calls"].emplace_array();
    for (const v1::ToolCall& call : output.tool_calls()) {
      calls.emplace_back(json::object{{"name", call.name()}, {"arguments", call.arguments_json()}});
    }
  }
  receipt["token_ids"] = ListOf(output.token_ids());
  receipt["finish_reason"] = NameOf(summary.finish_reason());
  if (summary.finish_reason() == v1::FINISH_REASON_FORCED_END) {
    receipt["forced_token_count"] = summary.usage().forced_token_count();
  }
  receipt["digest"] = summary.digest();
  receipt["prompt_token_count"] = summary.usage().prompt_token_count();
  if (const int count = summary.usage().cached_token_count(); count > 0)
    receipt["cached_token_count"] = count;
  receipt["prefill_seconds"] = summary.times().prefill_seconds();
  receipt["decode_seconds"] = summary.times().decode_seconds();
  AddLogprobs(output.logprobs(), "", receipt);
  AddLogprobs(summary.prompt_logprobs(), "prompt_", receipt);
  if (!summary.choice_probabilities().empty())
    receipt["choice_probabilities"] = ListOf(summary.choice_probabilities());
  if (!summary.left_out().empty()) receipt["left_out"] = ListOf(summary.left_out());
  if (summary.has_fallbacks()) {
    receipt["fallbacks"] = {{"margin", summary.fallbacks().margin_count()},
                            {"overflow", summary.fallbacks().overflow_count()},
                            {"seconds", summary.fallbacks().seconds()}};
  }
  receipt["seed"] = summary.seed();
  receipt["max_tokens"] = summary.max_tokens();
  if (summary.max_tokens() < generation.max_tokens()) receipt["capped_by_context"] = true;
  for (const auto& member : FieldsOf(resolution)) receipt.insert(member);
  receipt["model"] = summary.model();
  receipt["revision"] = nullptr;
  if (!summary.revision().empty()) receipt["revision"] = summary.revision();
  receipt["fingerprint"] = summary.fingerprint();
  if (summary.has_margin()) receipt["margin"] = ShortestDouble(summary.margin());
  receipt["device"] = summary.device();
  receipt["request"] = RequestOf(generation, summary.sample_index());
  receipt["receipt_version"] = kReceiptVersion;
  return receipt;
}

}  // namespace lockstep::compute
