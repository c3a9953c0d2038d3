#include "compute_service/api/resolved_request.h"

#include <random>

#include "absl/strings/ascii.h"
#include "common/rpc/grammar_wire.h"

namespace lockstep::compute {
namespace {

// 53 bits, so that the seed survives JSON readers that hold numbers as doubles.
uint64_t DrawSeed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(0, (uint64_t{1} << 53) - 1)(device);
}

void ResolveSampling(const v1::Generation& generation, const SamplingSpec& usual,
                     ResolvedRequest& resolved) {
  SamplingSpec& sampling = resolved.request.sampling;
  if (generation.has_temperature() || generation.has_top_k() || generation.has_top_p() ||
      generation.has_min_p()) {
    if (!generation.has_seed() && sampling.temperature > 0) sampling.seed = DrawSeed();
    return;
  }
  sampling.temperature = usual.temperature;
  sampling.top_k = usual.top_k;
  sampling.top_p = usual.top_p;
  sampling.min_p = usual.min_p;
  // Under `none`, the tools' grammar only keeps calls out of free text.
  const bool is_free =
      !resolved.constraint ||
      (resolved.tools && generation.prompt().chat().tool_choice() == v1::TOOL_CHOICE_NONE);
  resolved.request.is_answer_greedy = !is_free && usual.temperature > 0;
}

// Whether the constraint itself says where the thinking ends. In a grammar, only the token's name
// counts, and not a string, a pattern or a comment with its text.
bool DescribesThinking(const grammar::v1::Grammar& constraint) {
  constexpr std::string_view kClose = "</think>";
  if (Mentions(constraint.structural_tag(), kClose)) return true;
  const std::string_view text = constraint.has_lark() ? constraint.lark() : constraint.gbnf();
  bool is_in_string = false;
  for (size_t at = 0; at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    const std::string_view rest = text.substr(at);
    const bool starts_word = !is_in_string && (at == 0 || absl::ascii_isspace(text[at - 1]));
    if (starts_word && rest.starts_with(kClose)) return true;
    if (starts_word && (rest.starts_with('#') || rest.starts_with("//"))) {
      at = std::min(text.find('\n', at), text.size() - 1);
    } else if (text[at] == '"' || text[at] == '\n') {
      is_in_string = text[at] == '"' && !is_in_string;
    }
  }
  return false;
}

absl::Status ResolvePrompt(const ServedModel& model, const v1::Generation& generation,
                           const ToolUse& use, ResolvedRequest& resolved) {
  Request& request = resolved.request;
  const std::string& schema = generation.constraint().json_schema();
  const int context_token_count = model.engine().plan().context_token_count;
  if (const int count = generation.prompt().chat().messages_size(); count > context_token_count) {
    return WithContextOverflow(
        {0, context_token_count},
        InvalidArgument("the chat has {} messages, but the context holds only {} tokens", count,
                        context_token_count));
  }
  // Tokenizing stops far past the context. The prompt then stays empty, and its length unknown.
  bool is_too_long_to_count = false;
  const auto encode = [&](bool is_shown) -> absl::Status {
    auto tokens = model.prompts().Encode(generation.prompt(), use, {schema, is_shown},
                                         resolved.date, context_token_count);
    if (absl::IsOutOfRange(tokens.status())) {
      is_too_long_to_count = true;
      return WithContextOverflow(
          {0, context_token_count},
          InvalidArgument("the prompt has {}, but the context holds {}, the output included",
                          Message(tokens.status()), context_token_count));
    }
    ASSIGN_OR_RETURN(request.prompt, std::move(tokens));
    return model.engine().Check(request);
  };
  const bool is_shown =
      generation.prompt().has_chat() && !generation.hide_schema() && !schema.empty();
  absl::Status refusal = encode(is_shown);
  const int64_t shown_token_count = std::ssize(request.prompt);
  const bool may_be_too_long = shown_token_count > 0 || is_too_long_to_count;
  if (!is_shown || !absl::IsInvalidArgument(refusal) || !may_be_too_long || !encode(false).ok())
    return refusal;
  return WithMessage(
      refusal,
      fmt::format(
          "{}. The schema shown to the model takes {} of the prompt's tokens; with --hide-schema "
          "(hide_schema in a request) the prompt fits, and the schema is still enforced",
          Message(refusal),
          shown_token_count > 0 ? std::to_string(shown_token_count - std::ssize(request.prompt))
                                : "most"));
}

}  // namespace

Request SettingsOf(const v1::Generation& generation) {
  Request request = {
      .sampling = {.temperature = generation.temperature(),
                   .top_k = generation.top_k(),
                   .min_p = generation.min_p(),
                   .seed = generation.seed(),
                   .sample_index = generation.sample_index()},
      .min_token_count = generation.min_tokens(),
      .ignores_end_tokens = generation.ignore_eos(),
      .stop_strings = {generation.stop().begin(), generation.stop().end()},
      .stop_tokens = {generation.stop_token_ids().begin(), generation.stop_token_ids().end()},
      .logit_biases = {generation.logit_bias().begin(), generation.logit_bias().end()},
      .penalties = {generation.presence_penalty(), generation.frequency_penalty()},
      .expected_tokens = {generation.expected_token_ids().begin(),
                          generation.expected_token_ids().end()},
      .cache_salt = generation.cache_salt()};
  if (generation.has_top_p()) request.sampling.top_p = generation.top_p();
  if (generation.has_logprobs()) request.sampling.top_logprob_count = generation.logprobs();
  if (generation.has_repetition_penalty())
    request.penalties.repetition = generation.repetition_penalty();
  if (generation.has_prompt_logprobs())
    request.scoring = {.top_logprob_count = generation.prompt_logprobs()};
  if (generation.has_max_tokens()) request.max_token_count = generation.max_tokens();
  if (generation.has_max_reasoning_tokens()) {
    request.max_reasoning_token_count = generation.max_reasoning_tokens();
  }
  return request;
}

absl::Status ResolveConstraint(const v1::Generation& generation, const ToolUse& use,
                               const ChatFormat& format, ResolvedRequest& resolved) {
  ASSIGN_OR_RETURN(resolved.tools, ToolConstraint::Of(generation, use, format));
  if (resolved.tools) {
    resolved.constraint = resolved.tools->GrammarFor(generation);
  } else if (generation.has_constraint()) {
    resolved.constraint = generation.constraint();
  }
  resolved.request.reply_form.has_tool_grammar = resolved.tools.has_value();
  resolved.request.is_json = resolved.constraint && resolved.constraint->has_json_schema();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<TokenId>> TokenizePrompt(const ServedModel& model,
                                                    const v1::Prompt& prompt,
                                                    PromptEncoder::AnswerSchema schema) {
  ASSIGN_OR_RETURN(const ToolUse use, ReadToolUse(prompt));
  const std::string& date = prompt.chat().date();
  return model.prompts().Encode(prompt, use, schema, date.empty() ? model.Defaults().date : date);
}

absl::StatusOr<ResolvedRequest> Resolve(const ServedModel& model, const v1::Generation& generation,
                                        const RequestDefaults& defaults,
                                        std::optional<ReplaySpec> replay) {
  RETURN_IF_ERROR(CheckFieldsAreKnown(generation));
  if (generation.forced_end() && generation.no_forced_end()) {
    return InvalidField("forced_end", "it cannot be set together with no_forced_end");
  }
  ResolvedRequest resolved = {.request = SettingsOf(generation)};
  ASSIGN_OR_RETURN(const ToolUse use, ReadToolUse(generation.prompt()));
  RETURN_IF_ERROR(ResolveConstraint(generation, use, model.prompts().chat_format(), resolved));
  ResolveSampling(generation, defaults.sampling, resolved);
  Request& request = resolved.request;
  request.replay = replay;
  request.may_force_end = resolved.constraint && !generation.no_forced_end() &&
                          (generation.forced_end() || defaults.forces_end);
  request.reply_form.has_thinking_in_constraint = DescribesThinking(generation.constraint());
  if (generation.prompt().has_chat()) {
    const std::string& date = generation.prompt().chat().date();
    resolved.date = date.empty() ? defaults.date : date;
    // A constraint's mask could push a model that does not reason into <think>. Without a
    // constraint, the tag is the model's own choice.
    const bool is_new_turn = !generation.prompt().chat().continue_final_message();
    request.reply_form.may_open_thinking =
        is_new_turn && (!resolved.constraint || model.prompts().can_think());
    // A raw prompt is a text to continue, so there a leading space is kept.
    request.strips_leading_space = is_new_turn && defaults.strips_leading_space;
  }
  RETURN_IF_ERROR(ResolvePrompt(model, generation, use, resolved));
  return resolved;
}

}  // namespace lockstep::compute
