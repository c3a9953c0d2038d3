// Follows a JSON text byte by byte, and tells which bytes lie within strings. It validates nothing.

#pragma once

namespace lockstep {

class JsonStringTracker {
 public:
  // Returns whether the byte belongs to a string, its quotes included.
  bool Take(char byte) {
    if (!is_in_string_) return is_in_string_ = byte == '"';
    is_in_string_ = is_escaped_ || byte != '"';
    is_escaped_ = !is_escaped_ && byte == '\\';
    return true;
  }

  // Whether a string has been opened and not yet closed.
  bool is_in_string() const { return is_in_string_; }

 private:
  bool is_in_string_ = false;
  bool is_escaped_ = false;
};

}  // namespace lockstep
