#include "grammar_service/mask/workspace_lease.h"

#include <ranges>
#include <utility>
#include <vector>

namespace lockstep::grammar {

using Run = Workspace::Run;

TextStep::~TextStep() {
  while (earlier.use_count() == 1) earlier = std::shared_ptr(earlier->earlier);
}

WorkspaceLease::WorkspaceLease(std::shared_ptr<const CompiledGrammar> grammar,
                               std::shared_ptr<const VocabularyIndex> index)
    : grammar_(std::move(grammar)),
      index_(std::move(index)),
      pool_(index_->workspaces()),
      id_(pool_.NewId()) {}

WorkspaceLease::~WorkspaceLease() {
  if (held_.workspace != nullptr && held_.workspace->holds_text()) held_ = {};
  if (held_.workspace != nullptr && !held_.workspace->is_worth_keeping()) held_ = {};
  Release();
}

Slice WorkspaceLease::ExchangeSlice(Slice slice) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(slice_, slice);
}

absl::Status WorkspaceLease::Call(TextCursor& cursor, absl::FunctionRef<void(BoundGrammar&)> call,
                                  absl::FunctionRef<void()> finish) {
  const std::scoped_lock lock(mutex_);
  if (held_.workspace == nullptr) held_ = pool_.Take(*grammar_, id_, cursor.workspace);
  absl::Status status = CallOnce(Run::kWarm, cursor, call);
  if (absl::IsResourceExhausted(status)) {
    held_ = {};
    status = CallOnce(Run::kCold, cursor, call);
  }
  if (status.ok()) finish();
  UpdateHeldBytes();
  if (pool_.holds_too_much()) Release();
  return status;
}

absl::Status WorkspaceLease::CallOnce(Run run, TextCursor& cursor,
                                      absl::FunctionRef<void(BoundGrammar&)> call) {
  if (held_.workspace == nullptr) {
    ASSIGN_OR_RETURN(held_.workspace, Workspace::Create(grammar_, index_->tables(), slice_));
    held_.id = pool_.NewId();
    held_.last_user = id_;
    const absl::Status status = Replay(Run::kCold, cursor);
    held_.workspace->ExcludeWorkSoFar();
    RETURN_IF_ERROR(status);
  }
  if (std::exchange(held_.last_user, id_) != id_) held_.workspace->CountAllWork();
  if (cursor.workspace != held_.id) RETURN_IF_ERROR(Replay(Run::kWarm, cursor));
  return held_.workspace->Call(run, slice_, call);
}

absl::Status WorkspaceLease::Replay(Run run, TextCursor& cursor) {
  std::vector<const TextStep*> steps;
  for (const TextStep* step = cursor.last_step.get(); step != nullptr; step = step->earlier.get())
    steps.push_back(step);
  ParseState state;
  Workspace& workspace = *held_.workspace;
  RETURN_IF_ERROR(workspace.Call(run, slice_, [&](BoundGrammar& bound) { state = bound.First(); }));
  for (const TextStep* step : std::views::reverse(steps)) {
    RETURN_IF_ERROR(workspace.Call(run, slice_, [&](BoundGrammar& bound) {
      size_t size_bytes = 0;
      state = step->control_token ? bound.AdvanceSpecial(state, *step->control_token)
                                  : bound.AdvanceBytes(state, step->bytes, size_bytes);
      if (step->ends_token) state = bound.EndToken(std::move(state));
    }));
  }
  cursor.state = std::move(state);
  cursor.workspace = held_.id;
  return absl::OkStatus();
}

void WorkspaceLease::UpdateHeldBytes() {
  const int64_t size_bytes = held_.workspace != nullptr ? held_.workspace->size_bytes() : 0;
  if (size_bytes != held_bytes_) pool_.AddHeld(size_bytes - std::exchange(held_bytes_, size_bytes));
}

void WorkspaceLease::Release() {
  if (held_.workspace != nullptr) {
    held_.is_private = held_.workspace->holds_text();
    pool_.Put(std::exchange(held_, {}));
  }
  UpdateHeldBytes();
}

}  // namespace lockstep::grammar
