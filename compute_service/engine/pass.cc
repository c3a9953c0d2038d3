#include "compute_service/engine/pass.h"

#include <algorithm>

namespace lockstep::compute {
namespace {

using std::chrono::microseconds;

// The total time that one round waits for late masks. A sequence whose mask takes longer is left
// out of the passes until the mask arrives, so that it does not delay other sequences.
constexpr microseconds kLateMaskTimeout(10'000);

}  // namespace

Pass::Pass(const Plan& plan, std::unique_ptr<Runner> runner, DraftPlanner& drafts,
           EngineCounters& counters)
    : runner_(std::move(runner)),
      max_query_count_(plan.max_query_count()),
      may_redo_(Has16Bits(plan.precision)),
      drafts_(drafts),
      counters_(counters) {
  work_.reserve(plan.max_batch_count);
  input_.items.reserve(plan.max_batch_count);
  input_.tokens.reserve(plan.max_row_count());
  parts_.reserve(plan.max_batch_count);
  queries_.reserve(max_query_count_);
  samples_.reserve(max_query_count_);
}

absl::Status Pass::Run(std::span<const Work> work) {
  RETURN_IF_ERROR(RunWith(Rounding::kToPrecision, work));
  const Clock::time_point start = Clock::now();
  RETURN_IF_ERROR(RunWith(Rounding::kNone, work));
  for (const Work& redone : work_) {
    redone.sequence->output().fallbacks().seconds +=
        SecondsSince(start) / static_cast<double>(work_.size());
  }
  return absl::OkStatus();
}

absl::Status Pass::RunWith(Rounding rounding, std::span<const Work> all) {
  work_.clear();
  std::ranges::copy_if(all, std::back_inserter(work_),
                       [&](const Work& each) { return each.rounding == rounding; });
  if (work_.empty()) return absl::OkStatus();
  const Clock::time_point start = Clock::now();
  const double earlier_wait_seconds = counters_.mask_wait_seconds_total;
  Start(rounding);
  do {
    GatherSamples();
    RETURN_IF_ERROR(runner_->Choose(samples_));
    for (const Part& part : parts_) AcceptSamples(part);
  } while (!samples_.empty());
  for (const Work& each : work_) each.sequence->EndPass();
  drafts_.EndPass(work_,
                  SecondsSince(start) - (counters_.mask_wait_seconds_total - earlier_wait_seconds));
  return absl::OkStatus();
}

void Pass::Start(Rounding rounding) {
  input_.Clear();
  parts_.clear();
  for (const Work& each : work_) {
    Sequence& sequence = *each.sequence;
    parts_.push_back({&sequence, static_cast<int>(input_.tokens.size()), each.first_position});
    // No token is sampled from the logits of a row that could have come from the prefix cache.
    input_.items.push_back({&sequence.cache().tables(), each.first_position, each.token_count,
                            std::clamp(sequence.CacheNeeds().reusable_count - each.first_position,
                                       0, each.token_count)});
    for (int i = 0; i < each.token_count; ++i)
      input_.tokens.push_back(sequence.TokenAt(each.first_position + i));
    sequence.cache().Commit(each.token_count);
    counters_.draft_token_total += sequence.speculation().draft_count();
  }
  runner_->StartPass(input_, rounding);
}

void Pass::AwaitMask(Sequence& sequence, Clock::time_point deadline) {
  sequence.AwaitMask(microseconds(0), Sequence::IfLate::kBlock);
  if (sequence.state() != Sequence::State::kBlocked) return;
  const Clock::time_point start = Clock::now();
  sequence.AwaitMask(std::max(microseconds(0), std::chrono::ceil<microseconds>(deadline - start)),
                     Sequence::IfLate::kBlock);
  counters_.mask_wait_seconds_total += SecondsSince(start);
}

bool Pass::CanChoose(const Part& part, Clock::time_point deadline) {
  Sequence& sequence = *part.sequence;
  if (sequence.CanScore()) return true;
  if (!sequence.HasLogits() && !sequence.MayRegainLogits()) return false;
  AwaitMask(sequence, deadline);
  return sequence.HasLogits() && sequence.token_count() > part.first_position &&
         sequence.state() != Sequence::State::kBlocked;
}

void Pass::GatherSamples() {
  const Clock::time_point deadline = Clock::now() + kLateMaskTimeout;
  samples_.clear();
  std::erase_if(parts_, [&](const Part& part) { return !CanChoose(part, deadline); });
  for (size_t left_count = parts_.size(); Part& part : parts_) {
    queries_.clear();
    part.sequence->AddQueries(max_query_count_ - samples_.size() - --left_count, queries_);
    part.first_sample = static_cast<int>(samples_.size());
    part.sample_count = static_cast<int>(queries_.size());
    for (const SamplingQuery& query : queries_) {
      samples_.push_back({part.first_row + query.position - 1 - part.first_position, query});
    }
  }
}

void Pass::AcceptSamples(const Part& part) {
  Sequence& sequence = *part.sequence;
  for (int i = 0; i < part.sample_count; ++i) {
    const SampleRow& sample = samples_[part.first_sample + i];
    if (i > 0 &&
        !(CanChoose(part, Clock::now() + kLateMaskTimeout) && sequence.IsNextQuery(sample.query))) {
      return;
    }
    ++counters_.head_row_totals[static_cast<int>(sample.mode)];
    if (!sample.choice.finite) {
      const bool is_new = !sequence.is_redone_in_fp32();
      if (sequence.Overflow(may_redo_, part.first_position) && is_new) {
        ++counters_.overflow_fallback_total;
      }
      return;
    }
    if (sample.redo_seconds) {
      ++counters_.margin_fallback_total;
      ++sequence.output().fallbacks().margin_count;
      sequence.output().fallbacks().seconds += *sample.redo_seconds;
    }
    if (!sequence.Accept(sample.choice)) return;
    const Speculation& speculation = sequence.speculation();
    if (speculation.draft_count() > 0 && !speculation.has_diverged())
      ++counters_.accepted_token_total;
  }
}

}  // namespace lockstep::compute
