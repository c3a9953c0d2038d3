// What goes into the engine for one request, and what comes out.

#pragma once

#include <cstdint>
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

struct Request {
  std::vector<TokenId> prompt;
  PromptForm prompt_form = PromptForm::kRaw;
  SamplingSpec sampling;
  // Counts the end token. Without it, the budget is what the context leaves.
  std::optional<int> max_token_count;
  // The thinking is closed after this many tokens, which also count against the budget.
  std::optional<int> max_reasoning_token_count;
  // The text ends before the first of these. Under a constraint, only where that is a sentence.
  std::vector<std::string> stop_strings;
  // Null when there is no constraint.
  std::unique_ptr<MaskSource> masks;
  // Under a constraint: write a valid ending just before the budget runs out.
  bool may_force_end = true;
  // A guess at the output, which runs with the prompt. Any ids will do: it changes only the speed.
  std::vector<TokenId> expected_tokens;
};

struct ModelLimits {
  int token_count = 0;
  int context_token_count = 0;
};

// An INVALID_ARGUMENT that names the field and its value, if there is anything wrong.
absl::Status CheckRequest(const Request& request, const ModelLimits& limits);

enum class FinishReason {
  kStop,       // The model wrote an end token or a stop string.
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
