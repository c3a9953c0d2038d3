// What goes into the engine for one request, and what comes out.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/tokens/token_mask.h"
#include "compute_service/chat/reasoning_parser.h"
#include "compute_service/engine/mask_source.h"
#include "compute_service/numerics/sampling.h"

namespace lockstep::compute {

using RequestId = uint64_t;

inline constexpr size_t kMaxStopStringCount = 64;
inline constexpr size_t kMaxStopStringSizeBytes = 1024;

inline constexpr size_t kMaxStopTokenCount = 64;
inline constexpr size_t kMaxLogitBiasCount = 1024;
inline constexpr size_t kMaxCacheSaltSizeBytes = 256;

struct Penalties {
  float presence = 0;    // Subtracted once from the logit of each token that was generated.
  float frequency = 0;   // Subtracted once for each time that the token was generated.
  float repetition = 1;  // Penalizes each token that was generated or is in the prompt.

  bool operator==(const Penalties&) const = default;
};

// Which of the prompt's tokens get their logprobs.
struct PromptScoring {
  int first_position = 1;
  int top_logprob_count = 0;
};

// Rules for end tokens. They are turned off only to replay a receipt from an earlier release.
struct EndTokenRules {
  // An end token during the thinking closes the thinking, and the model goes on to its answer.
  bool closes_thinking = true;
  // A constrained text that is complete and cannot go on needs no room for an end token.
  bool is_optional = true;
};

// For a request that is run again to check a receipt, whose tokens are the expected ones.
struct ReplaySpec {
  // If this is not 0, the last `given_ending_count` expected tokens are used as the forced ending,
  // whichever ending the grammar service offers. The masks must still allow them.
  int given_ending_count = 0;
};

struct Request {
  std::vector<TokenId> prompt;
  ReplyForm reply_form;
  SamplingSpec sampling;
  // Only the thinking is sampled randomly. All other tokens are decoded greedily.
  bool is_answer_greedy = false;
  // If the answer's first token starts with a space, that space is no part of the text. The masks
  // must be made under the same rule.
  bool strips_leading_space = false;
  // The budget, which counts the end token. It is at most the rest of the context, which is also
  // the default. It may be 0 if the prompt is scored.
  std::optional<int> max_token_count;
  // Nothing ends the output before it has this many tokens, unless the constraint allows no way to
  // continue.
  int min_token_count = 0;
  bool ignores_end_tokens =
      false;  // They are forbidden, unless the constraint allows nothing else.
  // The thinking is closed after this many tokens, which also count against the budget.
  std::optional<int> max_reasoning_token_count;
  // The text ends before the first occurrence of any of these strings. Under a constraint, a stop
  // string applies only where the text before it is a complete output.
  std::vector<std::string> stop_strings;
  // Additional end tokens. Under a constraint, they act as end tokens only where the text is a
  // complete output.
  std::vector<TokenId> stop_tokens;
  std::map<TokenId, float> logit_biases;
  Penalties penalties;
  // The request's grammar session, or null if there is no constraint. It cannot be shared between
  // requests.
  std::shared_ptr<MaskSource> masks;
  // Under a constraint: write a valid ending just before the budget runs out.
  bool may_force_end = false;
  // The constraint is a JSON Schema, so white space after the value adds nothing to the text.
  bool is_json = false;
  EndTokenRules end_token;
  // A prediction of the output, which is verified as draft tokens together with the prompt. It may
  // hold any ids, since it affects only the speed.
  std::vector<TokenId> expected_tokens;
  // A replay generates at most one token past the expected tokens, so its budget may exceed the
  // context.
  std::optional<ReplaySpec> replay;
  std::optional<PromptScoring> scoring;
  // Requests share the prefix cache only if both of these fields are equal. The server sets
  // `tenant`, which never contains a colon.
  std::string tenant;
  std::string cache_salt;
};

// How many tokens a request with this budget can come to generate.
int MostGeneratedCount(const Request& request, int budget);

struct ModelLimits {
  int token_count = 0;
  int vocabulary_token_count = 0;
  int context_token_count = 0;
};

// Returns INVALID_ARGUMENT, naming the field and its value, if the request is invalid.
absl::Status CheckRequest(const Request& request, const ModelLimits& limits);
absl::Status CheckSampling(const SamplingSpec& spec);

// The sizes behind the error for a prompt that leaves no room in the context.
struct ContextOverflow {
  int64_t prompt_token_count = 0;  // It is 0 if the prompt was too long to count.
  int context_token_count = 0;
};
absl::Status WithContextOverflow(ContextOverflow overflow, absl::Status error);
std::optional<ContextOverflow> ContextOverflowOf(const absl::Status& error);

enum class FinishReason {
  kStop,       // The model wrote an end token or a stop string, or a text that cannot go on.
  kLength,     // The budget ran out. Under a constraint, the output may be incomplete.
  kForcedEnd,  // The budget was about to run out, so the engine ended the thinking or the text.
};

struct GeneratedToken {
  TokenId id = 0;
  // Valid UTF-8. Empty while a character or a possible stop string is unfinished; a later token
  // then carries it. Control tokens add no text.
  std::string text;
  std::string reasoning;      // The reasoning text, under the same rules as `text`.
  bool is_reasoning = false;  // Also for the markers around the reasoning.
  // Set when the request asked for logprobs.
  std::optional<float> logprob;
  std::vector<TokenLogprob> top_logprobs;
};

struct ScoredToken {
  float logprob = 0;
  std::vector<TokenLogprob> top_logprobs;
};

// Counts the work that a 16-bit mode had to recompute in FP32.
struct Fallbacks {
  int margin_count = 0;
  int overflow_count = 0;
  double seconds = 0;
};

struct Summary {
  FinishReason finish_reason = FinishReason::kStop;
  std::string digest;  // "v1:" and 64 hex digits.
  int prompt_token_count = 0;
  int generated_token_count = 0;
  int reasoning_token_count = 0;  // How many generated tokens are not part of the answer.
  int forced_token_count = 0;     // How many tokens at the end are the forced ending.
  int max_token_count = 0;        // The budget that applied, whether given or by default.
  double queue_seconds = 0;
  double prefill_seconds = 0;  // From leaving the queue to the first token.
  double decode_seconds = 0;   // From the first token to the last.
  Fallbacks fallbacks;
  int reused_token_count = 0;  // Prompt tokens that came from the prefix cache.
  std::vector<ScoredToken> prompt_scores;
  std::string stop_string;  // The one that ended the text, if any did.
};

// Called on the engine's thread, so it must not block. It may call the engine.
class Listener {
 public:
  virtual ~Listener() = default;

  virtual void OnToken(GeneratedToken token) = 0;
  // The last call, made exactly once for each request that Submit accepted.
  virtual void OnFinish(absl::StatusOr<Summary> summary) = 0;
};

}  // namespace lockstep::compute
