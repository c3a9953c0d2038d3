#include "compute_service/server/http/apis/openai_reply.h"

#include <utility>

#include "common/base/utf8.h"
#include "compute_service/api/generator.h"

namespace lockstep::compute::http {
namespace {

std::string Event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

std::string_view BytesOrNothing(const Vocabulary& vocabulary, TokenId token) {
  return token >= 0 && token < vocabulary.token_count() ? vocabulary.bytes(token) : "";
}

json::object TokenEntry(std::string_view bytes, float logprob) {
  json::array numbers;
  for (const unsigned char byte : bytes) numbers.emplace_back(byte);
  return {{"token", ReplaceInvalidUtf8(bytes)},
          {"logprob", FiniteLogprob(logprob)},
          {"bytes", std::move(numbers)}};
}

}  // namespace

void AddOwnResults(const v1::Summary& summary, json::object& reply) {
  reply["digest"] = summary.digest();
  reply["seed"] = summary.seed();
  if (summary.finish_reason() == v1::FINISH_REASON_FORCED_END)
    reply["forced_token_count"] = summary.usage().forced_token_count();
  const auto add_list = [&](const char* name, const auto& items) {
    if (!items.empty()) reply[name] = json::array(items.begin(), items.end());
  };
  add_list("left_out", summary.left_out());
  add_list("choice_probabilities", summary.choice_probabilities());
  json::array logprobs;
  for (const v1::StepLogprobs& step : summary.prompt_logprobs())
    logprobs.emplace_back(FiniteLogprob(step.logprob()));
  add_list("prompt_logprobs", logprobs);
  if (!summary.receipt().empty()) reply["receipt"] = summary.receipt();
}

json::array WriteTokenLogprobs(const v1::Output& output, int first, const Vocabulary& vocabulary) {
  json::array steps;
  for (int i = first; i < output.logprobs_size(); ++i) {
    const TokenId token = output.token_ids(i);
    if (vocabulary.kind(token) == TokenKind::kEnd) continue;
    json::object step = TokenEntry(vocabulary.bytes(token), output.logprobs(i).logprob());
    json::array& top = step["top_logprobs"].emplace_array();
    for (const v1::TokenLogprob& best : output.logprobs(i).top())
      top.emplace_back(TokenEntry(BytesOrNothing(vocabulary, best.token_id()), best.logprob()));
    steps.emplace_back(std::move(step));
  }
  return steps;
}

OpenAiTranslation::OpenAiTranslation(OpenAiRequest request, const RequestContext& context,
                                     Names names)
    : request_(std::move(request)),
      model_(context.model),
      request_id_(context.request_id),
      names_(names),
      sample_count_(SampleCountOf(request_.generations[0])) {}

std::string_view OpenAiTranslation::BytesOf(TokenId token) const {
  return BytesOrNothing(vocabulary(), token);
}

std::string OpenAiTranslation::WriteWhole(const Samples& samples) {
  json::array choices;
  for (const auto& [index, sample] : samples) choices.emplace_back(WriteChoice(index, sample));
  return Envelope(std::move(choices), Usage());
}

std::string OpenAiTranslation::WriteEvents(const Samples& parts) {
  std::string events;
  const auto add = [&](int index, const v1::Sample& part) {
    json::array choices;
    choices.emplace_back(WriteChoice(index, part));
    events +=
        Event(Envelope(std::move(choices), request_.has_usage_in_each_chunk ? Usage() : nullptr));
  };
  // OpenAI's SDK needs the choices to open in their order, and without logprobs.
  for (size_t index = choices_.size(); index < generations().size() * sample_count_; ++index) {
    add(static_cast<int>(index), {});
  }
  for (const auto& [index, part] : parts) add(index, part);
  return events;
}

std::string OpenAiTranslation::WriteLastEvents() {
  return (request_.streams_usage ? Event(Envelope({}, Usage())) : "") + Event("[DONE]");
}

std::string OpenAiTranslation::WriteErrorEvents(const HttpError& error) {
  return Event(WriteOpenAiError(error));
}

json::object OpenAiTranslation::WriteChoice(int index, const v1::Sample& part) {
  if (index % sample_count_ == 0) cached_count_ += part.summary().usage().cached_token_count();
  generated_count_ += part.output().token_ids_size();
  reasoning_count_ += part.output().reasoning_token_count();

  ChoiceState& state =
      choices_.try_emplace(index, ChoiceState{index, generations()[index / sample_count_]})
          .first->second;
  json::object choice = {{"index", index}};
  AddContent(part, state, choice);
  const bool is_opening = !std::exchange(state.has_begun, true) && is_streamed();
  choice["logprobs"] =
      !state.generation.has_logprobs() || is_opening ? json::value() : WriteLogprobs(part, state);
  choice["finish_reason"] = nullptr;
  if (!part.has_summary()) return choice;
  const bool is_whole = part.summary().finish_reason() == v1::FINISH_REASON_STOP;
  choice["finish_reason"] = !is_whole ? "length" : state.has_calls ? "tool_calls" : "stop";
  AddOwnResults(part.summary(), choice);
  if (EchoesPromptLogprobs(state)) choice.erase("prompt_logprobs");
  return choice;
}

json::value OpenAiTranslation::Usage() const {
  return {{"prompt_tokens", prompt_token_count()},
          {"completion_tokens", generated_count_},
          {"total_tokens", prompt_token_count() + generated_count_},
          {"prompt_tokens_details", json::object{{"cached_tokens", cached_count_}}},
          {"completion_tokens_details", json::object{{"reasoning_tokens", reasoning_count_}}}};
}

std::string OpenAiTranslation::Envelope(json::array choices, json::value usage) const {
  json::object reply = {{"id", std::string(names_.id_prefix) + request_id_},
                        {"object", is_streamed() ? names_.streamed_object : names_.object},
                        {"created", created_},
                        {"model", model_.name()},
                        {"system_fingerprint", model_.fingerprint()}};
  reply["choices"] = std::move(choices);
  if (!usage.is_null() || request_.streams_usage) reply["usage"] = std::move(usage);
  return WriteJson(reply);
}

}  // namespace lockstep::compute::http
