// Proposes one request's draft tokens without a draft model, and estimates how likely each is to be
// accepted. A draft affects only the speed. Not thread-safe.
//
// Under a constraint, it drafts the bytes that the grammar forces. Inside JSON it adds the likely
// values, punctuation and keys (json_draft.h). That text is then tokenized. Outside JSON, when no
// bytes are forced, it uses prompt lookup: it finds the longest earlier match of the last few
// tokens, and proposes what followed there. For example, after `A B C D ... A B` it proposes `C D
// ...`.
//
// Each DraftSource has a moving average of its acceptance rate. Every proposal is compared with
// what the model then samples, even if the scheduler did not verify it. So the estimates fall where
// drafting fails, and recover where it works again.

#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "common/tokens/vocabulary.h"
#include "compute_service/engine/mask_source.h"
#include "compute_service/engine/speculation/acceptance_rate.h"
#include "compute_service/engine/speculation/json_draft.h"

namespace lockstep::compute {

inline constexpr size_t kMaxDraftTokenCount = 15;

// Tokenizes bytes as the model would write them. Thread-safe.
using TextEncoder = std::function<absl::StatusOr<std::vector<TokenId>>(std::string_view bytes)>;

class Drafter {
 public:
  // Without `encode`, only prompt lookup is used. `vocabulary` must outlive this object.
  Drafter(const Vocabulary& vocabulary, TextEncoder encode, std::span<const TokenId> prompt);

  // Call it with each sampled token, to update the acceptance rates.
  void Observe(TokenId token);
  // Call Advance with the bytes of each token that is sent to the constraint, and Receive with the
  // constraint's state after them.
  void Advance(std::string_view bytes);
  void Receive(const MaskState& state);
  // Whether the last token used up or departed from what the previous grammar state predicted, so
  // that the next state is worth waiting for.
  bool needs_grammar_state() const { return needs_grammar_state_; }

  // Proposes up to `max_count` tokens to follow `tokens`. Returns, for each, the probability that
  // it and all draft tokens before it are accepted.
  std::span<const float> Propose(std::span<const TokenId> tokens, size_t max_count);
  std::span<const TokenId> proposal() const { return proposal_; }

 private:
  float ChanceOf(DraftSource source) const;
  void ProposeText();
  void ProposeByLookup(std::span<const TokenId> tokens);

  const Vocabulary& vocabulary_;
  const TextEncoder encode_;
  JsonDraft json_;
  std::string forced_bytes_;
  bool is_narrow_ = false;  // The last grammar state allowed only a few tokens.
  bool needs_grammar_state_ = false;

  std::array<AcceptanceRate, kDraftSourceCount> rates_ = {};
  std::vector<TokenId> proposal_;  // The next two vectors are parallel to this one.
  std::vector<DraftSource> sources_;
  std::vector<float> chances_;
  size_t observed_count_ = 0;
};

}  // namespace lockstep::compute
