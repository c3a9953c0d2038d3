// Guesses one request's next tokens, and how likely each is to be taken. A guess only ever changes
// the speed. Not thread-safe.
//
// Under a constraint it has the bytes that the grammar forces and, in JSON, the likely punctuation,
// keys and values. Elsewhere it repeats what followed the last tokens before. Every proposal is
// held against what the model then writes, whether or not it ran, so that the chances fall where
// guessing fails and rise again where it works.

#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "common/tokens/vocabulary.h"
#include "compute_service/engine/mask_source.h"
#include "compute_service/engine/speculation/json_draft.h"

namespace lockstep::compute {

inline constexpr size_t kMaxDraftTokenCount = 15;

// The tokens in which a model would write some bytes. Thread-safe.
using TextEncoder = std::function<absl::StatusOr<std::vector<TokenId>>(std::string_view bytes)>;

class Drafter {
 public:
  // Without `encode`, it drafts no bytes. `vocabulary` must outlive this.
  Drafter(const Vocabulary& vocabulary, TextEncoder encode, std::span<const TokenId> prompt);

  // Takes each chosen token.
  void Observe(TokenId token);
  // Takes the bytes that go to the constraint, and the constraint's state after them.
  void Advance(std::string_view bytes);
  void Receive(const MaskState& state);
  // Whether the last token went where the last state says nothing about.
  bool lacks_outlook() const { return lacks_outlook_; }

  // For what follows `tokens`: the chance that each guessed token is taken with all before it.
  std::span<const float> Propose(std::span<const TokenId> tokens, size_t max_count);
  std::span<const TokenId> proposal() const { return proposal_; }

 private:
  struct Record {
    float right_count = 0;
    float count = 0;
  };

  float ChanceOf(Ground ground) const;
  void ProposeText();
  void ProposeEcho(std::span<const TokenId> tokens);

  const Vocabulary& vocabulary_;
  const TextEncoder encode_;
  JsonDraft json_;
  std::string forced_bytes_;
  bool is_narrow_ = false;  // The last state allowed few tokens.
  bool lacks_outlook_ = false;

  std::array<Record, kGroundCount> records_ = {};
  std::vector<TokenId> proposal_;  // The next two have an entry for each of these.
  std::vector<Ground> grounds_;
  std::vector<float> chances_;
  size_t observed_count_ = 0;
};

}  // namespace lockstep::compute
