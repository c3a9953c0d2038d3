// Follows a JSON text byte by byte and learns its white space style, so that drafts are indented as
// the model indents. It does not validate: text that is not JSON only leads to poor drafts.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json_string_tracker.h"

namespace lockstep::compute {

class JsonLayout {
 public:
  enum class State { kBetween, kKey, kString, kScalar };

  void Take(char byte);
  void Take(std::string_view bytes) {
    for (const char byte : bytes) Take(byte);
  }

  // Whether the text has opened an object or an array, and not yet closed it.
  bool is_open() const { return !containers_.empty(); }
  State state() const { return state_; }
  // The text so far of the key, string or scalar that is being written, or only its last bytes if
  // it is long.
  std::string_view word() const { return word_; }
  // The last byte outside strings that is not white space.
  char last_mark() const { return last_mark_; }

  struct Gap {
    std::string bytes;
    bool has_precedent = true;
  };
  // The white space that is likely to come before `next`, without the part that is already written.
  Gap GapBefore(char next) const;

 private:
  struct Container {
    bool is_object = false;
    bool has_lines = false;  // Each member starts on a new line.
  };

  void Learn();
  Gap WholeGapBefore(char next) const;
  std::string NewLine(size_t depth) const;

  std::vector<Container> containers_;
  State state_ = State::kBetween;
  JsonStringTracker strings_;
  char last_mark_ = 0;
  std::string word_;
  std::string gap_;

  std::optional<std::string> indent_;  // Empty if the outermost container is on one line.
  std::optional<bool> arrays_have_lines_;
  std::string after_colon_ = " ";
  std::string after_comma_ = " ";
};

bool IsJsonSpace(char byte);
// Whether a byte may be part of a number, true, false or null.
bool IsInScalar(char byte);

}  // namespace lockstep::compute
