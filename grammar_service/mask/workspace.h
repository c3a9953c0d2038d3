// A BoundGrammar together with an account of the work done in it. One output uses it at a time. Not
// thread-safe.
//
// Whether a call exceeds a limit must not depend on what happens to be cached. So the limits are
// defined by a cold run: the same call in a new workspace that has read only this text, and that
// ignores the vocabulary's cache. That depends only on the grammar, the vocabulary and the text.
//
// Very few calls need the cold run. Everything that a warm call reuses was either computed earlier
// in this workspace, or came from the vocabulary's cache with its cost recorded. While the sum of
// that work is well within the limits, the cold run would be too. Once it is not, the warm call
// fails, and WorkspaceLease repeats it cold in a new workspace. That also bounds a workspace's
// memory.

#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "grammar_service/mask/bound_grammar.h"

namespace lockstep::grammar {

// A time slice, measured in steps. A call that needs more fails as Aborted, and can be repeated
// with a longer slice. So a slice affects when work is done, but never its result.
struct Slice {
  int64_t step_count = kUnbounded;
};

class Workspace {
 public:
  enum class Run : bool {
    kWarm,  // ResourceExhausted means only that the call must be repeated cold.
    kCold,  // Only for a workspace that has had no warm run.
  };

  // The tables must outlive the workspace.
  static absl::StatusOr<std::unique_ptr<Workspace>> Create(
      std::shared_ptr<const CompiledGrammar> grammar, const VocabularyTables& tables, Slice& slice);

  absl::Status Call(Run run, Slice& slice, absl::FunctionRef<void(BoundGrammar&)> call);

  // A cold run also starts by reading the text, so that work is not charged to later calls for the
  // same text. CountAllWork undoes this when another text takes over the workspace.
  void ExcludeWorkSoFar() { excluded_ = work_; }
  void CountAllWork() { excluded_ = {}; }

  // Whether enough of its warm budget is left to be useful to another text.
  bool is_worth_keeping() const;
  bool holds_text() const { return bound_->holds_text(); }
  const CompiledGrammar& grammar() const { return *grammar_; }
  size_t size_bytes() const { return bound_->size_bytes(); }

 private:
  Workspace(std::shared_ptr<const CompiledGrammar> grammar, std::unique_ptr<BoundGrammar> bound);

  Work WarmAllowance(const Work& excluded) const;

  const std::shared_ptr<const CompiledGrammar> grammar_;
  const std::unique_ptr<BoundGrammar> bound_;
  const int64_t first_size_bytes_;
  Work work_;  // The total of the calls that allocated memory, and so may have cached results.
  Work excluded_;
};

}  // namespace lockstep::grammar
