#include "compute_service/server/http/apis/openai_reply.h"

#include <utility>

#include "compute_service/api/generator.h"

namespace lockstep::compute::http {
namespace {

std::string Event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

}  // namespace

OpenAiTranslation::OpenAiTranslation(OpenAiRequest request, const RequestContext& context,
                                     Names names)
    : request_(std::move(request)),
      model_(context.model),
      request_id_(context.request_id),
      names_(names),
      sample_count_(SampleCountOf(request_.generations[0])) {}

std::string_view OpenAiTranslation::BytesOf(TokenId token) const {
  return token >= 0 && token < vocabulary().token_count() ? vocabulary().bytes(token) : "";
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
    events += Event(Envelope(std::move(choices), nullptr));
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

std::string OpenAiTranslation::WriteErrorEvent(std::string_view body) { return Event(body); }

json::object OpenAiTranslation::WriteChoice(int index, const v1::Sample& part) {
  const v1::Usage& usage = part.summary().usage();
  if (index % sample_count_ == 0) {
    prompt_count_ += usage.prompt_token_count();
    cached_count_ += usage.cached_token_count();
  }
  generated_count_ += usage.generated_token_count();
  reasoning_count_ += usage.reasoning_token_count();

  ChoiceState& state =
      choices_.try_emplace(index, ChoiceState{index, generations()[index / sample_count_]})
          .first->second;
  json::object choice = {{"index", index}};
  AddContent(part, state, choice);
  const bool is_opening = !std::exchange(state.has_begun, true) && is_streamed();
  choice["logprobs"] =
      !state.generation.has_logprobs() || is_opening ? json::value() : WriteLogprobs(part, state);
  choice["finish_reason"] = nullptr;
  if (part.has_summary()) AddSummary(part.summary(), state, choice);
  return choice;
}

void OpenAiTranslation::AddSummary(const v1::Summary& summary, const ChoiceState& state,
                                   json::object& choice) const {
  const bool is_whole = summary.finish_reason() == v1::FINISH_REASON_STOP;
  choice["finish_reason"] = !is_whole ? "length" : state.has_calls ? "tool_calls" : "stop";
  choice["digest"] = summary.digest();
  choice["seed"] = summary.seed();
  if (summary.finish_reason() == v1::FINISH_REASON_FORCED_END)
    choice["forced_token_count"] = summary.usage().forced_token_count();
  const auto add_list = [&](const char* name, const auto& items) {
    if (!items.empty()) choice[name] = json::array(items.begin(), items.end());
  };
  add_list("left_out", summary.left_out());
  add_list("choice_probabilities", summary.choice_probabilities());
  if (!EchoesPromptLogprobs(state) && !summary.prompt_logprobs().empty()) {
    json::array& logprobs = choice["prompt_logprobs"].emplace_array();
    for (const v1::StepLogprobs& step : summary.prompt_logprobs())
      logprobs.emplace_back(FiniteLogprob(step.logprob()));
  }
  if (!summary.receipt().empty()) choice["receipt"] = summary.receipt();
}

json::value OpenAiTranslation::Usage() const {
  return {{"prompt_tokens", prompt_count_},
          {"completion_tokens", generated_count_},
          {"total_tokens", prompt_count_ + generated_count_},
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
