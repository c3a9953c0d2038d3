// A binding with the account of the work that was done in it, which makes a limit count a call's
// own work as if every cache were cold. One text uses it at a time. Not thread-safe.
//
// A call is past a limit exactly if it is so in a cold run: in a new workspace that has read just
// the text, without a look into the vocabulary's cache. That depends on the grammar, the vocabulary
// and the text alone. Hardly any call needs that run. Whatever a warm call finds ready was worked
// out by an earlier call in its workspace, or came from the vocabulary's cache with its cost noted.
// So while all of that together is well within the limits, the cold run would be too. Once it is
// not, the workspace is used up, and the caller asks a new one. That also bounds its memory.

#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "grammar_service/mask/bound_grammar.h"

namespace lockstep::grammar {

// Steps that calls may still take. One that needs more fails as Aborted and can be made again, so
// a slice decides when work is done and never what comes of it.
struct Slice {
  int64_t step_count = kUnbounded;
};

class Workspace {
 public:
  enum class Run : bool {
    kWarm,  // ResourceExhausted means only that the workspace is used up.
    kCold,  // For a workspace that has had no warm run.
  };

  // The tables must outlive the workspace.
  static absl::StatusOr<std::unique_ptr<Workspace>> Create(
      std::shared_ptr<const CompiledGrammar> grammar, const VocabularyTables& tables, Slice& slice);

  absl::Status Call(Run run, Slice& slice, absl::FunctionRef<void(BoundGrammar&)> call);

  // A cold run reads its text first, so the work for that counts against no call of the same text.
  void ExcludeWorkSoFar() { excluded_ = work_; }
  void CountAllWork() { excluded_ = {}; }

  // Whether another text would still get some use out of it.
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
  Work work_;  // Of the calls that left something behind.
  Work excluded_;
};

}  // namespace lockstep::grammar
