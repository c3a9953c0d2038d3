// Text that records which of its bytes a user wrote, so that user text is never tokenized as a
// control token.

#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "common/tokens/byte_range.h"

namespace lockstep {

enum class Author : char { kModel, kUser };  // A template counts as part of its model.

class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string_view text, Author author = Author::kModel) {
    Append(text, author);
  }

  const std::string& text() const { return text_; }
  size_t size() const { return text_.size(); }
  bool empty() const { return text_.empty(); }

  void Append(std::string_view text, Author author = Author::kModel) {
    text_ += text;
    authors_.append(text.size(), static_cast<char>(author));
  }
  void Append(const MarkedText& other, ByteRange range) {
    text_.append(other.text_, range.begin, range.end - range.begin);
    authors_.append(other.authors_, range.begin, range.end - range.begin);
  }
  void Append(const MarkedText& other) { Append(other, {0, other.size()}); }

  MarkedText Slice(ByteRange range) const {
    MarkedText slice;
    slice.Append(*this, range);
    return slice;
  }

  // The user, if any byte of the range is theirs.
  Author AuthorOf(ByteRange range) const {
    const std::string_view part =
        std::string_view(authors_).substr(range.begin, range.end - range.begin);
    return part.find(static_cast<char>(Author::kUser)) == std::string_view::npos ? Author::kModel
                                                                                 : Author::kUser;
  }
  Author author() const { return AuthorOf({0, size()}); }

 private:
  std::string text_;
  std::string authors_;  // An Author for each byte; a string, so that short ones need no heap.
};

}  // namespace lockstep
