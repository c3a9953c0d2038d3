#include "compute_service/engine/sequence.h"

#include <algorithm>
#include <limits>

namespace lockstep::compute {

Sequence::Sequence(RequestId id, Request request, Reasoning reasoning,
                   std::optional<Drafter> drafter, std::shared_ptr<Listener> listener,
                   std::shared_ptr<const Vocabulary> vocabulary,
                   std::shared_ptr<const TokenMask> free_mask)
    : id_(id),
      listener_(std::move(listener)),
      vocabulary_(std::move(vocabulary)),
      sampling_(request.sampling),
      is_answer_greedy_(request.is_answer_greedy),
      prompt_token_count_(static_cast<int>(request.prompt.size())),
      max_token_count_(*request.max_token_count),
      most_generated_count_(MostGeneratedCount(request, max_token_count_)),
      end_token_(request.end_token),
      free_mask_(std::move(free_mask)),
      rules_(request, *vocabulary_),
      tokens_(std::move(request.prompt)),
      scoring_(request.scoring.value_or(PromptScoring{.first_position = prompt_token_count_})),
      drafter_(std::move(drafter)),
      masks_(std::move(request.masks)),
      mask_(masks_ ? nullptr : free_mask_),
      awaits_state_(masks_ != nullptr),
      may_force_end_(request.may_force_end),
      is_json_(request.is_json),
      strips_space_(request.strips_leading_space),
      reasoning_(std::move(reasoning)),
      text_(std::move(request.stop_strings),
            masks_ ? OutputText::Cut::kAtSentences : OutputText::Cut::kAnywhere) {
  guess_ = std::move(request.expected_tokens);
  if (request.replay) {
    const int count = static_cast<int>(guess_.size());
    given_ending_index_ = count - std::clamp(request.replay->given_ending_count, 0, count);
    given_ending_.assign(guess_.begin() + given_ending_index_, guess_.end());
  }
  // The last token needs no row, and one that does not exist cannot be chosen.
  is_replaying_ = !guess_.empty();
  if (is_replaying_) guess_.resize(std::clamp<size_t>(max_token_count_, 1, guess_.size()) - 1);
  const auto is_unknown = [&](TokenId id) { return id < 0 || id >= vocabulary_->token_count(); };
  guess_.erase(std::ranges::find_if(guess_, is_unknown), guess_.end());
  guess_position_ = prompt_token_count_;
  tables.salt = request.tenant + ":" + request.cache_salt;
}

int Sequence::runnable_count() const {
  if (has_strayed_ || is_redone()) return token_count();
  return std::max(token_count(), guess_position_ + static_cast<int>(guess_.size()));
}

void Sequence::Start() {
  if (start_time_) return;
  first_token_time_ = last_token_time_ = start_time_.emplace(Clock::now());
  if (max_token_count_ == 0 && !is_scoring()) Finish(FinishReason::kLength);
}

int Sequence::reusable_count() const {
  if (is_redone()) return 0;
  return is_scoring() ? scored_position() - 1 : committed_count() - 1;
}

void Sequence::NoteReuse(int own_count) {
  if (generated_count() == 0) reused_count_ += cached_count - own_count;
}

std::span<const float> Sequence::ProposeDraft() {
  if (!drafter_ || generated_count() == 0 || is_replaying_ || is_redone() || forced_count_ > 0) {
    return {};
  }
  return drafter_->Propose(tokens_, std::max(0, most_generated_count_ - generated_count() - 1));
}

void Sequence::RunDraft(int count) {
  guess_.assign(drafter_->proposal().begin(), drafter_->proposal().begin() + count);
  guess_position_ = token_count();
  has_strayed_ = false;
  if (has_advanced_) masks_->Foresee(guess_);
}

void Sequence::AwaitMask(std::chrono::microseconds timeout) {
  PollMask(timeout);
  if (!awaits_state_ || finished()) return blocked_time_.reset();
  if (!blocked()) blocked_time_ = Clock::now();
}

void Sequence::PollMask(std::chrono::microseconds timeout) {
  if (!awaits_state_ || finished()) return;
  const std::optional<absl::StatusOr<MaskState>> state = masks_->Await(timeout);
  if (!state) return;
  awaits_state_ = false;
  blocked_time_.reset();
  absl::Status status = state->ok() ? Receive(**state) : state->status();
  if (!status.ok()) Fail(std::move(status));
}

absl::Status Sequence::Receive(const MaskState& state) {
  if (state.mask->token_count() != vocabulary_->token_count()) {
    return Error(absl::StatusCode::kInternal, "got a mask of {} tokens for a vocabulary of {}",
                 state.mask->token_count(), vocabulary_->token_count());
  }
  if (may_force_end_ && !ending_) {
    RETURN_IF_ERROR(KeepFirstEnding(state));
  } else if (ending_ && forced_count_ == 0 && !FollowTentative(state)) {
    DropTentative();
    return ForceNext();
  }
  mask_ = state.mask;
  if (drafter_) drafter_->Receive(state);
  text_.NoteSentences(state.sentence_sizes_bytes);
  if (const auto choice = std::exchange(tentative_, std::nullopt)) {
    Commit(*choice, TextOf(choice->token));
  }
  if (finished()) return absl::OkStatus();
  if (std::ranges::all_of(mask_->words(), [](uint32_t word) { return word == 0; })) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "the constraint allows none of the model's tokens at position {}", token_count());
  }
  return forced_count_ > 0 ? ForceNext() : absl::OkStatus();
}

absl::Status Sequence::KeepFirstEnding(const MaskState& state) {
  absl::StatusOr<KeptEnding> first =
      KeptEnding::Create(state, *vocabulary_, max_token_count_, reasoning_.LeadCount(), end_token_);
  if (!first.ok() && (given_ending_.empty() || vocabulary_->end_tokens().empty()))
    return first.status();
  ending_ = first.ok() ? *std::move(first) : KeptEnding(*vocabulary_, given_ending_, end_token_);
  return absl::OkStatus();
}

bool Sequence::FollowTentative(const MaskState& state) {
  const TokenId token = tentative_->token;
  if (!given_ending_.empty()) {
    // A forced ending begins with a token that the model did not choose.
    if (generated_count() - 1 != given_ending_index_ || token == given_ending_[0]) return true;
    ending_.emplace(*vocabulary_, given_ending_, end_token_);
    return false;
  }
  return ending_->Follow(token, state, max_token_count_ - generated_count()) ||
         (vocabulary_->kind(token) == TokenKind::kText && rules_.is_long_enough() &&
          text_.WouldStop(state.sentence_sizes_bytes, Stripped(TextOf(token))));
}

void Sequence::DropTentative() {
  tentative_.reset();
  tokens_.pop_back();
  // If the dropped token was chosen in this pass and was not guessed, it never ran.
  if (!has_chosen_in_pass_) cached_count = std::min(cached_count, token_count() - 1);
  has_strayed_ = false;
  masks_->TakeBack();
}

absl::Status Sequence::ForceNext() {
  const TokenId token = ending_->TakeNext();
  if (token < 0 || token >= mask_->token_count() || !mask_->Allows(token)) {
    return Error(absl::StatusCode::kInternal,
                 "the constraint's ending has token {} at position {}, which its mask forbids",
                 token, token_count());
  }
  const auto only = std::make_shared<TokenMask>(mask_->token_count());
  only->Allow(token);
  mask_ = only;
  ++forced_count_;
  return absl::OkStatus();
}

SamplingQuery Sequence::NextQuery() {
  const int room = ending_ ? max_token_count_ - generated_count() - ending_->token_count()
                           : std::numeric_limits<int>::max();
  const TokenMask* mask =
      reasoning_.Narrow(IsAtEnding() ? rules_.AtEnding(mask_.get()) : mask_.get(), room);
  const bool is_greedy = is_answer_greedy_ && !reasoning_.is_thinking();
  return {.spec = is_greedy ? SamplingSpec{.top_logprob_count = sampling_.top_logprob_count}
                            : sampling_,
          .position = token_count(),
          .mask = mask,
          .logprob_base = masks_ ? LogprobBase::kAllowedTokens : LogprobBase::kWholeRow,
          .adjustments = rules_.adjustments()};
}

bool Sequence::IsAtEnding() const {
  return masks_ == nullptr ||
         (forced_count_ == 0 && reasoning_.LeadCount() == 0 && rules_.MayEnd(*mask_));
}

bool Sequence::IsFinal() const {
  if (masks_ == nullptr || reasoning_.LeadCount() > 0 || !rules_.MayEnd(*mask_)) return false;
  bool is_final = true;
  mask_->ForEachAllowed([&](TokenId token) {
    is_final =
        is_final && (vocabulary_->kind(token) == TokenKind::kEnd ||
                     (is_json_ && std::ranges::all_of(vocabulary_->bytes(token), IsJsonSpace)));
  });
  return is_final;
}

SamplingQuery Sequence::ScoringQuery(int position) const {
  return {.spec = {.top_logprob_count = scoring_.top_logprob_count},
          .position = position,
          .mask = free_mask_.get(),
          .logprob_base = LogprobBase::kWholeRow,
          .given = tokens_[position]};
}

void Sequence::Score(const Choice& choice) {
  scores_.push_back({choice.logprob, {choice.top.begin(), choice.top.begin() + choice.top_count}});
  if (is_scoring() || max_token_count_ > 0) return;
  first_token_time_ = last_token_time_ = Clock::now();
  Finish(FinishReason::kLength);
}

void Sequence::AddQueries(size_t max_count, std::vector<SamplingQuery>& queries) {
  if (is_scoring()) {
    const int last = std::min(cached_count, prompt_token_count_ - 1);
    for (int position = scored_position(); position <= last && queries.size() < max_count;
         ++position) {
      queries.push_back(ScoringQuery(position));
    }
    return;
  }
  SamplingQuery query = queries.emplace_back(NextQuery());
  if (token_count() == cached_count || !rules_.IsSteadyUnder(*mask_)) return;
  if (masks_ != nullptr) foreseen_masks_ = masks_->ForeseenMasks();
  for (size_t ahead = 0; queries.size() < max_count && ++query.position <= cached_count; ++ahead) {
    if (masks_ != nullptr && ahead >= foreseen_masks_.size()) return;
    query.mask = masks_ != nullptr ? foreseen_masks_[ahead].get() : mask_.get();
    if (query.mask->AllowedCount() == 0) return;
    queries.push_back(query);
  }
}

bool Sequence::Asks(const SamplingQuery& query) {
  if (is_scoring()) return query.position == scored_position();
  if (query.position != token_count()) return false;
  const SamplingQuery next = NextQuery();
  return query.mask == next.mask && query.spec.temperature == next.spec.temperature;
}

void Sequence::EndPass() {
  cached_count = std::min(cached_count, token_count() - 1);
  has_chosen_in_pass_ = false;
  if (is_replaying_) return;
  guess_.clear();
  guess_position_ = 0;
}

bool Sequence::Overflow(bool may_redo, int first_position) {
  if (!may_redo || redo_ == Redo::kAll) {
    Fail(
        Error(absl::StatusCode::kInternal,
              "the model's logits at position {} are NaN or infinite{}; its weights may be damaged",
              token_count(), may_redo ? ", also in FP32" : ""));
    return false;
  }
  // An earlier chunk of the prompt may have overflowed unseen, and left that in the cache.
  cached_count = is_redone() ? 0 : has_chosen_in_pass_ ? token_count() - 1 : first_position;
  if (!is_redone()) ++fallbacks.overflow_count;
  starts_anew = cached_count == 0;
  redo_ = starts_anew ? Redo::kAll : Redo::kStep;
  return true;
}

void Sequence::Accept(const Choice& choice) {
  if (is_scoring()) return Score(choice);
  if (drafter_) drafter_->Observe(choice.token);
  last_token_time_ = Clock::now();
  if (token_count() == prompt_token_count_) first_token_time_ = last_token_time_;
  has_strayed_ = token_count() >= guess_position_ + std::ssize(guess_) ||
                 choice.token != guess_[token_count() - guess_position_];
  has_chosen_in_pass_ = true;
  redo_ = Redo::kNothing;
  tokens_.push_back(choice.token);
  if (vocabulary_->kind(choice.token) == TokenKind::kEnd ||
      (rules_.IsOwnEndToken(choice.token) && IsAtEnding())) {
    return Commit(choice, std::nullopt);
  }
  if (const auto bytes = reasoning_.Take(choice.token)) return Commit(choice, *bytes);
  if (masks_ == nullptr) return Commit(choice, TextOf(choice.token));
  tentative_ = choice;
  awaits_state_ = true;
  has_advanced_ = true;
  masks_->Advance(choice.token);
  if (drafter_) drafter_->Advance(TextOf(choice.token));
  if (generated_count() == most_generated_count_) blocked_time_ = Clock::now();
}

std::string_view Sequence::TextOf(TokenId token) const {
  return vocabulary_->kind(token) == TokenKind::kText ? vocabulary_->bytes(token) : "";
}

void Sequence::Commit(const Choice& choice, std::optional<std::string_view> bytes) {
  digest_.Add(choice.token, choice.logit);
  if (has_strayed_) {
    guess_.clear();
    is_replaying_ = false;
  }
  if (bytes && (has_advanced_ || !bytes->empty())) {
    bytes = Stripped(*bytes);
    strips_space_ = false;
  }
  if (bytes && !rules_.is_long_enough()) {
    text_.AppendWithoutStop(*std::exchange(bytes, ""));
  }
  // The text before a control token of a grammar comes no later than it.
  if (has_advanced_ && bytes && bytes->empty()) text_.AppendWithoutStop("");
  rules_.Count(choice.token);
  const bool is_last = generated_count() == most_generated_count_;
  if (!bytes || (!bytes->empty() && text_.Append(*bytes)) ||
      (is_last && end_token_.is_optional && IsFinal())) {
    const bool was_forced = forced_count_ > 0 || reasoning_.was_cut_short();
    Finish(was_forced ? FinishReason::kForcedEnd : FinishReason::kStop);
  } else if (is_last) {
    Finish(FinishReason::kLength);
  }
  GeneratedToken token = {
      .id = choice.token,
      .text = finished() ? text_.TakeRest() : text_.TakeSettled(),
      .reasoning = finished() ? reasoning_.TakeRest() : reasoning_.TakeSettled()};
  if (sampling_.top_logprob_count) {
    token.logprob = choice.logprob;
    token.top_logprobs.assign(choice.top.begin(), choice.top.begin() + choice.top_count);
  }
  listener_->OnToken(std::move(token));
}

void Sequence::Finish(FinishReason reason) {
  outcome_ = Summary{.finish_reason = reason,
                     .digest = digest_.Text(),
                     .prompt_token_count = prompt_token_count_,
                     .generated_token_count = generated_count(),
                     .reasoning_token_count = reasoning_.token_count(),
                     .forced_token_count = forced_count_,
                     .max_token_count = max_token_count_,
                     .queue_seconds = SecondsOf(*start_time_ - arrival_time_),
                     .prefill_seconds = SecondsOf(first_token_time_ - *start_time_),
                     .decode_seconds = SecondsOf(last_token_time_ - first_token_time_),
                     .fallbacks = fallbacks,
                     .reused_token_count = std::min(reused_count_, prompt_token_count_ - 1),
                     .prompt_scores = std::move(scores_)};
}

void Sequence::Fail(absl::Status error) {
  if (!finished()) outcome_ = std::move(error);
}

void Sequence::Report() {
  masks_ = nullptr;
  listener_->OnFinish(*outcome_);
}

}  // namespace lockstep::compute
