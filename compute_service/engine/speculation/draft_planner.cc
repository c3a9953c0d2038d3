#include "compute_service/engine/speculation/draft_planner.h"

#include <algorithm>
#include <cmath>

namespace lockstep::compute {
namespace {

constexpr double kNewPassWeight = 0.1;

PassLoad LoadOf(std::span<const Work> pass) {
  PassLoad load;
  for (const Work& work : pass) load.AddRun(work.first_position, work.token_count);
  return load;
}

}  // namespace

void DraftPlanner::AddDrafts(std::span<Work> pass, int spare_row_count, GrowPages grow) {
  drafts_.clear();
  if (model_) model_->BeginPass();
  PassLoad decoding;
  for (Work& work : pass) {
    Sequence& sequence = *work.sequence;
    if (work.token_count != 1 || work.first_position + 1 != sequence.CacheNeeds().token_count)
      continue;
    decoding.AddRun(work.first_position, 1);
    drafts_.push_back({&work, sequence.MaxDraftCount(), sequence.ProposeDraft()});
  }
  if (drafts_.empty()) return;
  const double plain_seconds = cost_.Seconds(decoding);
  const double speedup = std::max(1.0, usual_yield_ / usual_time_);
  const DraftPrices prices = {cost_, LoadOf(pass), plain_seconds / decoding.row_count / speedup,
                              spare_row_count};
  const double model_seconds = model_ ? model_->Extend(drafts_, prices, grow, counters_) : 0;

  ChooseCandidates(prices);
  double yield = decoding.row_count;
  for (const auto& [chance, draft] : candidates_) {
    Work& work = *draft->work;
    if (!grow(*work.sequence, work.first_position + work.token_count + 1)) continue;
    decoding.AddRow(work.first_position + work.token_count++);
    yield += chance;
  }
  for (const Draft& draft : drafts_) {
    if (const int count = draft.work->token_count - 1; count > 0)
      draft.work->sequence->StartDraft(std::span(draft.tokens).first(count));
  }
  usual_yield_ =
      std::lerp(usual_yield_, yield / static_cast<double>(drafts_.size()), kNewPassWeight);
  usual_time_ = std::lerp(usual_time_, (cost_.Seconds(decoding) + model_seconds) / plain_seconds,
                          kNewPassWeight);
}

void DraftPlanner::ChooseCandidates(const DraftPrices& prices) {
  candidates_.clear();
  for (Draft& draft : drafts_) {
    while (draft.has_proposed_token()) draft.AddProposedToken();
    for (const float chance : draft.chances) candidates_.push_back({chance, &draft});
  }
  std::ranges::sort(candidates_, std::greater(), &Candidate::chance);
  // A row may cost less than the one before it, so the best point is not the first loss.
  PassLoad load = prices.load;
  double saved_seconds = cost_.Seconds(load);
  double best_seconds = 0;
  size_t best_count = 0;
  for (size_t i = 0; i < std::min<size_t>(candidates_.size(), prices.spare_row_count); ++i) {
    load.AddRow(candidates_[i].draft->work->first_position);
    saved_seconds += candidates_[i].chance * prices.token_seconds;
    if (const double net_seconds = saved_seconds - cost_.Seconds(load); net_seconds > best_seconds)
      std::tie(best_seconds, best_count) = std::pair(net_seconds, i + 1);
  }
  candidates_.resize(best_count);
}

void DraftPlanner::EndPass(std::span<const Work> pass, double seconds) {
  cost_.Observe(LoadOf(pass), seconds);
  if (model_) model_->EndPass(pass, seconds);
}

void DraftPlanner::Forget(const Sequence& sequence) {
  if (model_) model_->Forget(sequence);
}

}  // namespace lockstep::compute
