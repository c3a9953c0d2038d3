// Finds a workspace for each call of one text and its copies. Thread-safe: calls take turns.
//
// It keeps one for as long as it can, so its calls wait for no other text. When that is used up or
// was given back, the text is read again in the next one.

#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "grammar_service/mask/vocabulary_index.h"

namespace lockstep::grammar {

// The last step of a text, with those before it.
struct TextStep {
  // Takes a constant amount of the thread's stack, however long the text is.
  ~TextStep();

  std::shared_ptr<const TextStep> earlier;  // Null for the first.
  std::string bytes;
  std::optional<TokenId> control_token;  // In place of bytes.
};

// A text, and where it stands in the workspace that saw it last.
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

  // Brings the bookmark into a workspace, and makes the call there, perhaps twice.
  absl::Status Call(TextCursor& cursor, absl::FunctionRef<void(BoundGrammar&)> call);

  // Holds for all calls from now on. Returns what was left of the last one.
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
  int64_t held_bytes_ = 0;  // As the pool was told.
  Slice slice_;
};

}  // namespace lockstep::grammar
