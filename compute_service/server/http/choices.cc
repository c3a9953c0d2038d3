#include "compute_service/server/http/choices.h"

#include <algorithm>
#include <utility>

#include "common/base/utf8.h"

namespace lockstep::compute::http {
namespace {

// JSON has no infinity. This is what OpenAI sends for it.
double Finite(float logprob) { return std::max(-9999.0, double{logprob}); }

json::object TokenEntry(std::string_view bytes, float logprob) {
  json::array numbers;
  for (const unsigned char byte : bytes) numbers.emplace_back(byte);
  return {{"token", ReplaceInvalidUtf8(bytes)},
          {"logprob", Finite(logprob)},
          {"bytes", std::move(numbers)}};
}

}  // namespace

std::string_view ChoiceWriter::BytesOf(TokenId token) const {
  return token >= 0 && token < vocabulary_.token_count() ? vocabulary_.bytes(token) : "";
}

json::object ChoiceWriter::MessageOf(const v1::Output& output, const v1::Summary* summary) {
  json::object message;
  if (!has_begun_) message["role"] = "assistant";
  json::array calls;
  // Many clients run whatever calls a message has, so those of a reply that was cut are left out.
  if (order_.is_streamed || summary->finish_reason() == v1::FINISH_REASON_STOP) {
    for (const v1::ToolCall& call : output.tool_calls()) {
      json::object& entry = calls.emplace_back(json::object()).get_object();
      json::object function;
      if (order_.is_streamed) entry["index"] = call.index();
      if (!call.name().empty()) {
        entry["id"] = fmt::format("call_{}_{}_{}", reply_id_, index_, call.index());
        entry["type"] = "function";
        function["name"] = call.name();
      }
      function["arguments"] = call.arguments_json();
      entry["function"] = std::move(function);
      has_calls_ = true;
    }
  }
  if (!has_begun_ || !output.text().empty()) {
    message["content"] =
        output.text().empty() && has_calls_ ? json::value() : json::value(output.text());
  }
  if (!output.reasoning().empty()) {
    message["reasoning"] = output.reasoning();
    message["reasoning_content"] = output.reasoning();
  }
  if (!calls.empty()) message["tool_calls"] = std::move(calls);
  return message;
}

json::value ChoiceWriter::ChatLogprobs(const v1::Output& output) const {
  json::array steps;
  for (int i = 0; i < output.logprobs_size(); ++i) {
    if (IsEnd(output.token_ids(i))) continue;
    json::object step = TokenEntry(BytesOf(output.token_ids(i)), output.logprobs(i).logprob());
    json::array& top = step["top_logprobs"].emplace_array();
    for (const v1::TokenLogprob& best : output.logprobs(i).top()) {
      top.emplace_back(TokenEntry(BytesOf(best.token_id()), best.logprob()));
    }
    steps.emplace_back(std::move(step));
  }
  return json::object{{"content", std::move(steps)}, {"refusal", nullptr}};
}

json::value ChoiceWriter::CompletionLogprobs(const v1::Output& output, const v1::Summary* summary) {
  json::array tokens;
  json::array logprobs;
  json::array tops;
  json::array offsets;
  const auto add = [&](TokenId token, const v1::StepLogprobs* step) {
    tokens.emplace_back(ReplaceInvalidUtf8(BytesOf(token)));
    offsets.emplace_back(character_count_);
    character_count_ +=
        std::ranges::count_if(BytesOf(token), [](char byte) { return (byte & 0xC0) != 0x80; });
    logprobs.emplace_back(step == nullptr ? json::value() : json::value(Finite(step->logprob())));
    json::value& top = tops.emplace_back(nullptr);
    if (step == nullptr) return;
    json::object& best = top.emplace_object();
    for (const v1::TokenLogprob& each : step->top())
      best.emplace(ReplaceInvalidUtf8(BytesOf(each.token_id())), Finite(each.logprob()));
    best.emplace(tokens.back().get_string(), logprobs.back());
  };
  for (int i = 0; order_.echoes && i < summary->prompt_token_ids_size(); ++i) {
    add(summary->prompt_token_ids(i), i == 0 ? nullptr : &summary->prompt_logprobs(i - 1));
  }
  // The end token counts too: evaluations take the last entry for the one that was generated.
  for (int i = 0; i < output.logprobs_size(); ++i) add(output.token_ids(i), &output.logprobs(i));
  return json::object{{"tokens", std::move(tokens)},
                      {"token_logprobs", std::move(logprobs)},
                      {"top_logprobs", std::move(tops)},
                      {"text_offset", std::move(offsets)}};
}

std::string ChoiceWriter::Echo() const {
  std::string text = generation_.prompt().text();
  for (const TokenId token : generation_.prompt().token_ids().ids()) text += BytesOf(token);
  return ReplaceInvalidUtf8(text);
}

void ChoiceWriter::AddSummary(const v1::Summary& summary, json::object& choice) const {
  const bool is_whole = summary.finish_reason() == v1::FINISH_REASON_STOP;
  choice["finish_reason"] = !is_whole ? "length" : has_calls_ ? "tool_calls" : "stop";
  choice["digest"] = summary.digest();
  choice["seed"] = summary.seed();
  if (summary.finish_reason() == v1::FINISH_REASON_FORCED_END)
    choice["forced_token_count"] = summary.usage().forced_token_count();
  const auto add_list = [&](const char* name, const auto& items) {
    if (!items.empty()) choice[name] = json::array(items.begin(), items.end());
  };
  add_list("left_out", summary.left_out());
  add_list("choice_probabilities", summary.choice_probabilities());
  if (!(order_.echoes && generation_.has_logprobs()) && !summary.prompt_logprobs().empty()) {
    json::array& logprobs = choice["prompt_logprobs"].emplace_array();
    for (const v1::StepLogprobs& step : summary.prompt_logprobs())
      logprobs.emplace_back(Finite(step.logprob()));
  }
  if (!summary.receipt().empty()) choice["receipt"] = summary.receipt();
}

json::object ChoiceWriter::Write(const v1::Output& output, const v1::Summary* summary) {
  json::object choice = {{"index", index_}};
  const bool is_chat = order_.route == Route::kChat;
  if (is_chat) {
    choice[order_.is_streamed ? "delta" : "message"] = MessageOf(output, summary);
  } else {
    choice["text"] = (order_.echoes && !has_begun_ ? Echo() : "") + output.text();
    if (!output.reasoning().empty()) choice["reasoning"] = output.reasoning();
  }
  const bool is_opening = !std::exchange(has_begun_, true) && order_.is_streamed;
  choice["logprobs"] = !generation_.has_logprobs() || is_opening ? json::value()
                       : is_chat ? ChatLogprobs(output)
                                 : CompletionLogprobs(output, summary);
  choice["finish_reason"] = nullptr;
  if (summary != nullptr) AddSummary(*summary, choice);
  return choice;
}

}  // namespace lockstep::compute::http
