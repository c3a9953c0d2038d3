#include "compute_service/api/field_table.h"

#include <array>

#include "compute_service/numerics/sampling.h"

namespace lockstep::compute {

// Receipts and --help list the fields in this order.
std::span<const RequestField> SettingFields() {
  using enum DefaultScope;
  static constexpr auto kFields = std::to_array<RequestField>({
      {"hide_schema", FieldFlag{"--hide-schema", "", "Do not show the model its JSON Schema"},
       kJsonSchema},
      {"forced_end",
       FieldFlag{"--forced-end", "",
                 "Write a valid ending if the budget runs out under a constraint"},
       kConstrained},
      {"no_forced_end",
       FieldFlag{"--no-forced-end", "", "Force none, even if --server does by default"},
       kConstrained},
      {"max_tokens", FieldFlag{"--max-tokens", "N",
                               "The budget; at most, and by default, what the context leaves"}},
      {"max_reasoning_tokens",
       FieldFlag{"--max-reasoning-tokens", "N", "Close a model's thinking after this many"}},
      {"temperature",
       FieldFlag{"--temperature", "T", "0 takes the best token, as by default under a constraint",
                 0, 1e6}},
      {"top_k", FieldFlag{"--top-k", "N", "Sample among this many of the best tokens"}},
      {"top_p",
       FieldFlag{"--top-p", "P", "Sample among the best tokens that reach this probability", 0, 1}},
      {"min_p", FieldFlag{"--min-p", "P",
                          "Drop tokens below this share of the best one's probability", 0, 1}},
      {"seed",
       FieldFlag{"--seed", "N", "With --temperature, one is drawn by default and reported"}},
      {"stop", FieldFlag{"--stop", "TEXT", "End before this text; may be repeated"}},
      {"logprobs", FieldFlag{"--logprobs", "N", "With --json: the best tokens of each step", 0,
                             kMaxTopLogprobCount}},
      {"prompt_logprobs",
       FieldFlag{"--prompt-logprobs", "N", "With --json: score the prompt, with its best tokens", 0,
                 kMaxTopLogprobCount}},
      {"choice_probabilities",
       FieldFlag{"--choice-probabilities", "", "With --json: the probability of each --choice"},
       kChoice},
      {"sample_index"},
      {"min_tokens", FieldFlag{"--min-tokens", "N", "Let nothing end the output before this many"}},
      {"ignore_eos",
       FieldFlag{"--ignore-eos", "", "Do not let the model end the output, as for a benchmark"}},
      {"stop_token_ids"},
      {"logit_bias"},
      {"presence_penalty",
       FieldFlag{"--presence-penalty", "X", "Lower each token that has been generated", -2, 2}},
      {"frequency_penalty",
       FieldFlag{"--frequency-penalty", "X",
                 "Lower a token for each time that it has been generated", -2, 2}},
      {"repetition_penalty",
       FieldFlag{"--repetition-penalty", "X",
                 "Shrink the logits of prompt and generated tokens by this factor", 0.01, 100}},
      {.name = "n",
       .flag = FieldFlag{"--samples", "N", "With --json: outputs for each prompt", 1},
       .is_in_receipt = false},
      {.name = "cache_salt", .is_in_receipt = false},
  });
  return kFields;
}

std::span<const RequestField> SchemaOptionFields() {
  static constexpr auto kFields = std::to_array<RequestField>({{"any_key_order"},
                                                               {"lenient"},
                                                               {"literal_schema"},
                                                               {"max_whitespace_bytes"},
                                                               {"whitespace_pattern"},
                                                               {"max_digit_count"}});
  return kFields;
}

}  // namespace lockstep::compute
