// NextPass works in four stages: it allocates pages for the running sequences and preempts if they
// run out, admits waiting sequences, divides the prefill chunk among the prompts, and gives the
// spare rows to draft tokens. scheduler.h describes the policy.

#include "compute_service/engine/scheduler.h"

#include <algorithm>
#include <functional>

namespace lockstep::compute {
namespace {

// Far longer than a mask normally takes, so that a slow mask seldom gets its sequence preempted.
constexpr double kOverdueSeconds = 0.25;

int LeftCount(const Sequence& sequence) {
  return sequence.CacheNeeds().token_count - sequence.cache().computed_count();
}

bool IsBlocked(const Sequence& sequence) { return sequence.state() == Sequence::State::kBlocked; }

}  // namespace

Scheduler::Scheduler(const Plan& plan, DraftPlanner& drafts, EngineCounters& counters)
    : plan_(plan), drafts_(drafts), counters_(counters), paging_(plan.kv, plan.prefix_page_count) {
  pass_.reserve(plan.max_batch_count);
  prompts_.reserve(plan.max_batch_count);
}

void Scheduler::Add(std::unique_ptr<Sequence> sequence) {
  sequences_.push_back(std::move(sequence));
}

void Scheduler::CountCacheFull(Sequence& sequence) {
  if (sequence.cache().NoteLackOfPages()) ++counters_.kv_cache_full_total;
}

void Scheduler::Publish(Sequence& sequence) {
  sequence.cache().Publish(paging_, sequence.SettledTokens());
}

bool Scheduler::ReservePages(Sequence& sequence) {
  return sequence.cache().Reserve(paging_, sequence.CacheNeeds());
}

void Scheduler::Preempt(int index) {
  const auto place = sequences_.begin() + index;
  (*place)->cache().Release(paging_);
  drafts_.Forget(**place);
  std::rotate(place, place + 1, sequences_.begin() + running_count_--);
  ++counters_.preemption_total;
}

bool Scheduler::PreemptOverdue() {
  for (int i = running_count_ - 1; i >= 0; --i) {
    if (sequences_[i]->constraint().blocked_seconds() < kOverdueSeconds) continue;
    Preempt(i);
    return true;
  }
  return false;
}

void Scheduler::GrowOrPreempt() {
  for (int i = 0; i < running_count_;) {
    if (IsBlocked(*sequences_[i]) || ReservePages(*sequences_[i])) {
      ++i;
      continue;
    }
    CountCacheFull(*sequences_[running_count_ - 1]);
    Preempt(running_count_ - 1);
  }
}

// A sequence is admitted only if there are pages for its whole prompt, so that a prefill is seldom
// lost to preemption.
void Scheduler::Admit() {
  for (int i = running_count_; i < std::ssize(sequences_); ++i) {
    Sequence& sequence = *sequences_[i];
    if (IsBlocked(sequence)) continue;
    if (running_count_ == plan_.max_batch_count && !PreemptOverdue()) return;
    Publish(sequence);
    while (!ReservePages(sequence)) {
      sequence.cache().Release(paging_);
      if (!PreemptOverdue()) return CountCacheFull(sequence);
      Publish(sequence);
    }
    const auto place = sequences_.begin() + i;
    std::rotate(sequences_.begin() + running_count_++, place, place + 1);
  }
}

bool Scheduler::WaitsForSharedPrefix(const Sequence& sequence) {
  const int page = sequence.cache().computed_count() / kPageTokenCount;
  const std::vector<PageKey>& keys = sequence.cache().tables().keys;
  const int64_t limit =
      std::min<int64_t>(sequence.CacheNeeds().reusable_count / kPageTokenCount, std::ssize(keys));
  for (const Work* older : prompts_) {
    CacheState& cache = older->sequence->cache();
    const PageTables& tables = cache.tables();
    const int64_t end = std::min(limit, std::ssize(tables.keys));
    if (page >= end || tables.keys[page] != keys[page]) continue;
    if (!plan_.kv.has_states()) {
      if (tables.published_count <= page) return true;
      continue;
    }
    // With a recurrent state, the whole of the common prefix is taken at once.
    const auto shared =
        std::mismatch(keys.begin() + page, keys.begin() + end, tables.keys.begin() + page);
    const int position = static_cast<int>(shared.first - keys.begin()) * kPageTokenCount;
    if (tables.states.latest.position >= position) continue;
    cache.SaveStateBefore(position);
    return true;
  }
  return false;
}

int Scheduler::DividePrefillChunk() {
  if (prompts_.empty()) return 0;
  // Every decoding request waits for the whole pass, so the prefill chunk is smaller while any
  // request is decoding.
  const bool has_streams = prompts_.size() < pass_.size();
  const int chunk = has_streams ? plan_.busy_chunk_token_count : plan_.prefill_chunk_token_count;
  int room = chunk;
  const auto give = [&](Work& work, int most) {
    const int count = std::min(most, LeftCount(*work.sequence) - work.token_count);
    work.token_count += count;
    room -= count;
  };
  const auto left_of = [](const Work* work) { return LeftCount(*work->sequence); };
  if (Work* shortest = std::ranges::min(prompts_, {}, left_of);
      left_of(prompts_.front()) > std::max(room, 2 * left_of(shortest))) {
    give(*shortest, room / 2);
  }
  for (Work* work : prompts_) give(*work, room);
  return chunk - room;
}

// A draft takes no page that a sequence could need in the next pass.
bool Scheduler::GrowForDraft(Sequence& sequence, int token_count) {
  const PagePool& pool = paging_.pool();
  return token_count <= std::ssize(sequence.cache().tables().pages[0]) * kPageTokenCount ||
         (pool.page_count() - pool.used_count() > running_count_ &&
          sequence.cache().Grow(paging_, token_count));
}

std::span<const Work> Scheduler::NextPass() {
  for (const auto& sequence : sequences_)
    sequence->cache().SetRopeLength(paging_, sequence->rope_length());
  for (int i = 0; i < running_count_; ++i) {
    Sequence& sequence = *sequences_[i];
    sequence.cache().Settle(paging_, sequence.SettledTokens());
  }
  GrowOrPreempt();
  Admit();

  pass_.clear();
  prompts_.clear();
  for (int i = 0; i < running_count_; ++i) {
    Sequence& sequence = *sequences_[i];
    if (IsBlocked(sequence) || WaitsForSharedPrefix(sequence)) continue;
    const bool is_prompt = LeftCount(sequence) > 1;
    pass_.push_back({&sequence, sequence.cache().computed_count(), is_prompt ? 0 : 1,
                     sequence.is_redone_in_fp32() ? Rounding::kNone : Rounding::kToPrecision});
    if (is_prompt) prompts_.push_back(&pass_.back());
  }
  const int spare_count = plan_.prefill_chunk_token_count - DividePrefillChunk();
  std::erase_if(pass_, [](const Work& work) { return work.token_count == 0; });
  if (plan_.drafts)
    drafts_.AddDrafts(pass_, spare_count, std::bind_front(&Scheduler::GrowForDraft, this));
  for (const Work& work : pass_) {
    work.sequence->cache().PrepareRun(paging_, work.token_count,
                                      static_cast<int>(work.sequence->SettledTokens().size()));
    work.sequence->Start();
  }
  return pass_;
}

std::vector<std::unique_ptr<Sequence>> Scheduler::TakeFinished() {
  std::vector<std::unique_ptr<Sequence>> finished;
  const int was_running_count = running_count_;
  for (int i = 0; i < std::ssize(sequences_); ++i) {
    Sequence& sequence = *sequences_[i];
    if (sequence.state() != Sequence::State::kFinished) continue;
    if (sequence.output().has_succeeded()) Publish(sequence);
    sequence.cache().Release(paging_);
    drafts_.Forget(sequence);
    if (i < was_running_count) --running_count_;
    finished.push_back(std::move(sequences_[i]));
  }
  std::erase(sequences_, nullptr);
  return finished;
}

}  // namespace lockstep::compute
