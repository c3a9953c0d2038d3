#include "compute_service/engine/speculation/model_drafter.h"

#include <algorithm>
#include <cmath>

namespace lockstep::compute {
namespace {

// The draft model's probabilities at which a level of confidence ends, and each level's acceptance
// rate before anything has been observed.
constexpr std::array kLevelEnds = {0.35f, 0.65f, 0.9f};
constexpr std::array kPriorLevelRates = {0.35f, 0.6f, 0.8f, 0.95f};
constexpr float kPriorOverallRate = 0.7f;
constexpr float kSharedDecay = 0.99f;

constexpr double kExplorationShare = 0.01;
// So many first steps run whatever they cost, to measure that, unless they would prefill much.
constexpr int kWarmUpStepCount = 16;
constexpr int kMaxWarmUpUnreadCount = 64;
constexpr std::chrono::microseconds kGuessMaskTimeout(500);

DraftModel::Prefix PrefixFor(const Draft& draft) { return {draft.work->sequence, draft.tokens}; }

PassLoad LoadOfRun(int first_position, int row_count) {
  PassLoad load;
  load.AddRun(first_position, row_count);
  return load;
}

// The tokens of `mask` below `token_count`.
TokenMask Narrowed(const TokenMask& mask, int token_count) {
  TokenMask narrowed(token_count);
  const std::span<uint32_t> words = narrowed.mutable_words();
  std::copy_n(mask.words().begin(), words.size(), words.begin());
  if (token_count % 32 != 0) words.back() &= (1U << token_count % 32) - 1;
  return narrowed;
}

}  // namespace

double ModelDrafter::GainOfAsking(const Draft& draft, const DraftPrices& prices) {
  PassLoad longer = prices.load;
  longer.AddRow(draft.end_position());
  const double row_seconds = prices.cost.Seconds(longer) - prices.cost.Seconds(prices.load);
  const auto gain_of = [&](float chance) {
    return std::max(0.0, draft.chance() * chance * prices.token_seconds - row_seconds);
  };
  const float rate = stats_[draft.work->sequence->id()].rates.overall.Estimate(
      shared_rates_.overall.Estimate(kPriorOverallRate));
  return gain_of(rate) - gain_of(draft.ProposedChance());
}

double ModelDrafter::CatchUpSeconds(const DraftModel::Prefix& prefix, int unread_count) const {
  const int end = prefix.token_count();
  return cost_.Seconds(LoadOfRun(end - unread_count, unread_count)) -
         cost_.Seconds(LoadOfRun(end - 1, 1));
}

std::optional<double> ModelDrafter::PreparePrefix(Draft& draft, const DraftPrices& prices,
                                                  double step_seconds, GrowPages grow) {
  Sequence& sequence = *draft.work->sequence;
  for (; draft.size() < draft.max_count; draft.AddProposedToken()) {
    if (const double gain = GainOfAsking(draft, prices); gain > step_seconds) {
      if (!grow(sequence, draft.end_position() + 1)) break;
      const std::optional<int> unread_count = model_->Prepare(PrefixFor(draft));
      if (!unread_count) break;
      // What the model has not read yet must be paid for by the passes to come. A reply is assumed
      // to go on for about as long as it has lasted.
      const int count = sequence.generated_count();
      const double pass_count = std::min(count + 4, sequence.remaining_count()) *
                                (stats_[sequence.id()].pass_count + 1.0) / (count + 1);
      if (CatchUpSeconds(PrefixFor(draft), *unread_count) <=
          (gain - step_seconds) * std::max(1.0, pass_count)) {
        return gain;
      }
    }
    if (!draft.has_proposed_token()) break;
  }
  return std::nullopt;
}

bool ModelDrafter::PrepareExploration(const Draft& draft) {
  const DraftModel::Prefix prefix = PrefixFor(draft);
  const double step_seconds = cost_.Seconds(LoadOfRun(prefix.token_count() - 1, 1));
  const bool is_unmeasured = step_count_ < kWarmUpStepCount;
  if (draft.max_count == 0 || (!is_unmeasured && step_seconds > exploration_seconds_)) return false;
  const std::optional<int> unread_count = model_->Prepare(prefix);
  if (!unread_count) return false;
  if (is_unmeasured && *unread_count <= kMaxWarmUpUnreadCount) return true;
  const double seconds = step_seconds + CatchUpSeconds(prefix, *unread_count);
  if (seconds > exploration_seconds_) return false;
  exploration_seconds_ -= seconds;
  return true;
}

double ModelDrafter::Extend(std::span<Draft> drafts, const DraftPrices& prices, GrowPages grow,
                            EngineCounters& counters) {
  const Clock::time_point start = Clock::now();
  double seconds = 0;
  asked_.clear();
  for (Draft& draft : drafts) asked_.push_back(&draft);
  while (!asked_.empty()) {
    DraftPrices current = prices;
    for (const Draft& draft : drafts) {
      for (int i = 0; i < draft.size(); ++i) current.load.AddRow(draft.end_position());
    }
    if (current.load.row_count - prices.load.row_count >= prices.spare_row_count) break;
    const auto step_seconds = [&] {
      PassLoad load;
      for (const Draft* draft : asked_) load.AddRun(draft->end_position() - 1, 1);
      return cost_.Seconds(load);
    };
    const double share_seconds = step_seconds() / static_cast<double>(asked_.size());
    double gain = 0;
    std::erase_if(asked_, [&](Draft* draft) {
      const std::optional<double> own = PreparePrefix(*draft, current, share_seconds, grow);
      gain += own.value_or(0);
      return !own;
    });
    if (gain <= step_seconds()) break;
    seconds += Step(counters);
  }
  if (seconds == 0) {
    // The youngest sequence usually has the fewest tokens to read.
    Draft& draft = drafts.back();
    const Draft whole = std::exchange(draft, {draft.work, draft.max_count, draft.proposal});
    asked_ = {&draft};
    if (PrepareExploration(draft)) {
      seconds = Step(counters);
    } else {
      draft = whole;
    }
  }
  was_asked_ = seconds > 0;
  if (was_asked_) counters.draft_model_seconds_total += SecondsSince(start);
  return seconds;
}

std::optional<SamplingQuery> ModelDrafter::QueryFor(const Draft& draft,
                                                    Clock::time_point deadline) {
  std::optional<SamplingQuery> query = draft.work->sequence->QueryForGuess(draft.size(), deadline);
  if (!query) return query;
  query->spec.top_logprob_count = 0;
  query->logprob_base = LogprobBase::kAllowedTokens;
  // The two models may pad their vocabularies to different sizes.
  const int count = model_->runner().logit_count();
  if (query->mask->token_count() > count)
    query->mask = &narrowed_masks_.emplace_back(Narrowed(*query->mask, count));
  query->adjustments = {
      query->adjustments.begin(),
      std::ranges::lower_bound(query->adjustments, count, {}, &Adjustment::token)};
  return query->mask->AllowedCount() > 0 ? query : std::nullopt;
}

double ModelDrafter::Step(EngineCounters& counters) {
  const Clock::time_point start = Clock::now();
  prefixes_.clear();
  for (const Draft* draft : asked_) {
    prefixes_.push_back(PrefixFor(*draft));
    if (draft->size() > 0) draft->work->sequence->PrefetchMasks(draft->tokens);
  }
  const PassLoad load = model_->Start(prefixes_);

  const Clock::time_point deadline = Clock::now() + kGuessMaskTimeout;
  samples_.clear();
  narrowed_masks_.clear();
  for (size_t i = 0; i < asked_.size(); ++i) {
    const std::optional<int> row = prefixes_[i].row;
    const std::optional<SamplingQuery> query = row ? QueryFor(*asked_[i], deadline) : std::nullopt;
    if (!row || !query) continue;
    asked_[samples_.size()] = asked_[i];
    samples_.push_back({*row, *query});
  }
  // If the device is lost, the served model's pass will report it.
  if (!model_->runner().Choose(samples_).ok()) samples_.clear();
  asked_.resize(samples_.size());
  counters.draft_model_token_total += std::ssize(samples_);
  for (size_t i = 0; i < asked_.size(); ++i) {
    if (!TakeGuess(samples_[i].choice, *asked_[i])) asked_[i] = nullptr;
  }
  std::erase(asked_, nullptr);
  ++step_count_;
  cost_.Observe(load, SecondsSince(start));
  return cost_.Seconds(load);
}

// Returns whether the draft has grown.
bool ModelDrafter::TakeGuess(const Choice& choice, Draft& draft) {
  const Sequence& sequence = *draft.work->sequence;
  const size_t level =
      std::ranges::upper_bound(kLevelEnds, std::exp(choice.logprob)) - kLevelEnds.begin();
  SequenceStats& stats = stats_[sequence.id()];
  stats.guesses.push_back({draft.end_position(), choice.finite ? choice.token : -1, level});
  stats.draft.assign(draft.tokens.begin(), draft.tokens.end());
  stats.first_position = sequence.token_count();
  if (!choice.finite) return false;
  const float chance = stats.rates.by_level[level].Estimate(
      shared_rates_.by_level[level].Estimate(kPriorLevelRates[level]));
  if (draft.ProposedChance() > chance) {
    draft.AddProposedToken();
  } else if (vocabulary_->kind(choice.token) == TokenKind::kEnd) {
    // Nothing is sampled after it, so it needs no row.
    draft.proposal = {};
    return false;
  } else {
    draft.Add(choice.token, chance);
  }
  return true;
}

void ModelDrafter::EndPass(std::span<const Work> pass, double seconds) {
  model_->FollowPass(pass);
  if (!was_asked_) exploration_seconds_ += kExplorationShare * seconds;
  for (const Work& work : pass) {
    const auto found = stats_.find(work.sequence->id());
    if (found == stats_.end()) continue;
    SequenceStats& stats = found->second;
    ++stats.pass_count;
    if (stats.guesses.empty()) {
      stats.rates.overall.Fade();
      continue;
    }
    // A guess can be judged if the draft tokens before it were sampled, and a token after them.
    const std::span<const TokenId> tokens = work.sequence->tokens();
    const auto sampled = tokens.subspan(std::min<size_t>(stats.first_position, tokens.size()));
    const auto agreed_end =
        std::ranges::mismatch(sampled, stats.draft).in1 - sampled.begin() + stats.first_position;
    for (const Guess& guess : stats.guesses) {
      if (guess.position > agreed_end || guess.position >= std::ssize(tokens)) break;
      const bool is_right = tokens[guess.position] == guess.token;
      stats.rates.overall.Observe(is_right);
      stats.rates.by_level[guess.level].Observe(is_right);
      shared_rates_.overall.Observe(is_right, kSharedDecay);
      shared_rates_.by_level[guess.level].Observe(is_right, kSharedDecay);
    }
    stats.guesses.clear();
  }
}

void ModelDrafter::Forget(const Sequence& sequence) {
  stats_.erase(sequence.id());
  model_->Forget(sequence);
}

}  // namespace lockstep::compute
