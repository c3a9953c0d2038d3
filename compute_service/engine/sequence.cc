#include "compute_service/engine/sequence.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace lockstep::compute {

Sequence::Sequence(RequestId id, Request request, const Plan& plan, Reasoning reasoning,
                   std::optional<Drafter> drafter, std::shared_ptr<Listener> listener,
                   std::shared_ptr<const Vocabulary> vocabulary,
                   const std::shared_ptr<const TokenMask>& free_mask)
    : id_(id),
      vocabulary_(std::move(vocabulary)),
      sampling_(request.sampling),
      is_answer_greedy_(request.is_answer_greedy),
      is_json_(request.is_json),
      is_end_token_optional_(request.end_token.is_optional),
      prompt_token_count_(static_cast<int>(request.prompt.size())),
      max_token_count_(*request.max_token_count),
      most_generated_count_(MostGeneratedCount(request, max_token_count_)),
      short_rope_token_count_(plan.short_rope_token_count),
      has_recurrent_state_(plan.kv.has_states()),
      cache_(request.tenant + ":" + request.cache_salt, request.prompt, *vocabulary_),
      speculation_(std::move(drafter), request, vocabulary_->token_count()),
      forced_ending_(request, *vocabulary_),
      scorer_(request, free_mask),
      rules_(request, *vocabulary_),
      reasoning_(std::move(reasoning)),
      output_(request, std::move(listener)),
      constraint_(std::move(request.masks), free_mask),
      tokens_(std::move(request.prompt)) {}

Sequence::State Sequence::state() const {
  if (output_.is_finished()) return State::kFinished;
  if (constraint_.state() == ConstraintCursor::State::kBlocked) return State::kBlocked;
  if (!scorer_.is_done()) return State::kScoringPrompt;
  return constraint_.state() == ConstraintCursor::State::kReady ? State::kReady
                                                                : State::kAwaitingMask;
}

std::span<const TokenId> Sequence::SettledTokens() const {
  return std::span(tokens_).first(tokens_.size() - (tentative_ ? 2 : 1));
}

int Sequence::DraftLimit() const {
  static_assert(kMaxDraftTokenCount + 2 <= kMaxUnsettledTokenCount);
  const int limit = rope_length() == RopeLength::kShort ? short_rope_token_count_
                                                        : std::numeric_limits<int>::max();
  return has_recurrent_state_ ? std::min(limit, token_count() + int{kMaxDraftTokenCount}) : limit;
}

CacheState::Needs Sequence::CacheNeeds() const {
  const bool is_prompt = generated_count() == 0;
  if (is_redone_in_fp32())
    return {.token_count = token_count(), .reusable_count = 0, .is_prompt = is_prompt};
  // A prompt token is scored from the logits of the token before it, so that earlier token cannot
  // come from the prefix cache.
  return {.token_count = std::clamp(speculation_.end_position(), token_count(), DraftLimit()),
          .reusable_count = scorer_.is_done() ? static_cast<int>(SettledTokens().size())
                                              : scorer_.next_position() - 1,
          .is_prompt = is_prompt};
}

int Sequence::MaxDraftCount() const {
  if (generated_count() == 0 || is_redone_in_fp32() || speculation_.has_expected_tokens() ||
      forced_ending_.state() == ForcedEnding::State::kForcing) {
    return 0;
  }
  return std::clamp(std::min(remaining_count() - 1, DraftLimit() - token_count()), 0,
                    int{kMaxDraftTokenCount});
}

std::optional<SamplingQuery> Sequence::QueryForGuess(size_t draft_count,
                                                     Clock::time_point deadline) {
  if (draft_count == 0 && constraint_.state() == ConstraintCursor::State::kReady)
    return NextQuery();
  SamplingQuery query = NextQueryUnder(constraint_.free_mask());
  query.position += static_cast<int>(draft_count);
  if (draft_count == 0 || !constraint_.has_advanced()) return query;
  const auto masks = constraint_.AwaitPrefetchedMasks(deadline);
  if (masks.empty()) return query;
  if (masks.size() < draft_count) return std::nullopt;
  query.mask = masks[draft_count - 1].get();
  return query;
}

void Sequence::StartDraft(std::span<const TokenId> draft) {
  speculation_.Start(token_count(), draft);
  constraint_.PrefetchMasks(draft);
}

void Sequence::Start() {
  if (output_.Start() && max_token_count_ == 0 && scorer_.is_done()) Finish(FinishReason::kLength);
}

void Sequence::AwaitMask(std::chrono::microseconds timeout, IfLate if_late) {
  if (output_.is_finished()) return;
  if (const std::optional<absl::StatusOr<MaskState>> next = constraint_.Poll(timeout)) {
    absl::Status status = next->ok() ? Receive(**next) : next->status();
    if (!status.ok()) output_.Fail(std::move(status));
  } else if (if_late == IfLate::kBlock) {
    constraint_.Block();
  }
}

absl::Status Sequence::Receive(const MaskState& state) {
  if (forced_ending_.state() == ForcedEnding::State::kUnstarted) {
    RETURN_IF_ERROR(forced_ending_.Start(state, reasoning_.MinTokensBeforeAnswer()));
  } else if (forced_ending_.state() == ForcedEnding::State::kFollowing && !KeepsTentative(state)) {
    DropTentative();
    return ForceNextToken();
  }
  constraint_.SetMask(state.mask);
  speculation_.ReceiveState(state);
  output_.NoteCompleteSizes(state);
  if (const auto choice = std::exchange(tentative_, std::nullopt))
    Commit(*choice, TextOf(choice->token));
  if (output_.is_finished()) return absl::OkStatus();
  if (std::ranges::all_of(state.mask->words(), [](uint32_t word) { return word == 0; })) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "the constraint allows none of the model's tokens at position {}", token_count());
  }
  return forced_ending_.state() == ForcedEnding::State::kForcing ? ForceNextToken()
                                                                 : absl::OkStatus();
}

bool Sequence::KeepsTentative(const MaskState& state) {
  const TokenId token = tentative_->token;
  return forced_ending_.Follow(token, state, generated_count(), [&] {
    return vocabulary_->kind(token) == TokenKind::kText && rules_.is_long_enough() &&
           output_.WouldStop(state, TextOf(token));
  });
}

void Sequence::DropTentative() {
  tentative_.reset();
  tokens_.pop_back();
  // The token before it must run again, unless its logits are those of the current pass.
  if (!has_sampled_in_pass_) cache_.Rollback(token_count() - 1);
  speculation_.Rollback();
  constraint_.Rollback();
}

absl::Status Sequence::ForceNextToken() {
  return constraint_.AllowOnly(forced_ending_.TakeNext(), token_count());
}

bool Sequence::CanScore() const {
  return !output_.is_finished() && !scorer_.is_done() &&
         scorer_.next_position() <= cache_.computed_count();
}

bool Sequence::HasLogits() const {
  return !output_.is_finished() && token_count() <= cache_.computed_count() &&
         !(has_sampled_in_pass_ && speculation_.has_diverged());
}

bool Sequence::MayRegainLogits() const {
  return !output_.is_finished() && tentative_ && has_sampled_in_pass_ &&
         speculation_.has_expected_tokens() && speculation_.has_diverged();
}

SamplingQuery Sequence::NextQuery() {
  const TokenMask* answer_mask = &constraint_.mask();
  if (MayEndHere()) answer_mask = rules_.ApplyStopRules(answer_mask);
  return NextQueryUnder(
      *reasoning_.Narrow(answer_mask, forced_ending_.SpareCount(generated_count())));
}

SamplingQuery Sequence::NextQueryUnder(const TokenMask& mask) const {
  const bool is_greedy = is_answer_greedy_ && !reasoning_.is_thinking();
  return {.spec = is_greedy ? SamplingSpec{.top_logprob_count = sampling_.top_logprob_count}
                            : sampling_,
          .position = token_count(),
          .mask = &mask,
          .logprob_base =
              constraint_.is_constrained() ? LogprobBase::kAllowedTokens : LogprobBase::kWholeRow,
          .adjustments = rules_.adjustments()};
}

bool Sequence::MayEndHere() const {
  return !constraint_.is_constrained() ||
         (forced_ending_.state() != ForcedEnding::State::kForcing &&
          reasoning_.MinTokensBeforeAnswer() == 0 && rules_.MayEnd(constraint_.mask()));
}

bool Sequence::IsFinal() const {
  if (!constraint_.is_constrained() || reasoning_.MinTokensBeforeAnswer() > 0 ||
      !rules_.MayEnd(constraint_.mask()))
    return false;
  bool is_final = true;
  constraint_.mask().ForEachAllowed([&](TokenId token) {
    is_final =
        is_final && (vocabulary_->kind(token) == TokenKind::kEnd ||
                     (is_json_ && std::ranges::all_of(vocabulary_->bytes(token), IsJsonSpace)));
  });
  return is_final;
}

void Sequence::AddQueries(size_t max_count, std::vector<SamplingQuery>& queries) {
  const int computed_count = cache_.computed_count();
  if (!scorer_.is_done()) return scorer_.AddQueries(tokens_, computed_count, max_count, queries);
  SamplingQuery query = queries.emplace_back(NextQuery());
  if (token_count() == computed_count || !rules_.CanSampleAhead()) return;

  const bool is_constrained = constraint_.is_constrained();
  std::span<const std::shared_ptr<const TokenMask>> prefetched;
  if (is_constrained) prefetched = constraint_.PrefetchedMasks();
  if (!is_constrained) query.mask = rules_.ApplyStopRules(&constraint_.mask());
  for (size_t ahead = 0; queries.size() < max_count && ++query.position <= computed_count;
       ++ahead) {
    if (is_constrained && ahead >= prefetched.size()) return;
    if (is_constrained) query.mask = prefetched[ahead].get();
    if (query.mask->AllowedCount() == 0) return;
    queries.push_back(query);
  }
}

bool Sequence::IsNextQuery(const SamplingQuery& query) {
  if (!scorer_.is_done()) return query.position == scorer_.next_position();
  if (query.position != token_count()) return false;
  const SamplingQuery next = NextQuery();
  return query.mask == next.mask && query.spec.temperature == next.spec.temperature;
}

bool Sequence::Accept(const Choice& choice) {
  if (!scorer_.is_done()) {
    scorer_.Accept(choice);
    if (scorer_.is_done() && max_token_count_ == 0) {
      output_.NoteToken(/*is_first=*/true);
      Finish(FinishReason::kLength);
    }
    return true;
  }
  const TokenId token = choice.token;
  if (reasoning_.CloseOn(token)) return false;
  speculation_.Observe(token_count(), token);
  output_.NoteToken(/*is_first=*/generated_count() == 0);
  has_sampled_in_pass_ = true;
  redo_ = Redo::kNothing;
  tokens_.push_back(token);

  if (vocabulary_->kind(token) == TokenKind::kEnd ||
      (rules_.IsOwnEndToken(token) && MayEndHere())) {
    Commit(choice, std::nullopt);
  } else if (const std::optional<std::string> bytes = reasoning_.Take(token)) {
    Commit(choice, *bytes);
  } else if (!constraint_.is_constrained()) {
    Commit(choice, TextOf(token));
  } else {
    tentative_ = choice;
    constraint_.Advance(token);
    speculation_.AdvanceConstraint(TextOf(token));
    // Nothing is sampled after the last token of the budget, so keep it out of the next pass.
    if (generated_count() == most_generated_count_) constraint_.Block();
  }
  return true;
}

void Sequence::EndPass() {
  cache_.Rollback(token_count() - 1);
  has_sampled_in_pass_ = false;
  speculation_.EndPass();
}

bool Sequence::Overflow(bool may_redo, int first_position) {
  if (!may_redo || redo_ == Redo::kAll) {
    output_.Fail(
        Error(absl::StatusCode::kInternal,
              "the model's logits at position {} are NaN or infinite{}; its weights may be damaged",
              token_count(), may_redo ? ", also in FP32" : ""));
    return false;
  }
  if (redo_ == Redo::kNothing) ++output_.fallbacks().overflow_count;
  const int position = has_sampled_in_pass_ ? token_count() - 1 : first_position;
  // If redoing the step did not help, an earlier chunk of the prompt may have overflowed unseen.
  redo_ = redo_ == Redo::kStep || position == 0 ? Redo::kAll : Redo::kStep;
  redo_ == Redo::kAll ? cache_.Invalidate() : cache_.Rollback(position);
  return true;
}

std::string_view Sequence::TextOf(TokenId token) const {
  return vocabulary_->kind(token) == TokenKind::kText ? vocabulary_->bytes(token) : "";
}

void Sequence::Commit(const Choice& choice, std::optional<std::string_view> bytes) {
  output_.AddToDigest(choice);
  speculation_.Commit();
  const bool has_stopped =
      !bytes || output_.Append({.bytes = *bytes,
                                .is_under_constraint = constraint_.has_advanced(),
                                .may_stop = rules_.is_long_enough()});
  rules_.Count(choice.token);
  const bool is_last = generated_count() == most_generated_count_;
  if (has_stopped || (is_last && is_end_token_optional_ && IsFinal())) {
    const bool was_forced = forced_ending_.forced_count() > 0 || reasoning_.was_cut_short();
    Finish(was_forced ? FinishReason::kForcedEnd : FinishReason::kStop);
  } else if (is_last) {
    Finish(FinishReason::kLength);
  }
  output_.Send(choice, output_.is_finished() ? reasoning_.TakeRest() : reasoning_.TakeSettled(),
               reasoning_.token_count());
}

void Sequence::Finish(FinishReason reason) {
  output_.Finish(
      {.finish_reason = reason,
       .prompt_token_count = prompt_token_count_,
       .generated_token_count = generated_count(),
       .reasoning_token_count = reasoning_.token_count(),
       .forced_token_count = forced_ending_.forced_count(),
       .max_token_count = max_token_count_,
       .reused_token_count = std::min(cache_.reused_prompt_count(), prompt_token_count_ - 1),
       .prompt_scores = scorer_.TakeScores()});
}

void Sequence::Report() {
  constraint_.Close();
  output_.Report();
}

}  // namespace lockstep::compute
