// One sample of one request on its way through the engine. It holds the tokens, and coordinates the
// parts that each do one job: CacheState, Speculation, ConstraintCursor, ForcedEnding,
// PromptScorer, Reasoning and SequenceOutput. It knows no tensors. Only the engine's thread uses
// it.
//
// Under a constraint, a sampled token is tentative until the grammar service has answered with the
// next MaskState. The token runs through the model meanwhile, but is neither streamed nor digested.
// Then it is committed, or dropped if it leaves no room for a forced ending. Reasoning tokens, end
// tokens and the tokens of free text are committed at once. (CacheState::Commit is unrelated: it
// records that a token's keys and values are in the KV cache, even if the token is tentative.)
//
//   kScoringPrompt --> kReady --Accept--> kAwaitingMask --the mask is late--> kBlocked
//                        ^                      |                                |
//                        +---- the mask comes --+--------------------------------+
//
// A constrained sequence starts by awaiting its first mask. Any state can lead to kFinished.

#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "compute_service/engine/cache_state.h"
#include "compute_service/engine/constraint_cursor.h"
#include "compute_service/engine/forced_ending.h"
#include "compute_service/engine/plan.h"
#include "compute_service/engine/prompt_scorer.h"
#include "compute_service/engine/reasoning.h"
#include "compute_service/engine/sequence_output.h"
#include "compute_service/engine/speculation/speculation.h"
#include "compute_service/engine/token_rules.h"

namespace lockstep::compute {

class Sequence {
 public:
  enum class State { kScoringPrompt, kReady, kAwaitingMask, kBlocked, kFinished };

  // The request must be valid, with `max_token_count` set. `free_mask` allows every token that is
  // in use.
  Sequence(RequestId id, Request request, const Plan& plan, Reasoning reasoning,
           std::optional<Drafter> drafter, std::shared_ptr<Listener> listener,
           std::shared_ptr<const Vocabulary> vocabulary,
           const std::shared_ptr<const TokenMask>& free_mask);

  RequestId id() const { return id_; }
  State state() const;
  CacheState& cache() { return cache_; }
  const CacheState& cache() const { return cache_; }
  const Speculation& speculation() const { return speculation_; }
  const ConstraintCursor& constraint() const { return constraint_; }
  SequenceOutput& output() { return output_; }

  // The prompt and what was generated, the tentative token included.
  int token_count() const { return static_cast<int>(tokens_.size()); }
  std::span<const TokenId> tokens() const { return tokens_; }
  int generated_count() const { return token_count() - prompt_token_count_; }
  // How many more tokens the budget allows.
  int remaining_count() const { return most_generated_count_ - generated_count(); }
  // Positions past token_count() hold the draft tokens.
  TokenId TokenAt(int position) const {
    return position < token_count() ? tokens_[position] : speculation_.TokenAt(position);
  }
  // The tokens that will neither change nor be computed again. The last committed token is not
  // among them, since it is computed again if the token after it is dropped.
  std::span<const TokenId> SettledTokens() const;

  // The scheduler calls the following methods between passes.

  // The tokens that the next passes have to run, the draft included.
  CacheState::Needs CacheNeeds() const;
  // As in transformers, all positions change to LongRoPE's long divisors once the sequence has
  // outgrown the original context.
  RopeLength rope_length() const {
    return token_count() > short_rope_token_count_ ? RopeLength::kLong : RopeLength::kShort;
  }
  // The most draft tokens that the next pass may run. The next methods are only for a sequence
  // whose last token is the only one left to compute.
  int MaxDraftCount() const;
  Proposal ProposeDraft() { return speculation_.Propose(tokens_, MaxDraftCount()); }
  void PrefetchMasks(std::span<const TokenId> draft) { constraint_.PrefetchMasks(draft); }
  // The query by which a draft model should guess the token after `draft_count` draft tokens. It
  // waits for their prefetched masks until `deadline`, and goes without a mask that it lacks.
  // Returns nothing if the constraint has refused the draft. Valid until the next call.
  std::optional<SamplingQuery> QueryForGuess(size_t draft_count, Clock::time_point deadline);
  // Adds draft tokens to the next pass, and prefetches their masks.
  void StartDraft(std::span<const TokenId> draft);
  // Call it whenever the sequence is scheduled.
  void Start();

  // Waits for the mask that was asked for. Its arrival commits the tentative token, which may
  // finish the sequence, or drops that token and rolls the cache back.
  enum class IfLate { kKeepAwaiting, kBlock };
  void AwaitMask(std::chrono::microseconds timeout, IfLate if_late);

  // Pass calls the following methods. It commits the scheduled tokens to the cache state before its
  // first sampling round.

  // Whether the pass has logits that score a token of the prompt, which needs no mask.
  bool CanScore() const;
  // Whether the pass has the logits for the next token.
  bool HasLogits() const;
  // Whether the pass would have those logits if the tentative token were dropped. That happens in a
  // replay whose expected tokens go on with a forced ending.
  bool MayRegainLogits() const;
  // Adds the sampling query for the next token, and then predicted queries for the draft's
  // positions, until there are `max_count` queries. A predicted query assumes that the draft tokens
  // before it are accepted. The queries are valid until the next call. The next token's logits and
  // mask must be available.
  void AddQueries(size_t max_count, std::vector<SamplingQuery>& queries);
  // Whether a predicted query has turned out to be the correct query for the next token.
  bool IsNextQuery(const SamplingQuery& query);
  // Takes a sampled token. Returns false if it is an end token that only closes the reasoning. The
  // same logits must then be sampled again, for the first closing token.
  bool Accept(const Choice& choice);
  // Rolls back the draft tokens that were not accepted.
  void EndPass();

  // Handles logits that are infinite or NaN. If `may_redo`, the step is recomputed in FP32 from
  // `first_position`, and if that does not help, the whole sequence is. Returns false if the
  // sequence has failed instead.
  bool Overflow(bool may_redo, int first_position);
  bool is_redone_in_fp32() const { return redo_ != Redo::kNothing; }

  // Once it has finished: closes the grammar session, and tells the listener.
  void Report();

 private:
  enum class Redo { kNothing, kStep, kAll };

  // The position at which a run with draft tokens must end.
  int DraftLimit() const;
  SamplingQuery NextQuery();
  SamplingQuery NextQueryUnder(const TokenMask& mask) const;
  // Whether the text may end here, so that `stop_token_ids` and `min_tokens` apply.
  bool MayEndHere() const;
  // Whether the constrained output is complete, and only an end token (or, in JSON, white space)
  // can follow.
  bool IsFinal() const;

  absl::Status Receive(const MaskState& state);
  bool KeepsTentative(const MaskState& state);
  void DropTentative();
  absl::Status ForceNextToken();
  // `bytes` is what the token adds to the answer; an end token has none.
  void Commit(const Choice& choice, std::optional<std::string_view> bytes);
  std::string_view TextOf(TokenId token) const;
  void Finish(FinishReason reason);

  const RequestId id_;
  const std::shared_ptr<const Vocabulary> vocabulary_;
  const SamplingSpec sampling_;
  const bool is_answer_greedy_;
  const bool is_json_;
  const bool is_end_token_optional_;
  const int prompt_token_count_;
  const int max_token_count_;
  const int most_generated_count_;  // The budget, or less in a replay.
  const int short_rope_token_count_;
  const bool has_recurrent_state_;

  // The order matters: these members read the request before `constraint_` and `tokens_` move its
  // mask source and its prompt out of it.
  CacheState cache_;
  Speculation speculation_;
  ForcedEnding forced_ending_;
  PromptScorer scorer_;
  TokenRules rules_;
  Reasoning reasoning_;
  SequenceOutput output_;
  ConstraintCursor constraint_;
  std::vector<TokenId> tokens_;

  std::optional<Choice> tentative_;  // The last of `tokens_`, while it is tentative.
  bool has_sampled_in_pass_ = false;
  Redo redo_ = Redo::kNothing;
};

}  // namespace lockstep::compute
