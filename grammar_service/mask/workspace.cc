#include "grammar_service/mask/workspace.h"

#include <algorithm>
#include <utility>

namespace lockstep::grammar {
namespace {

// Warm runs may use a third of each limit. The recorded cost of a cached result omits what the
// workspace that computed it had cached already, which can be another third. The last third is a
// margin, since a search may take a little more work when calls come in a different order.
constexpr int64_t kPartsPerLimit = 3;

absl::Status SliceHasEnded() { return absl::AbortedError("the slice of steps has ended"); }
absl::Status OverWarmBudget() { return absl::ResourceExhaustedError("the workspace is used up"); }

}  // namespace

Workspace::Workspace(std::shared_ptr<const CompiledGrammar> grammar,
                     std::unique_ptr<BoundGrammar> bound)
    : grammar_(std::move(grammar)),
      bound_(std::move(bound)),
      first_size_bytes_(bound_->budget().size_bytes()) {}

absl::StatusOr<std::unique_ptr<Workspace>> Workspace::Create(
    std::shared_ptr<const CompiledGrammar> grammar, const VocabularyTables& tables, Slice& slice) {
  const int64_t limit = grammar->limits().max_match_steps;
  auto bound =
      BoundGrammar::Create(*grammar, tables, std::clamp<int64_t>(slice.step_count, 0, limit));
  if (absl::IsResourceExhausted(bound.status()) && slice.step_count < limit) return SliceHasEnded();
  RETURN_IF_ERROR(bound.status());
  slice.step_count -= (*bound)->budget().used().step_count;
  return std::unique_ptr<Workspace>(new Workspace(std::move(grammar), *std::move(bound)));
}

Work Workspace::WarmAllowance(const Work& excluded) const {
  const Limits& limits = grammar_->limits();
  const int64_t room_bytes = limits.max_lexer_bytes - first_size_bytes_ - excluded.size_bytes;
  return {limits.max_match_steps / kPartsPerLimit, room_bytes / kPartsPerLimit};
}

bool Workspace::is_worth_keeping() const { return (work_ + work_).FitsIn(WarmAllowance({})); }

absl::Status Workspace::Call(Run run, Slice& slice, absl::FunctionRef<void(BoundGrammar&)> call) {
  Budget& budget = bound_->budget();
  const Limits& limits = grammar_->limits();
  const Work allowed = run == Run::kWarm ? WarmAllowance(excluded_) - (work_ - excluded_)
                                         : Work{limits.max_match_steps,
                                                limits.max_lexer_bytes - budget.size_bytes()};
  if (run == Run::kWarm && !Work().FitsIn(allowed)) return OverWarmBudget();
  if (slice.step_count <= 0) return SliceHasEnded();
  const bool is_sliced = slice.step_count < allowed.step_count;
  budget.Renew({std::min(slice.step_count, allowed.step_count), allowed.size_bytes});
  bound_->BeginCall(/*reads_cache=*/run == Run::kWarm);
  call(*bound_);
  const Work cached_work = bound_->EndCall();

  const Work used = budget.used();
  slice.step_count -= used.step_count;
  if (used.size_bytes > 0) work_ += used;
  if (is_sliced && budget.is_out_of_steps()) return SliceHasEnded();
  RETURN_IF_ERROR(budget.status());
  return (used + cached_work).FitsIn(allowed) ? absl::OkStatus() : OverWarmBudget();
}

}  // namespace lockstep::grammar
