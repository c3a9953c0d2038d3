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
  GiveBack();
}

Slice WorkspaceLease::ExchangeSlice(Slice slice) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(slice_, slice);
}

absl::Status WorkspaceLease::Call(Bookmark& bookmark, absl::FunctionRef<void(Binding&)> call) {
  const std::scoped_lock lock(mutex_);
  if (held_.workspace == nullptr) held_ = pool_.Take(*grammar_, id_, bookmark.workspace);
  absl::Status status = CallOnce(Run::kWarm, bookmark, call);
  if (absl::IsResourceExhausted(status)) {
    held_ = {};
    status = CallOnce(Run::kCold, bookmark, call);
  }
  Weigh();
  if (pool_.holds_too_much()) GiveBack();
  return status;
}

absl::Status WorkspaceLease::CallOnce(Run run, Bookmark& bookmark,
                                      absl::FunctionRef<void(Binding&)> call) {
  if (held_.workspace == nullptr) {
    ASSIGN_OR_RETURN(held_.workspace, Workspace::Create(grammar_, index_->tables(), slice_));
    held_.id = pool_.NewId();
    held_.last_user = id_;
    const absl::Status status = ReadAgain(Run::kCold, bookmark);
    held_.workspace->ForgiveWorkSoFar();
    RETURN_IF_ERROR(status);
  }
  if (std::exchange(held_.last_user, id_) != id_) held_.workspace->ForgiveNothing();
  if (bookmark.workspace != held_.id) RETURN_IF_ERROR(ReadAgain(Run::kWarm, bookmark));
  return held_.workspace->Call(run, slice_, call);
}

absl::Status WorkspaceLease::ReadAgain(Run run, Bookmark& bookmark) {
  std::vector<const TextStep*> steps;
  for (const TextStep* step = bookmark.last_step.get(); step != nullptr; step = step->earlier.get())
    steps.push_back(step);
  Position position;
  Workspace& workspace = *held_.workspace;
  RETURN_IF_ERROR(
      workspace.Call(run, slice_, [&](Binding& binding) { position = binding.First(); }));
  for (const TextStep* step : std::views::reverse(steps)) {
    RETURN_IF_ERROR(workspace.Call(run, slice_, [&](Binding& binding) {
      size_t size_bytes = 0;
      position = step->control_token ? binding.AdvanceSpecial(position, *step->control_token)
                                     : binding.AdvanceBytes(position, step->bytes, size_bytes);
    }));
  }
  bookmark.position = std::move(position);
  bookmark.workspace = held_.id;
  return absl::OkStatus();
}

void WorkspaceLease::Weigh() {
  const int64_t size_bytes = held_.workspace != nullptr ? held_.workspace->size_bytes() : 0;
  if (size_bytes != held_bytes_) pool_.AddHeld(size_bytes - std::exchange(held_bytes_, size_bytes));
}

void WorkspaceLease::GiveBack() {
  if (held_.workspace != nullptr) {
    held_.is_private = held_.workspace->holds_text();
    pool_.Put(std::exchange(held_, {}));
  }
  Weigh();
}

}  // namespace lockstep::grammar
