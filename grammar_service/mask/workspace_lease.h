// Provides a workspace for each call of one matcher and its copies. Thread-safe: calls are
// serialized.
//
// It keeps the same workspace for as long as it can, so its calls wait for no other matcher. If
// that workspace is over budget or was returned to the pool, the text is replayed in another one.

#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "grammar_service/mask/vocabulary_index.h"

namespace lockstep::grammar {

// One token's worth of text, in a linked list that runs backwards.
struct TextStep {
  // Does not recurse, so a long text cannot overflow the thread's stack.
  ~TextStep();

  std::shared_ptr<const TextStep> earlier;  // Null for the first.
  std::string bytes;
  std::optional<TokenId> control_token;  // Set instead of `bytes` for a named or end token.
  bool ends_token = false;
};

// A text, with its parse state in the workspace that read it last.
struct TextCursor {
  std::shared_ptr<const TextStep> last_step;  // Null for the empty text.
  ParseState state;
  WorkspacePool::Id workspace = 0;
};

class WorkspaceLease {
 public:
  WorkspaceLease(std::shared_ptr<const CompiledGrammar> grammar,
                 std::shared_ptr<const VocabularyIndex> index);
  WorkspaceLease(const WorkspaceLease&) = delete;
  WorkspaceLease& operator=(const WorkspaceLease&) = delete;
  ~WorkspaceLease();

  // Runs `call` in a workspace, after replaying the cursor's text there if necessary. If the warm
  // run is over budget, `call` runs a second time, cold. Only if it succeeds, `finish` runs too,
  // before any other text can use the workspace.
  absl::Status Call(
      TextCursor& cursor, absl::FunctionRef<void(BoundGrammar&)> call,
      absl::FunctionRef<void()> finish = [] {});

  // Sets the slice for later calls. Returns what was left of the previous slice.
  Slice ExchangeSlice(Slice slice);

  const std::shared_ptr<const CompiledGrammar>& grammar() const { return grammar_; }
  const std::shared_ptr<const VocabularyIndex>& index() const { return index_; }

 private:
  absl::Status CallOnce(Workspace::Run run, TextCursor& cursor,
                        absl::FunctionRef<void(BoundGrammar&)> call);
  absl::Status Replay(Workspace::Run run, TextCursor& cursor);
  void UpdateHeldBytes();
  void Release();

  const std::shared_ptr<const CompiledGrammar> grammar_;
  const std::shared_ptr<const VocabularyIndex> index_;
  WorkspacePool& pool_;
  const WorkspacePool::Id id_;

  std::mutex mutex_;  // Guards the rest.
  WorkspacePool::Entry held_;
  int64_t held_bytes_ = 0;  // The size last reported to the pool.
  Slice slice_;
};

}  // namespace lockstep::grammar
