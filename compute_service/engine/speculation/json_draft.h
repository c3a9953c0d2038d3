// Drafts the continuation of a JSON output. Not thread-safe.
//
// The rest of the current value is copied from the prompt. What follows the value comes from the
// grammar's ending (a short completion of the output), which contains the keys that are still
// required. For example, if the prompt mentions "Ada Lovelace was born", the output so far is
// `{"name": "Ada` and the ending is `","year":0}`, the draft is ` Lovelace", "year": `.

#pragma once

#include <string>
#include <string_view>

#include "compute_service/engine/speculation/draft_text.h"
#include "compute_service/engine/speculation/json_layout.h"

namespace lockstep::compute {

class JsonDraft {
 public:
  // Values are looked up in `source`.
  explicit JsonDraft(std::string source) : prompt_text_(std::move(source)) {}

  // Consumes the output's next bytes. The stored ending is advanced past them where possible, and
  // is otherwise forgotten.
  void Take(std::string_view bytes);
  // `ending` is a text that would make the output so far complete.
  void SetEnding(std::string ending) { ending_ = std::move(ending); }

  bool is_open() const { return layout_.is_open(); }
  bool has_ending() const { return !ending_.empty(); }

  // Appends draft bytes to `text`, which already holds the bytes that the grammar forces.
  void Extend(DraftText& text);

 private:
  // Finds the longest suffix of `word` in the prompt, and returns the offset just after it, or
  // npos.
  size_t Find(std::string_view word, bool is_number) const;
  // Appends the rest of the value that is being written. Returns the DraftSource for the guess that
  // the value ends there.
  DraftSource AddValue(JsonLayout& layout, DraftText& text);

  const std::string prompt_text_;
  size_t last_found_ = std::string::npos;
  // The next value is likely to come after this offset.
  size_t last_value_end_ = std::string::npos;
  JsonLayout layout_;
  std::string ending_;  // Empty if it is not known.
};

}  // namespace lockstep::compute
