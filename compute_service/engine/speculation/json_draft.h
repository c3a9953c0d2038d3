// Guesses how a JSON text goes on: a value from the prompt, and what follows it from the grammar's
// ending, which names the keys that are still required. Not thread-safe.

#pragma once

#include <string>
#include <string_view>

#include "compute_service/engine/speculation/draft_text.h"
#include "compute_service/engine/speculation/json_layout.h"

namespace lockstep::compute {

class JsonDraft {
 public:
  // Values are looked up in `source`.
  explicit JsonDraft(std::string source) : source_(std::move(source)) {}

  // The text's next bytes. The ending is moved past them as far as that can be guessed.
  void Take(std::string_view bytes);
  // One that makes the text so far a sentence.
  void SetEnding(std::string ending) { ending_ = std::move(ending); }

  bool is_open() const { return layout_.is_open(); }
  bool has_ending() const { return !ending_.empty(); }

  // Adds to `text`, which holds the bytes that the grammar forces.
  void Extend(DraftText& text);

 private:
  // Where the source goes on after the longest end of `word` that it has; npos if it has none.
  size_t Find(std::string_view word, bool is_number) const;
  // Adds the rest of the value that is being written. Returns the ground for its ending there.
  Ground AddValue(JsonLayout& layout, DraftText& text);

  const std::string source_;
  size_t last_found_ = std::string::npos;
  size_t last_value_end_ = std::string::npos;  // The next value is likely to stand after it.
  JsonLayout layout_;
  std::string ending_;  // Empty if it is not known.
};

}  // namespace lockstep::compute
