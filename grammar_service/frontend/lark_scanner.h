// The low-level half of the Lark parser: a cursor over a grammar's text that reads blanks, marks,
// names, numbers and quoted texts. Not thread-safe.

#pragma once

#include <algorithm>
#include <charconv>
#include <string>
#include <string_view>

#include "common/base/utf8.h"
#include "grammar_service/frontend/lark_syntax.h"

namespace lockstep::grammar {

class LarkScanner {
 public:
  // `text` must outlive the scanner.
  LarkScanner(std::string_view text, LarkDialect dialect)
      : text_(text), file_{.text = text, .dialect = dialect} {}

 protected:
  static constexpr std::string_view kDigits = "0123456789";
  static constexpr std::string_view kLowerCase = "abcdefghijklmnopqrstuvwxyz";
  static constexpr std::string_view kUpperCase = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";

  absl::Status RequireLlguidance() const {
    return file_.dialect == LarkDialect::kLlguidance ? absl::OkStatus() : NeedsLlguidance();
  }

  std::string_view Rest() const { return text_.substr(at_); }
  bool NextIsOneOf(std::string_view bytes) const {
    return at_ < text_.size() && bytes.find(text_[at_]) != std::string_view::npos;
  }
  std::string_view TakeRun(std::string_view bytes) {
    const size_t start = at_;
    while (NextIsOneOf(bytes)) ++at_;
    return text_.substr(start, at_ - start);
  }

  // Spaces, a comment, and line ends that a backslash escapes.
  void SkipBlanks() {
    while (true) {
      TakeRun(" \t\r");
      if (Rest().starts_with("//") || NextIsOneOf("#")) {
        at_ = std::min(text_.find('\n', at_), text_.size());
      }
      if (!NextIsOneOf("\\")) return;
      const size_t next = text_.find_first_not_of(" \r", at_ + 1);
      if (next == std::string_view::npos || text_[next] != '\n') return;
      at_ = next + 1;
    }
  }
  void SkipLines() {
    do {
      SkipBlanks();
    } while (!TakeRun("\n\f").empty());
  }
  bool Take(std::string_view mark) {
    SkipBlanks();
    if (!Rest().starts_with(mark)) return false;
    at_ += mark.size();
    return true;
  }
  // A bar may stand at the start of a later line.
  bool TakeBar() {
    const size_t start = at_;
    SkipLines();
    if (Take("|")) return true;
    at_ = start;
    return false;
  }

  absl::Status Expected(std::string_view what) const {
    const std::string_view rest =
        Rest().substr(0, std::min<size_t>(Rest().find_first_of("\r\n"), 20));
    const std::string found = rest.empty()
                                  ? "the end of the line"
                                  : fmt::format("`{}`", rest.substr(0, WholeUtf8Size(rest)));
    return file_.Refuse(at_, fmt::format("expected {}, but found {}", what, found));
  }
  absl::Status Expect(std::string_view mark) {
    return Take(mark) ? absl::OkStatus() : Expected(fmt::format("`{}`", mark));
  }

  absl::StatusOr<std::string> ParseName(std::string_view what) {
    SkipBlanks();
    const size_t start = at_;
    TakeRun("_");
    const std::string_view letters = NextIsOneOf(kUpperCase) ? kUpperCase : kLowerCase;
    if (!NextIsOneOf(letters)) {
      at_ = start;
      return Expected(what);
    }
    while (NextIsOneOf(letters) || NextIsOneOf(kDigits) || NextIsOneOf("_") ||
           (NextIsOneOf("-") && !Rest().starts_with("->")))
      ++at_;
    std::string name(text_.substr(start, at_ - start));
    if (name.find('-') != std::string::npos) RETURN_IF_ERROR(RequireLlguidance());
    return name;
  }

  absl::StatusOr<int64_t> ParseNumber() {
    const bool is_negative = !Take("+") && Take("-");
    const size_t start = at_;
    const std::string_view digits = TakeRun(kDigits);
    int32_t number = 0;
    if (std::from_chars(digits.begin(), digits.end(), number).ec != std::errc()) {
      at_ = start;
      return Expected("a number of up to nine digits");
    }
    return is_negative ? -number : number;
  }

  // Consumes a string or a /regex/, and returns the text between its delimiters.
  absl::StatusOr<std::string_view> ParseDelimited() {
    const size_t start = at_++;
    const char mark = text_[start];
    for (; at_ < text_.size() && !(mark == '"' && text_[at_] == '\n'); ++at_) {
      if (text_[at_] == mark) return text_.substr(start + 1, at_++ - start - 1);
      if (text_[at_] == '\\' && !Rest().starts_with("\\\n")) ++at_;
    }
    return file_.Refuse(start, fmt::format("this `{}` is never closed", mark));
  }

  std::string_view text_;
  LarkFile file_;
  size_t at_ = 0;
};

}  // namespace lockstep::grammar
