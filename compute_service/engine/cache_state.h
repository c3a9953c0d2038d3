// One sequence's part of the KV cache: its pages, and how many of its tokens have their keys and
// values there. That count only moves forward by Commit and backward by Rollback. Not thread-safe.

#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "common/tokens/vocabulary.h"
#include "compute_service/kv/paging.h"

namespace lockstep::compute {

class CacheState {
 public:
  // Only sequences with equal salts share pages.
  CacheState(std::string salt, std::span<const TokenId> prompt, const Vocabulary& vocabulary);

  const PageTables& tables() const { return tables_; }
  int computed_count() const { return computed_count_; }
  // How many tokens the prefix cache supplied before the first token was generated.
  int reused_prompt_count() const { return reused_prompt_count_; }

  // Records that the next `token_count` tokens are in the cache, or that a forward pass has begun
  // to write them there.
  void Commit(int token_count) { computed_count_ += token_count; }
  // Forgets the tokens from `position` on. Their pages stay, and will be written again. A recurrent
  // state cannot go back, so a position before it invalidates the sequence.
  void Rollback(int position);
  // Forgets all tokens because their keys and values cannot be trusted. Other sequences may share
  // the pages, so they are not overwritten: the next Settle releases them.
  void Invalidate();

  struct Needs {
    int token_count;     // The tokens that need a page.
    int reusable_count;  // How many of them may come from the prefix cache.
    bool is_prompt;      // No token has been generated yet.
  };
  // Reuses what the prefix cache has, and allocates pages for the remaining tokens. Returns false
  // if too few pages are free.
  bool Reserve(Paging& paging, Needs needs);
  // Takes pages for draft tokens, or changes nothing and returns false.
  bool Grow(Paging& paging, int token_count) { return paging.Grow(tables_, token_count); }
  // Takes what the layers with a sliding window or a recurrent state need for a run of the next
  // `token_count` tokens.
  void PrepareRun(Paging& paging, int token_count, int settled_count);
  // Asks for the recurrent state to be saved for the prefix cache, as SequenceStates::SaveBefore.
  void SaveStateBefore(int position) { tables_.states.SaveBefore(position); }
  // Starts again from nothing if that changes the rope.
  void SetRopeLength(Paging& paging, RopeLength length);
  // `settled` is the prefix of the sequence whose tokens will neither change nor be computed again.
  // Publish adds their pages to the prefix cache. Settle, which is called before a pass, does the
  // same and also frees the pages that have left the sliding windows.
  void Publish(Paging& paging, std::span<const TokenId> settled) {
    paging.Publish(tables_, settled, computed_count_);
  }
  void Settle(Paging& paging, std::span<const TokenId> settled);
  // Gives up all pages, and rolls back to the start.
  void Release(Paging& paging);

  // Returns true the first time that it is called since the last successful Reserve.
  bool NoteLackOfPages() { return !std::exchange(lacks_pages_, true); }

 private:
  PageTables tables_;
  int computed_count_ = 0;
  int reused_prompt_count_ = 0;
  bool is_invalid_ = false;
  bool lacks_pages_ = false;
};

}  // namespace lockstep::compute
