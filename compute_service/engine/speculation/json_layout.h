// Follows a JSON text byte by byte, and learns how it is spaced. It judges nothing: any other text
// only gives poor guesses.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::compute {

class JsonLayout {
 public:
  enum class Place { kBetween, kKey, kString, kScalar };

  void Take(char byte);
  void Take(std::string_view bytes) {
    for (const char byte : bytes) Take(byte);
  }

  // Whether the text has opened an object or an array, and not yet closed it.
  bool is_open() const { return !containers_.empty(); }
  Place place() const { return place_; }
  // Of the key, string or scalar that is being written; its last bytes, if it is long.
  std::string_view word() const { return word_; }
  // The last byte outside strings that is not white space.
  char last_mark() const { return last_mark_; }

  struct Gap {
    std::string bytes;
    bool has_precedent = true;
  };
  // The white space that is likely to come before `next`, less what has been written of it.
  Gap GapBefore(char next) const;

 private:
  struct Container {
    bool is_object = false;
    bool has_lines = false;  // Each member starts one.
  };

  void Learn();
  Gap WholeGapBefore(char next) const;
  std::string NewLine(size_t depth) const;

  std::vector<Container> containers_;
  Place place_ = Place::kBetween;
  bool is_escaped_ = false;
  char last_mark_ = 0;
  std::string word_;
  std::string gap_;

  std::optional<std::string> indent_;  // Empty if the outer container has no lines.
  std::optional<bool> arrays_have_lines_;
  std::string after_colon_ = " ";
  std::string after_comma_ = " ";
};

bool IsJsonSpace(char byte);
// Whether a byte may be part of a number, true, false or null.
bool IsInScalar(char byte);

}  // namespace lockstep::compute
