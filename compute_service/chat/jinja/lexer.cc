#include "compute_service/chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "common/base/utf8.h"
#include "compute_service/chat/jinja/limits.h"
#include "compute_service/chat/jinja/strings.h"

namespace lockstep::compute::jinja {
namespace {

bool IsNamePart(char letter) { return absl::ascii_isalnum(letter) || letter == '_'; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  absl::StatusOr<std::vector<Token>> Run() {
    while (at_ < source_.size()) {
      const size_t tag = FindTag();
      AddText(tag);
      if (tag == source_.size()) break;
      if (const absl::Status status = ReadTag(); !status.ok()) {
        return At(LineAndColumn(source_, at_), status);
      }
    }
    Add(Token::Kind::kEnd, "", source_.size());
    return std::move(tokens_);
  }

 private:
  std::string_view rest() const { return source_.substr(at_); }
  char Peek(size_t offset) const { return offset < source_.size() ? source_[offset] : '\0'; }

  void Add(Token::Kind kind, std::string_view text, size_t offset) {
    tokens_.push_back({kind, std::string(text), offset});
  }

  bool Skip(std::string_view text) {
    if (!rest().starts_with(text)) return false;
    at_ += text.size();
    return true;
  }

  void SkipSpaces() { at_ += Strip(rest(), Side::kLeft).begin; }

  size_t FindTag() const {
    for (size_t at = source_.find('{', at_); at != std::string_view::npos;
         at = source_.find('{', at + 1)) {
      if (Peek(at + 1) == '{' || Peek(at + 1) == '%' || Peek(at + 1) == '#') return at;
    }
    return source_.size();
  }

  // Adds the text up to the tag at `tag`, less the whitespace that the tag takes.
  void AddText(size_t tag) {
    std::string_view text = source_.substr(at_, tag - at_);
    const size_t kept = Strip(text, Side::kRight).end;
    if (Peek(tag + 2) == '-') {
      text = text.substr(0, kept);
    } else if (tag < source_.size() && Peek(tag + 1) != '{' && Peek(tag + 2) != '+') {
      const size_t line = text.rfind('\n') + 1;
      const bool starts_line = line > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && kept <= line) text = text.substr(0, line);
    }
    if (!text.empty()) Add(Token::Kind::kText, text, at_);
    at_ = tag;
  }

  void SkipOpening() { at_ += Peek(at_ + 2) == '-' || Peek(at_ + 2) == '+' ? 3 : 2; }

  // Skips `closing` with its sign, if it comes next, and the whitespace that it takes.
  bool SkipClosing(std::string_view closing) {
    const char sign = Peek(at_);
    const bool is_block = closing != "}}";
    const bool has_sign = sign == '-' || (sign == '+' && is_block);
    if (!rest().substr(has_sign).starts_with(closing)) return false;
    at_ += has_sign + closing.size();
    if (sign == '-') SkipSpaces();
    if (!has_sign && is_block) Skip("\n");
    return true;
  }

  // Skips `{% word %}` if it comes next.
  bool SkipBareTag(std::string_view word) {
    const size_t start = at_;
    SkipOpening();
    SkipSpaces();
    if (Skip(word)) {
      SkipSpaces();
      if ((word == "raw" && Skip("%}")) || SkipClosing("%}")) return true;
    }
    at_ = start;
    return false;
  }

  absl::Status ReadTag() {
    if (rest().starts_with("{#")) return SkipComment();
    const bool is_block = rest().starts_with("{%");
    if (is_block && SkipBareTag("raw")) return ReadRaw();
    const size_t start = at_;
    const std::string_view closing = is_block ? "%}" : "}}";
    Add(Token::Kind::kSymbol, rest().substr(0, 2), at_);
    SkipOpening();
    bracket_depth_ = 0;
    for (SkipSpaces(); at_ < source_.size(); SkipSpaces()) {
      if (const size_t end = at_; bracket_depth_ <= 0 && SkipClosing(closing)) {
        Add(Token::Kind::kSymbol, closing, end);
        return absl::OkStatus();
      }
      RETURN_IF_ERROR(ReadToken());
    }
    at_ = start;
    return InvalidArgument("this tag lacks its `{}`", closing);
  }

  absl::Status SkipComment() {
    const size_t end = source_.find("#}", at_ + 2);
    if (end == std::string_view::npos) return InvalidArgument("this comment lacks its `#}}`");
    SkipOpening();
    at_ = end > at_ && (Peek(end - 1) == '-' || Peek(end - 1) == '+') ? end - 1 : end;
    SkipClosing("#}");
    return absl::OkStatus();
  }

  absl::Status ReadRaw() {
    const size_t start = at_;
    for (size_t tag = source_.find("{%", at_); tag != std::string_view::npos;
         tag = source_.find("{%", tag + 1)) {
      at_ = tag;
      if (!SkipBareTag("endraw")) continue;
      const size_t end = std::exchange(at_, start);
      AddText(tag);
      at_ = end;
      return absl::OkStatus();
    }
    at_ = start;
    return InvalidArgument("`raw` lacks its `endraw`");
  }

  absl::Status ReadToken() {
    const size_t start = at_;
    const char first = Peek(at_);
    if (first == '"' || first == '\'') return ReadString(first);
    Token::Kind kind = Token::Kind::kSymbol;
    if (absl::ascii_isdigit(first)) {
      kind = Token::Kind::kNumber;
      SkipNumber();
    } else if (IsNamePart(first)) {
      kind = Token::Kind::kName;
      while (IsNamePart(Peek(at_))) ++at_;
    } else if (!Skip("//") && !Skip("**") && !Skip("==") && !Skip("!=") && !Skip("<=") &&
               !Skip(">=")) {
      if (std::string_view("([{)]}+-*/%~<>=.:|,").find(first) == std::string_view::npos) {
        return InvalidArgument("unexpected `{}`", rest().substr(0, DecodeUtf8(rest()).size_bytes));
      }
      bracket_depth_ += first == '(' || first == '[' || first == '{';
      bracket_depth_ -= first == ')' || first == ']' || first == '}';
      ++at_;
    }
    Add(kind, source_.substr(start, at_ - start), start);
    return absl::OkStatus();
  }

  void SkipNumber() {
    const bool is_index = Peek(at_ - 1) == '.';  // As in `rows.0.1`.
    const auto skip_digits = [&](size_t from) {
      if (!absl::ascii_isdigit(Peek(from))) return;
      at_ = std::min(source_.find_first_not_of("0123456789_", from), source_.size());
    };
    skip_digits(at_);
    if (is_index) return;
    if (Peek(at_) == '.') skip_digits(at_ + 1);
    if (Peek(at_) == 'e' || Peek(at_) == 'E') {
      skip_digits(at_ + (Peek(at_ + 1) == '+' || Peek(at_ + 1) == '-' ? 2 : 1));
    }
  }

  absl::Status ReadString(char quote) {
    const size_t start = at_++;
    std::string text;
    while (at_ < source_.size() && Peek(at_) != quote) {
      if (Peek(at_) == '\\' && at_ + 1 < source_.size()) {
        RETURN_IF_ERROR(ReadEscape(text));
      } else {
        text += source_[at_++];
      }
    }
    if (at_++ == source_.size()) {
      at_ = start;
      return InvalidArgument("this string lacks its closing quote");
    }
    Add(Token::Kind::kString, text, start);
    return absl::OkStatus();
  }

  // Python's escapes. An unknown one keeps its backslash.
  absl::Status ReadEscape(std::string& text) {
    const char letter = Peek(at_ + 1);
    const bool is_octal = letter >= '0' && letter <= '7';
    const size_t hex_count = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (is_octal || hex_count > 0) {
      const std::string_view digits =
          is_octal ? source_.substr(at_ + 1, 3) : source_.substr(at_ + 2, hex_count);
      uint32_t code_point = 0;
      const char* end =
          std::from_chars(digits.begin(), digits.end(), code_point, is_octal ? 8 : 16).ptr;
      if (end - digits.begin() < static_cast<int>(hex_count) || code_point > 0x10FFFF ||
          IsSurrogate(code_point)) {
        return InvalidArgument("this escape names no character");
      }
      AppendUtf8(code_point, text);
      at_ = end - source_.begin();
      return absl::OkStatus();
    }
    if (letter == 'N' || !absl::ascii_isascii(letter)) return Unsupported("this escape");
    if (const size_t which = std::string_view("abfnrtv\\'\"").find(letter);
        which != std::string_view::npos) {
      text += "\a\b\f\n\r\t\v\\'\""[which];
    } else if (letter != '\n') {
      text += source_.substr(at_, 2);
    }
    at_ += 2;
    return absl::OkStatus();
  }

  std::string_view source_;
  size_t at_ = 0;
  int bracket_depth_ = 0;  // A tag does not end inside brackets: `{{ {"a": {}} }}`.
  std::vector<Token> tokens_;
};

}  // namespace

std::string NormalizeLineEnds(std::string_view source) {
  std::string text;
  for (size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at, 2) != "\r\n") text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

absl::StatusOr<std::vector<Token>> Tokenize(std::string_view source) { return Lexer(source).Run(); }

}  // namespace lockstep::compute::jinja
