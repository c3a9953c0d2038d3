// OpenAI's POST /v1/completions.

#include <algorithm>
#include <array>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "common/base/utf8.h"
#include "compute_service/server/http/apis/openai_reply.h"

namespace lockstep::compute::http {
namespace {

constexpr size_t kMaxPromptCount = 128;
constexpr size_t kMaxCopiedSizeBytes = 16 << 20;  // Each prompt gets a copy of the other fields.
constexpr int kDefaultCompletionTokenCount = 16;  // OpenAI's default.

absl::Status ReadPrompts(const json::value& given, const v1::Generation& common,
                         OpenAiRequest& request) {
  const std::span<const json::value> items = ItemsOf(given);
  const std::span<const json::value> prompts =
      items.empty() || items[0].is_number() ? std::span(&given, 1) : items;
  if (prompts.size() > kMaxPromptCount)
    return InvalidArgument("there are {}; the limit is {}", prompts.size(), kMaxPromptCount);
  if ((prompts.size() - 1) * common.ByteSizeLong() > kMaxCopiedSizeBytes) {
    return InvalidArgument(
        "{} prompts with {} bytes of constraint and settings pass {} bytes; send fewer at once",
        prompts.size(), common.ByteSizeLong(), kMaxCopiedSizeBytes);
  }
  for (const json::value& prompt : prompts) {
    v1::Prompt& out = *request.generations.emplace_back(common).mutable_prompt();
    if (prompt.is_array()) {
      ASSIGN_OR_RETURN(const auto ids, As<std::vector<int>>(prompt));
      out.mutable_token_ids()->mutable_ids()->Add(ids.begin(), ids.end());
    } else {
      ASSIGN_OR_RETURN(*out.mutable_text(), As<std::string>(prompt));
    }
  }
  return absl::OkStatus();
}

class TextCompletion final : public OpenAiTranslation {
 public:
  TextCompletion(OpenAiRequest request, const RequestContext& context, bool echoes)
      : OpenAiTranslation(std::move(request), context,
                          {"cmpl-", "text_completion", "text_completion"}),
        echoes_(echoes) {}

 private:
  void AddContent(const v1::Sample& part, ChoiceState& state, json::object& choice) const override {
    const v1::Output& output = part.output();
    choice["text"] =
        (echoes_ && !state.has_begun ? PromptText(state.generation.prompt()) : "") + output.text();
    if (!output.reasoning().empty()) choice["reasoning"] = output.reasoning();
  }

  json::value WriteLogprobs(const v1::Sample& part, ChoiceState& state) const override {
    const v1::Output& output = part.output();
    const v1::Summary& summary = part.summary();
    json::array tokens;
    json::array logprobs;
    json::array tops;
    json::array offsets;
    const auto add = [&](TokenId token, const v1::StepLogprobs* step) {
      tokens.emplace_back(ReplaceInvalidUtf8(BytesOf(token)));
      offsets.emplace_back(state.character_count);
      state.character_count +=
          std::ranges::count_if(BytesOf(token), [](char byte) { return (byte & 0xC0) != 0x80; });
      logprobs.emplace_back(step == nullptr ? json::value()
                                            : json::value(FiniteLogprob(step->logprob())));
      json::value& top = tops.emplace_back(nullptr);
      if (step == nullptr) return;
      json::object& best = top.emplace_object();
      for (const v1::TokenLogprob& each : step->top())
        best.emplace(ReplaceInvalidUtf8(BytesOf(each.token_id())), FiniteLogprob(each.logprob()));
      best.emplace(tokens.back().get_string(), logprobs.back());
    };
    for (int i = 0; echoes_ && i < summary.prompt_token_ids_size(); ++i) {
      add(summary.prompt_token_ids(i), i == 0 ? nullptr : &summary.prompt_logprobs(i - 1));
    }
    // The end token is included, because evaluation harnesses take the last entry to be the
    // generated token.
    for (int i = 0; i < output.logprobs_size(); ++i) add(output.token_ids(i), &output.logprobs(i));
    return json::object{{"tokens", std::move(tokens)},
                        {"token_logprobs", std::move(logprobs)},
                        {"top_logprobs", std::move(tops)},
                        {"text_offset", std::move(offsets)}};
  }

  bool EchoesPromptLogprobs(const ChoiceState& state) const override {
    return echoes_ && state.generation.has_logprobs();
  }

  std::string PromptText(const v1::Prompt& prompt) const {
    std::string text = prompt.text();
    for (const TokenId token : prompt.token_ids().ids()) text += BytesOf(token);
    return ReplaceInvalidUtf8(text);
  }

  const bool echoes_;
};

absl::StatusOr<std::unique_ptr<Translation>> TranslateCompletion(json::object body,
                                                                 const RequestContext& context) {
  ASSIGN_OR_RETURN(OpenAiRequest request,
                   StartOpenAiRequest(body, std::to_array<std::string_view>({"prompt", "echo"})));
  ASSIGN_OR_RETURN(v1::Generation common, ReadOpenAiSettings(body));
  bool echoes = false;
  if (!common.has_max_tokens() && !common.has_constraint()) {
    common.set_max_tokens(std::max(kDefaultCompletionTokenCount, common.min_tokens()));
  }
  RETURN_IF_ERROR(ReadInto(body, "echo", echoes));
  if (echoes && common.has_logprobs() && request.is_streamed)
    return InvalidField("echo", "with logprobs it cannot be streamed");
  if (echoes && (common.has_logprobs() || (common.has_max_tokens() && common.max_tokens() == 0))) {
    common.set_prompt_logprobs(std::max(common.logprobs(), common.prompt_logprobs()));
  }
  const json::value* prompt = Find(body, "prompt");
  if (prompt == nullptr) return InvalidField("prompt", "this field is required");
  RETURN_IF_ERROR(AtField("prompt", ReadPrompts(*prompt, common, request)));
  return std::make_unique<TextCompletion>(std::move(request), context, echoes);
}

}  // namespace

Endpoint CompletionsEndpoint() { return {"/v1/completions", TranslateCompletion}; }

}  // namespace lockstep::compute::http
