#include "compute_service/engine/scheduler.h"

#include <algorithm>

namespace lockstep::compute {
namespace {

// Far longer than a mask takes, so that a slow one seldom costs its sequence the KV cache.
constexpr double kOverdueSeconds = 0.25;

int LeftCount(const Sequence& sequence) {
  return sequence.runnable_count() - sequence.cached_count;
}

}  // namespace

Scheduler::Scheduler(const Plan& plan, EngineCounters& counters)
    : plan_(plan),
      counters_(counters),
      paging_(plan.kv, plan.window_token_count, plan.prefix_page_count) {
  pass_.reserve(plan.max_batch_count);
  prompts_.reserve(plan.max_batch_count);
  draft_tokens_.reserve(plan.max_batch_count * kMaxDraftTokenCount);
}

void Scheduler::Add(std::unique_ptr<Sequence> sequence) {
  sequences_.push_back(std::move(sequence));
}

void Scheduler::CountCacheFull(Sequence& sequence) {
  if (!std::exchange(sequence.lacks_pages, true)) ++counters_.kv_cache_full_total;
}

// The last committed token runs again if the one after it is dropped, so it is not settled.
void Scheduler::Publish(Sequence& sequence) {
  paging_.Publish(sequence.tables,
                  std::span(sequence.tokens()).first(sequence.committed_count() - 1),
                  sequence.cached_count);
}

bool Scheduler::Provide(Sequence& sequence) {
  const int own_count = sequence.cached_count;
  sequence.cached_count = paging_.Reuse(sequence.tables, own_count, sequence.reusable_count());
  if (!paging_.Grow(sequence.tables, sequence.runnable_count())) return false;
  sequence.NoteReuse(own_count);
  return true;
}

void Scheduler::Preempt(int index) {
  const auto place = sequences_.begin() + index;
  paging_.Release((*place)->tables);
  (*place)->cached_count = 0;
  std::rotate(place, place + 1, sequences_.begin() + running_count_--);
  ++counters_.preemption_total;
}

bool Scheduler::PreemptOverdue() {
  for (int i = running_count_ - 1; i >= 0; --i) {
    if (sequences_[i]->blocked_seconds() < kOverdueSeconds) continue;
    Preempt(i);
    return true;
  }
  return false;
}

void Scheduler::GrowOrPreempt() {
  for (int i = 0; i < running_count_;) {
    if (sequences_[i]->blocked() || Provide(*sequences_[i])) {
      ++i;
      continue;
    }
    CountCacheFull(*sequences_[running_count_ - 1]);
    Preempt(running_count_ - 1);
  }
}

// A sequence starts only with pages for its whole prompt, so that a prefill is seldom lost.
void Scheduler::Admit() {
  for (int i = running_count_; i < std::ssize(sequences_); ++i) {
    Sequence& sequence = *sequences_[i];
    if (sequence.blocked()) continue;
    if (running_count_ == plan_.max_batch_count && !PreemptOverdue()) return;
    Publish(sequence);
    while (!Provide(sequence)) {
      paging_.Release(sequence.tables);
      sequence.cached_count = 0;
      if (!PreemptOverdue()) return CountCacheFull(sequence);
      Publish(sequence);
    }
    sequence.lacks_pages = false;
    const auto place = sequences_.begin() + i;
    std::rotate(sequences_.begin() + running_count_++, place, place + 1);
  }
}

bool Scheduler::IsServedByAnother(const Sequence& sequence) const {
  const int page = sequence.cached_count / kPageTokenCount;
  const std::vector<PageKey>& keys = sequence.tables.keys;
  if (page >= std::min<int64_t>(sequence.reusable_count() / kPageTokenCount, std::ssize(keys))) {
    return false;
  }
  return std::ranges::any_of(prompts_, [&](const Work* older) {
    const PageTables& tables = older->sequence->tables;
    return tables.published_count <= page && page < std::ssize(tables.keys) &&
           tables.keys[page] == keys[page];
  });
}

int Scheduler::ShareChunk() {
  if (prompts_.empty()) return 0;
  // A pass is a pause in every stream, so it is short while there are any.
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

// A pass of R rows takes about as long as R + spare_row_count. So a row pays if its chance of being
// taken exceeds the tokens that the pass yields for each of those.
void Scheduler::AddDrafts(int row_count) {
  draft_tokens_.clear();
  float yield = 0;
  for (Work& work : pass_) {
    if (work.token_count != 1 || LeftCount(*work.sequence) != 1) continue;
    ++yield;
    for (const float chance : work.sequence->ProposeDraft())
      draft_tokens_.emplace_back(chance, &work);
  }
  std::ranges::sort(draft_tokens_, std::greater());
  float cost = yield + static_cast<float>(plan_.spare_row_count);
  for (const auto& [chance, work] : draft_tokens_) {
    if (row_count == 0 || chance * cost <= yield) break;
    // A draft takes no page that a sequence could need in the next pass.
    const PagePool& pool = paging_.pool();
    Sequence& sequence = *work->sequence;
    const int count = sequence.token_count() + work->token_count;
    if (count > std::ssize(sequence.tables.pages) * kPageTokenCount &&
        (pool.page_count() - pool.used_count() <= running_count_ ||
         !paging_.Grow(sequence.tables, count))) {
      continue;
    }
    ++work->token_count;
    --row_count;
    yield += chance;
    ++cost;
  }
  for (const Work& work : pass_) {
    if (const int count = work.token_count - LeftCount(*work.sequence); count > 0) {
      work.sequence->RunDraft(count);
    }
  }
}

std::span<const Work> Scheduler::NextPass() {
  for (int i = 0; i < running_count_; ++i) {
    Sequence& sequence = *sequences_[i];
    if (std::exchange(sequence.starts_anew, false)) paging_.Release(sequence.tables);
    Publish(sequence);
    paging_.TrimWindow(sequence.tables,
                       std::min(sequence.cached_count, sequence.committed_count() - 1));
  }
  GrowOrPreempt();
  Admit();

  pass_.clear();
  prompts_.clear();
  for (int i = 0; i < running_count_; ++i) {
    Sequence& sequence = *sequences_[i];
    if (sequence.blocked() || IsServedByAnother(sequence)) continue;
    const bool is_prompt = LeftCount(sequence) > 1;
    pass_.push_back({&sequence, is_prompt ? 0 : 1,
                     sequence.is_redone() ? Rounding::kNone : Rounding::kToPrecision});
    if (is_prompt) prompts_.push_back(&pass_.back());
  }
  const int spare_count = plan_.prefill_chunk_token_count - ShareChunk();
  std::erase_if(pass_, [](const Work& work) { return work.token_count == 0; });
  if (plan_.drafts) AddDrafts(spare_count);
  for (const Work& work : pass_) {
    paging_.GrowWindow(work.sequence->tables, work.sequence->cached_count + work.token_count);
    work.sequence->Start();
  }
  return pass_;
}

std::vector<std::unique_ptr<Sequence>> Scheduler::TakeFinished() {
  std::vector<std::unique_ptr<Sequence>> finished;
  const int was_running_count = running_count_;
  for (int i = 0; i < std::ssize(sequences_); ++i) {
    Sequence& sequence = *sequences_[i];
    if (!sequence.finished()) continue;
    if (sequence.has_succeeded()) Publish(sequence);
    paging_.Release(sequence.tables);
    if (i < was_running_count) --running_count_;
    finished.push_back(std::move(sequences_[i]));
  }
  std::erase(sequences_, nullptr);
  return finished;
}

}  // namespace lockstep::compute
