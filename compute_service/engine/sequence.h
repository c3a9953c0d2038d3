// One request on its way through the engine. It knows no tensors. Only the engine's thread uses it.
//
// A sampled token is tentative until the constraint has advanced over it. It runs through the model
// meanwhile, but is not streamed or digested. If it leaves no ending that fits the budget, it is
// dropped, and the kept ending is written instead: a token a pass, under a mask that allows only
// it. Reasoning comes before all that, and is committed at once.
//
// A pass may also run guessed tokens after the known ones. Each token is still chosen from its own
// logits, and while it is the guessed one, the row for the next is there already.

#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "common/base/clock.h"
#include "common/tokens/vocabulary.h"
#include "compute_service/engine/kept_ending.h"
#include "compute_service/engine/output_text.h"
#include "compute_service/engine/reasoning.h"
#include "compute_service/engine/request.h"
#include "compute_service/engine/speculation/drafter.h"
#include "compute_service/engine/token_rules.h"
#include "compute_service/kv/paging.h"
#include "compute_service/numerics/digest.h"

namespace lockstep::compute {

class Sequence {
 public:
  // The request is valid and has its budget. `free_mask` allows every token that is in use.
  Sequence(RequestId id, Request request, Reasoning reasoning, std::optional<Drafter> drafter,
           std::shared_ptr<Listener> listener, std::shared_ptr<const Vocabulary> vocabulary,
           std::shared_ptr<const TokenMask> free_mask);

  RequestId id() const { return id_; }
  // The prompt and what was generated, the tentative token too.
  const std::vector<TokenId>& tokens() const { return tokens_; }
  int token_count() const { return static_cast<int>(tokens_.size()); }
  int committed_count() const { return token_count() - (tentative_ ? 1 : 0); }
  // Those and the guessed ones.
  int runnable_count() const;
  TokenId TokenAt(int position) const {
    return position < token_count() ? tokens_[position] : guess_[position - guess_position_];
  }

  // For the scheduler: the page tables, how many tokens have their keys and values in them, and
  // whether it is known to wait for pages.
  PageTables tables;
  int cached_count = 0;
  bool lacks_pages = false;
  bool starts_anew = false;  // Its pages are unsound, and are to be given up.

  Fallbacks fallbacks;

  // How many of its first tokens may come from the prefix cache.
  int reusable_count() const;
  // `cached_count` has risen from `own_count` without a pass.
  void NoteReuse(int own_count);

  // As Drafter::Propose, when only its last token has to run. RunDraft guesses the first `count`
  // of those tokens for the next pass.
  std::span<const float> ProposeDraft();
  void RunDraft(int count);
  int draft_count() const { return is_replaying_ ? 0 : static_cast<int>(guess_.size()); }
  // After Accept.
  bool has_taken_draft() const { return draft_count() > 0 && !has_strayed_; }
  // Whether the state that is on its way could give a better draft.
  bool lacks_outlook() const { return awaits_state_ && drafter_ && drafter_->lacks_outlook(); }

  // Notes the end of its first wait in the queue.
  void Start();

  // Whether a pass would be wasted on it until its mask has come.
  bool blocked() const { return blocked_time_.has_value(); }
  double blocked_seconds() const { return blocked() ? SecondsSince(*blocked_time_) : 0; }

  // Waits for the mask that was asked for, which commits the tentative token and may finish the
  // sequence, or drops it and lowers `cached_count` so that the token before it runs again. If the
  // mask is late, the sequence is blocked until a later call finds it.
  void AwaitMask(std::chrono::microseconds timeout);
  // The same, but a late mask does not block it.
  void PollMask(std::chrono::microseconds timeout);

  // During a pass, whose tokens `cached_count` includes: whether the last token has run.
  bool has_next_row() const {
    return !finished() && token_count() <= cached_count && !(has_chosen_in_pass_ && has_strayed_);
  }
  // Or whether a row has run that scores a token of the prompt, which needs no mask.
  bool can_score() const {
    return !finished() && is_scoring() && scored_position() <= cached_count;
  }
  // Or whether it would have the next row, should the tentative token be dropped as it was in the
  // guess.
  bool may_regain_row() const {
    return !finished() && is_replaying_ && has_chosen_in_pass_ && has_strayed_ && tentative_;
  }

  // Adds the query for the next token, and then likely ones for the guessed rows, up to
  // `max_count` in all. They are valid until the next call. It must have its row and its mask.
  void AddQueries(size_t max_count, std::vector<SamplingQuery>& queries);
  // Whether a likely query has turned out to be the one for the next token.
  bool Asks(const SamplingQuery& query);
  // Whether the choice is an end token that only closes the thinking. It is then not to be
  // accepted, and the same row is asked again for the first closing token.
  bool CloseThinkingOn(const Choice& choice) {
    return !is_scoring() && reasoning_.CloseOn(choice.token);
  }
  void Accept(const Choice& choice);
  // Forgets the rows that were not used.
  void EndPass();

  // Takes logits that are not finite. If it may, it runs the step again in FP32, from
  // `first_position`; if that was not enough, all its tokens. Returns false if it has failed.
  bool Overflow(bool may_redo, int first_position);
  bool is_redone() const { return redo_ != Redo::kNothing; }

  bool finished() const { return outcome_.has_value(); }
  bool has_succeeded() const { return finished() && outcome_->ok(); }
  // Does nothing once it has finished.
  void Fail(absl::Status error);
  // Tells the listener how it finished.
  void Report();

 private:
  enum class Redo { kNothing, kStep, kAll };

  int generated_count() const { return token_count() - prompt_token_count_; }

  // That of the next token to score.
  int scored_position() const { return scoring_.first_position + static_cast<int>(scores_.size()); }
  bool is_scoring() const { return scored_position() < prompt_token_count_; }
  SamplingQuery ScoringQuery(int position) const;
  void Score(const Choice& choice);

  SamplingQuery NextQuery();
  // Whether the request's own end tokens are that here, and min_tokens has a say.
  bool IsAtEnding() const;
  // Whether the constrained text is complete, and nothing that counts can follow it.
  bool IsFinal() const;
  absl::Status Receive(const MaskState& state);
  absl::Status KeepFirstEnding(const MaskState& state);
  // Whether the tentative token leaves an ending that fits, which is then the kept one, or needs
  // none.
  bool FollowTentative(const MaskState& state);
  void DropTentative();
  // Narrows the mask to the kept ending's next token.
  absl::Status ForceNext();
  // `bytes` is what the token adds to the answer; an end token has none.
  void Commit(const Choice& choice, std::optional<std::string_view> bytes);
  std::string_view TextOf(TokenId token) const;
  // What is left of the answer's next bytes, if a space at its start is still to be stripped.
  std::string_view Stripped(std::string_view bytes) const {
    return bytes.substr(strips_space_ && bytes.starts_with(' ') ? 1 : 0);
  }
  void Finish(FinishReason reason);

  const RequestId id_;
  const std::shared_ptr<Listener> listener_;
  const std::shared_ptr<const Vocabulary> vocabulary_;
  const SamplingSpec sampling_;
  const bool is_answer_greedy_;
  const int prompt_token_count_;
  const int max_token_count_;
  const int most_generated_count_;  // The budget, or less in a replay.
  const EndTokenRules end_token_;
  const std::shared_ptr<const TokenMask> free_mask_;
  TokenRules rules_;
  std::vector<TokenId> tokens_;
  int reused_count_ = 0;

  const PromptScoring scoring_;
  std::vector<ScoredToken> scores_;

  std::optional<Drafter> drafter_;
  std::vector<TokenId> guess_;
  int guess_position_ = 0;     // That of its first token.
  bool is_replaying_ = false;  // The guess is the request's, and outlasts a pass.
  bool has_strayed_ = false;   // The last token is not the guessed one.
  bool has_chosen_in_pass_ = false;
  Redo redo_ = Redo::kNothing;

  std::shared_ptr<MaskSource> masks_;
  bool has_advanced_ = false;  // The answer has begun.
  std::vector<std::shared_ptr<const TokenMask>> foreseen_masks_;
  std::shared_ptr<const TokenMask> mask_;  // For the token after the last committed one.
  std::optional<Clock::time_point> blocked_time_;
  std::optional<Choice> tentative_;
  bool awaits_state_;

  const bool may_force_end_;
  const bool is_json_;
  bool strips_space_;
  // In a replay: the receipt's forced ending, and the number of generated tokens before it.
  int given_ending_index_ = 0;
  std::vector<TokenId> given_ending_;
  std::optional<KeptEnding> ending_;  // From the first state on, if the ending may be forced.
  int forced_count_ = 0;              // Tokens of the kept ending that were handed out.

  Reasoning reasoning_;
  OutputText text_;
  Digest digest_;
  std::optional<absl::StatusOr<Summary>> outcome_;

  const Clock::time_point arrival_time_ = Clock::now();
  std::optional<Clock::time_point> start_time_;
  Clock::time_point first_token_time_;
  Clock::time_point last_token_time_;
};

}  // namespace lockstep::compute
