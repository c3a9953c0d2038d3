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
#include "compute_service/chat/framing.h"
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
  float presence = 0;    // Taken from the logit of each token that was generated.
  float frequency = 0;   // Likewise, for each time.
  float repetition = 1;  // Shrinks the logit of each that was generated or is in the prompt.

  bool operator==(const Penalties&) const = default;
};

// Which of the prompt's tokens get their logprobs.
struct PromptScoring {
  int first_position = 1;
  int top_logprob_count = 0;
};

// How a reply ends. Only a receipt of an earlier release turns any of these off.
struct EndTokenRules {
  // An end token during the thinking closes the thinking, and the model goes on to its answer.
  bool closes_thinking = true;
  // A constrained text that is complete and cannot go on needs no room for an end token.
  bool is_optional = true;
};

// For a request that is run again to check a receipt, whose tokens are the expected ones.
struct ReplaySpec {
  // If this is not 0, so many of the last expected tokens are the forced ending, whichever one the
  // constraint offers. The masks must still allow them.
  int given_ending_count = 0;
};

struct Request {
  std::vector<TokenId> prompt;
  ReplyForm reply_form;
  SamplingSpec sampling;
  // Only the thinking is sampled, and every other token is the best one.
  bool is_answer_greedy = false;
  // If the answer's first token starts with a space, that space is no part of the text. The masks
  // must be made under the same rule.
  bool strips_leading_space = false;
  // Counts the end token. Without it, the budget is what the context leaves. It may be 0 if the
  // prompt is scored.
  std::optional<int> max_token_count;
  // Until there are this many, nothing ends the text, unless the constraint leaves no other way.
  int min_token_count = 0;
  // The thinking is closed after this many tokens, which also count against the budget.
  std::optional<int> max_reasoning_token_count;
  // The text ends before the first of these. Under a constraint, only where that is a sentence.
  std::vector<std::string> stop_strings;
  // More end tokens. Under a constraint they are that only where the text is a sentence.
  std::vector<TokenId> stop_tokens;
  std::map<TokenId, float> logit_biases;
  Penalties penalties;
  // Null when there is no constraint. It serves one request.
  std::shared_ptr<MaskSource> masks;
  // Under a constraint: write a valid ending just before the budget runs out.
  bool may_force_end = false;
  // The constraint is a JSON Schema, so white space after the value adds nothing to the text.
  bool is_json = false;
  EndTokenRules end_token;
  // A guess at the output, which runs with the prompt. Any ids will do: it changes only the speed.
  std::vector<TokenId> expected_tokens;
  // A replay ends one token after the expected ones, so its budget may pass the context.
  std::optional<ReplaySpec> replay;
  std::optional<PromptScoring> scoring;
  // Only requests that agree in both share KV pages. The server sets the first, and it has no
  // colon.
  std::string tenant;
  std::string cache_salt;
  // Its client has a place in the queue already, so a full queue does not refuse it.
  bool is_admitted = false;
};

// How many tokens a request with this budget can come to generate.
int MostGeneratedCount(const Request& request, int budget);

struct ModelLimits {
  int token_count = 0;
  int vocabulary_token_count = 0;
  int context_token_count = 0;
};

// An INVALID_ARGUMENT that names the field and its value, if there is anything wrong.
absl::Status CheckRequest(const Request& request, const ModelLimits& limits);
absl::Status CheckSampling(const SamplingSpec& spec);

enum class FinishReason {
  kStop,       // The model wrote an end token or a stop string, or a text that cannot go on.
  kLength,     // The budget ran out. Under a constraint the text may be no sentence.
  kForcedEnd,  // The budget was about to run out, so the thinking or the text was ended for the
               // model.
};

struct GeneratedToken {
  TokenId id = 0;
  // Valid UTF-8. Empty while a character or a possible stop string is unfinished; a later token
  // then carries it. Control tokens add no text.
  std::string text;
  std::string reasoning;  // Likewise.
  // Set when the request asked for logprobs.
  std::optional<float> logprob;
  std::vector<TokenLogprob> top_logprobs;
};

struct ScoredToken {
  float logprob = 0;
  std::vector<TokenLogprob> top_logprobs;
};

// What a 16-bit mode redid in FP32.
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
  int reasoning_token_count = 0;  // Of the generated ones, those that are not the answer's.
  int forced_token_count = 0;     // The last of the generated ones.
  int max_token_count = 0;        // The budget that held, given or not.
  double queue_seconds = 0;
  double prefill_seconds = 0;  // From leaving the queue to the first token.
  double decode_seconds = 0;   // From the first token to the last.
  Fallbacks fallbacks;
  int reused_token_count = 0;  // Of the prompt, those that the prefix cache had.
  std::vector<ScoredToken> prompt_scores;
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
