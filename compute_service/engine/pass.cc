#include "compute_service/engine/pass.h"

#include <algorithm>

namespace lockstep::compute {
namespace {

using std::chrono::microseconds;

// How long a round waits for late masks, all together. A sequence whose mask is later still sits
// out until it comes, so that it holds up nobody.
constexpr microseconds kHeadPatience(10'000);

}  // namespace

Pass::Pass(const Plan& plan, std::unique_ptr<Runner> runner, EngineCounters& counters)
    : runner_(std::move(runner)),
      max_query_count_(plan.max_query_count()),
      may_redo_(Has16Bits(plan.precision)),
      counters_(counters) {
  work_.reserve(plan.max_batch_count);
  parts_.reserve(plan.max_batch_count);
  queries_.reserve(max_query_count_);
  picks_.reserve(max_query_count_);
}

absl::Status Pass::Run(std::span<const Work> work) {
  RETURN_IF_ERROR(RunWith(Rounding::kToPrecision, work));
  const Clock::time_point start = Clock::now();
  RETURN_IF_ERROR(RunWith(Rounding::kNone, work));
  for (const Work& redone : work_) {
    redone.sequence->fallbacks.seconds += SecondsSince(start) / static_cast<double>(work_.size());
  }
  return absl::OkStatus();
}

absl::Status Pass::RunWith(Rounding rounding, std::span<const Work> all) {
  work_.clear();
  std::ranges::copy_if(all, std::back_inserter(work_),
                       [&](const Work& each) { return each.rounding == rounding; });
  if (work_.empty()) return absl::OkStatus();
  runner_->StartPass(work_, rounding);
  parts_.clear();
  for (int row = 0; const Work& each : work_) {
    parts_.push_back({each.sequence, row, each.sequence->cached_count});
    row += each.token_count;
    each.sequence->cached_count += each.token_count;
    counters_.draft_token_total += each.sequence->draft_count();
  }
  do {
    GatherPicks();
    RETURN_IF_ERROR(runner_->Choose(picks_));
    for (const Part& part : parts_) TakePicks(part);
  } while (!picks_.empty());
  for (const Work& each : work_) each.sequence->EndPass();
  return absl::OkStatus();
}

void Pass::AwaitMask(Sequence& sequence, Clock::time_point deadline) {
  sequence.AwaitMask(microseconds(0));
  if (!sequence.blocked()) return;
  const Clock::time_point start = Clock::now();
  sequence.AwaitMask(std::max(microseconds(0), std::chrono::ceil<microseconds>(deadline - start)));
  counters_.mask_wait_seconds_total += SecondsSince(start);
}

bool Pass::CanChoose(const Part& part, Clock::time_point deadline) {
  Sequence& sequence = *part.sequence;
  if (sequence.can_score()) return true;
  if (!sequence.has_next_row() && !sequence.may_regain_row()) return false;
  AwaitMask(sequence, deadline);
  return sequence.has_next_row() && sequence.token_count() > part.first_position &&
         !sequence.blocked();
}

void Pass::GatherPicks() {
  const Clock::time_point deadline = Clock::now() + kHeadPatience;
  picks_.clear();
  std::erase_if(parts_, [&](const Part& part) { return !CanChoose(part, deadline); });
  for (size_t left_count = parts_.size(); Part& part : parts_) {
    queries_.clear();
    part.sequence->AddQueries(max_query_count_ - picks_.size() - --left_count, queries_);
    part.first_pick = static_cast<int>(picks_.size());
    part.pick_count = static_cast<int>(queries_.size());
    for (const SamplingQuery& query : queries_) {
      picks_.push_back({part.first_row + query.position - 1 - part.first_position, query});
    }
  }
}

void Pass::TakePicks(const Part& part) {
  Sequence& sequence = *part.sequence;
  for (int i = 0; i < part.pick_count; ++i) {
    const Pick& pick = picks_[part.first_pick + i];
    if (i > 0 && !(CanChoose(part, Clock::now() + kHeadPatience) && sequence.Asks(pick.query))) {
      return;
    }
    ++counters_.head_row_totals[static_cast<int>(pick.way)];
    if (!pick.choice.finite) {
      const bool is_new = !sequence.is_redone();
      if (sequence.Overflow(may_redo_, part.first_position) && is_new) {
        ++counters_.overflow_fallback_total;
      }
      return;
    }
    if (pick.redo_seconds) {
      ++counters_.margin_fallback_total;
      ++sequence.fallbacks.margin_count;
      sequence.fallbacks.seconds += *pick.redo_seconds;
    }
    if (sequence.CloseThinkingOn(pick.choice)) return;
    sequence.Accept(pick.choice);
    if (sequence.has_taken_draft()) ++counters_.accepted_token_total;
  }
}

}  // namespace lockstep::compute
