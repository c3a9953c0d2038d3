#include "grammar_service/frontend/lark_pattern.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "common/base/json.h"
#include "common/base/utf8.h"
#include "grammar_service/regex/char_set.h"
#include "grammar_service/regex/syntax.h"

namespace lockstep::grammar {
namespace {

// Evaluates the escapes that Lark evaluates, and leaves the others to the regular expression.
absl::StatusOr<std::string> Unescape(std::string_view body) {
  std::string text;
  for (size_t at = 0; at < body.size(); ++at) {
    if (body[at] != '\\' || at + 1 == body.size()) {
      text += body[at];
      continue;
    }
    const char letter = body[++at];
    if (const size_t i = std::string_view("nftr\"").find(letter); i != std::string_view::npos) {
      text += "\n\f\t\r\""[i];
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
      const size_t digit_count = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
      const std::string_view digits = body.substr(at + 1, digit_count);
      uint32_t value = 0;
      const char* end = std::from_chars(digits.begin(), digits.end(), value, 16).ptr;
      if (std::cmp_not_equal(end - digits.begin(), digit_count) || value > kLastCodePoint) {
        return InvalidArgument("`\\{}{}` is not a character", letter, ReplaceInvalidUtf8(digits));
      }
      if (IsSurrogate(value)) {
        text += fmt::format("\\u{:04x}", value);  // It has no UTF-8, but may bound a range.
      } else {
        AppendUtf8(value, text);
      }
      at += digit_count;
    } else if (letter == '\\' && body.substr(at + 1).starts_with('"')) {
      text += '\\';  // Lark takes the second backslash for the quote's.
    } else {
      text += {'\\', letter};
    }
  }
  return text;
}

}  // namespace

absl::StatusOr<LarkPattern> LarkPattern::FromLiteral(bool is_string, std::string_view body,
                                                     std::string flags) {
  ASSIGN_OR_RETURN(const std::string text, Unescape(body));
  std::ranges::sort(flags);
  flags.erase(std::unique(flags.begin(), flags.end()), flags.end());
  LarkPattern pattern = {.is_string = is_string, .flags = std::move(flags)};
  for (size_t at = 0; at < text.size(); ++at) {
    pattern.value += text[at];
    if (is_string && text.compare(at, 2, "\\\\") == 0) ++at;
  }
  return pattern;
}

absl::StatusOr<LarkPattern> LarkPattern::FromLlguidanceLiteral(bool is_string,
                                                               std::string_view body,
                                                               std::string flags) {
  if (!is_string) {
    ASSIGN_OR_RETURN(LarkPattern pattern, FromLiteral(is_string, "", std::move(flags)));
    pattern.value = WithoutOuterAnchors(body);
    return pattern;
  }
  const absl::StatusOr<json::value> text = ParseJson(fmt::format("\"{}\"", body));
  // Its strings may have `\x41` too, as Lark's do.
  if (!text.ok()) return FromLiteral(is_string, body, std::move(flags));
  return LarkPattern{
      .is_string = true, .value = std::string(text->get_string()), .flags = std::move(flags)};
}

LarkPattern LarkPattern::OfSubstrings(const std::vector<std::string>& chunks) {
  LarkPattern pattern = {.value = "(?%", .has_operator_groups = true};
  for (const std::string& chunk : chunks)
    pattern.value += LarkPattern{.is_string = true, .value = chunk}.ToRegex() + "|";
  pattern.value += ')';
  return pattern;
}

absl::StatusOr<LarkPattern> LarkPattern::FromRange(std::string_view first, std::string_view last) {
  for (const std::string_view body : {first, last}) {
    ASSIGN_OR_RETURN(const LarkPattern bound, FromLiteral(/*is_string=*/true, body, ""));
    if (bound.Length() != 1) return InvalidArgument("\"{}\" is not one character", body);
  }
  return LarkPattern{.value = fmt::format("[{}-{}]", first, last)};
}

std::optional<LarkPattern> LarkPattern::Common(std::string_view name) {
  struct Definition {
    std::string_view name;
    std::string regex;
    int64_t length_in_lark;
  };
  const std::string decimal = R"((?:[0-9]+\.[0-9]*|\.[0-9]+))";
  const std::string exponent = "(?:[eE][-+]?[0-9]+)";
  const std::string real = fmt::format("(?:{}{}?|[0-9]+{})", decimal, exponent, exponent);
  const std::string number = fmt::format("(?:{}|[0-9]+)", real);
  const Definition definitions[] = {
      {"DIGIT", "[0-9]", 5},
      {"HEXDIGIT", "[0-9A-Fa-f]", 21},
      {"INT", "[0-9]+", 10},
      {"SIGNED_INT", "[-+]?[0-9]+", 24},
      {"DECIMAL", decimal, 44},
      {"_EXP", exponent, 31},
      {"FLOAT", real, 126},
      {"SIGNED_FLOAT", "[-+]?" + real, 140},
      {"NUMBER", number, 141},
      {"SIGNED_NUMBER", "[-+]?" + number, 155},
      {"_STRING_INNER", R"([^\n]*?)", 3},
      {"_STRING_ESC_INNER", R"((?:[^\\\n]|\\[^\n])*?)", 18},
      {"ESCAPED_STRING", R"("(?:[^\\\n]|\\[^\n])*?")", 20},
      {"LCASE_LETTER", "[a-z]", 5},
      {"UCASE_LETTER", "[A-Z]", 5},
      {"LETTER", "[A-Za-z]", 15},
      {"WORD", "[A-Za-z]+", 20},
      {"CNAME", "[A-Za-z_][0-9A-Za-z_]*", 53},
      {"WS_INLINE", R"([\t ]+)", 13},
      {"WS", R"([\t\n\f\r ]+)", 12},
      {"CR", "\r", 1},
      {"LF", "\n", 1},
      {"NEWLINE", R"((?:\r?\n)+)", 12},
      {"SH_COMMENT", "#.*", 6},
      {"CPP_COMMENT", "//.*", 9},
      {"C_COMMENT", R"(/\*(?s:.*?)\*/)", 13},
      {"SQL_COMMENT", "--.*", 7},
  };
  const auto* found = std::ranges::find(definitions, name, &Definition::name);
  if (found == std::end(definitions)) return std::nullopt;
  return LarkPattern{.value = found->regex,
                     .extra_length = found->length_in_lark - std::ssize(found->regex)};
}

std::optional<LarkPattern> LarkPattern::Unicode(std::string_view name) {
  if (name == "WS_INLINE") return LarkPattern{.value = "(?:[\t \u00a0])+"};
  if (name == "WS") return LarkPattern{.value = "(?:[\t\n\f\r \u00a0])+"};
  return std::nullopt;
}

std::string LarkPattern::ToRegex() const {
  constexpr std::string_view kSpecial = "()[]{}?*+-|^$\\.&~# \t\n\r\v\f";
  std::string regex;
  for (const char byte : value) {
    if (is_string && kSpecial.find(byte) != std::string_view::npos) regex += '\\';
    regex += byte;
  }
  for (const char flag : flags) regex = fmt::format("(?{}:{})", flag, regex);
  return regex;
}

int64_t LarkPattern::Length() const { return CharacterCount(value) + extra_length; }

std::string LarkPattern::Key() const {
  return fmt::format("{} {} {} {} {}", is_string, has_operator_groups, flags, extra_length, value);
}

}  // namespace lockstep::grammar
