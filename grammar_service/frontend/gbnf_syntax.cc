#include "grammar_service/frontend/gbnf_syntax.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "common/base/utf8.h"
#include "grammar_service/frontend/gbnf_dispatch.h"
#include "grammar_service/regex/char_set.h"

namespace lockstep::grammar {
namespace {

using GbnfKind = GbnfExpression::Kind;

constexpr int kStepsPerGbnfExpression = 20;
constexpr std::string_view kTokenCall = "Token(";
constexpr size_t kMaxDottedNameSizeBytes = 128;
constexpr std::string_view kNameBytes =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";

class GbnfParser {
 public:
  GbnfParser(std::string_view text, int64_t max_depth, TermPool& terms, Budget& budget)
      : text_(text), max_depth_(max_depth), terms_(terms), budget_(budget) {}

  absl::StatusOr<GbnfFile> ParseFile() {
    FindDottedNames();
    for (SkipSpace(); !AtEnd(); SkipSpace()) {
      const std::string_view name = TakeName();
      if (name.empty()) return Expected("a rule's name");
      if (IsAtRuleOptions()) return Refuse(at_, "a rule's options are not supported");
      if (!TakeMark("::=")) return Expected("`::=`");
      ASSIGN_OR_RETURN(GbnfExpression body, ParseAlternatives(0));
      // XGrammar notes what follows a rule, to speed up its masks. That changes no text.
      if (TakeMark("(=")) {
        RETURN_IF_ERROR(ParseAlternatives(0).status());
        if (!TakeMark(")")) return Expected("`)`");
      }
      const auto [entry, is_new] = indices_.try_emplace(name, file_.rules.size());
      if (is_new) file_.rules.emplace_back();
      file_.rules[entry->second] = {name, std::move(body)};
    }
    for (GbnfRule& rule : file_.rules) RETURN_IF_ERROR(Resolve(rule.name, rule.body));
    const auto root = indices_.find("root");
    if (root == indices_.end()) return InvalidArgument("the grammar has no rule \"root\"");
    file_.root = root->second;
    return std::move(file_);
  }

 private:
  bool AtEnd() const { return at_ == text_.size(); }
  std::string_view Rest() const { return text_.substr(at_); }
  std::string_view Since(size_t start) const { return text_.substr(start, at_ - start); }
  bool Take(std::string_view mark) {
    if (!Rest().starts_with(mark)) return false;
    at_ += mark.size();
    return true;
  }
  void SkipSpace() {
    while (true) {
      at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
      if (!Take("#")) return;
      at_ = std::min(text_.find_first_of("\r\n", at_), text_.size());
    }
  }
  // Consumes whitespace and the mark, or nothing at all if the mark does not come next.
  bool TakeMark(std::string_view mark) {
    const size_t start = at_;
    SkipSpace();
    if (Take(mark)) return true;
    at_ = start;
    return false;
  }
  // In llama.cpp, `a.b` is two rules with any character between them. So it is one name only if the
  // grammar defines it.
  bool IsAtDotInName(size_t start) const {
    if (text_[at_] != '.' || dotted_names_.empty()) return false;
    const std::string_view rest = text_.substr(start, kMaxDottedNameSizeBytes);
    return dotted_names_.contains(rest.substr(0, rest.find_first_not_of(kNameBytes)));
  }
  void FindDottedNames() {
    for (size_t mark = text_.find("::="); mark != std::string_view::npos && mark > 0;
         mark = text_.find("::=", mark + 1)) {
      const size_t end = text_.find_last_not_of(" \t", mark - 1) + 1;
      const size_t start = text_.substr(0, end).find_last_not_of(kNameBytes) + 1;
      const std::string_view name = text_.substr(start, end - start);
      if (name.find('.') != std::string_view::npos) dotted_names_.insert(name);
    }
  }
  std::string_view TakeName() {
    const size_t start = at_;
    while (!AtEnd() && (std::isalnum(static_cast<uint8_t>(text_[at_])) != 0 || text_[at_] == '-' ||
                        text_[at_] == '_' || IsAtDotInName(start))) {
      ++at_;
    }
    return Since(start);
  }
  bool IsAtRuleOptions() const {
    return Rest().starts_with("[max_chars=") || Rest().starts_with("[max_tokens=");
  }
  // A rule goes on, over any number of lines, until the next one starts.
  bool AtSequenceEnd() {
    const size_t start = at_;
    SkipSpace();
    const bool is_end = AtEnd() || Take("|") || Take(")") || Take("(=") ||
                        (!TakeName().empty() && (TakeMark("::=") || IsAtRuleOptions()));
    at_ = start;
    return is_end;
  }

  absl::Status Refuse(size_t offset_bytes, std::string_view why) const {
    return InvalidArgument("{}: {}", LineAndColumn(text_, offset_bytes), why);
  }
  absl::Status Expected(std::string_view what) {
    at_ = std::min(text_.find_first_not_of(" \t", at_), text_.size());
    const std::string_view rest =
        Rest().substr(0, std::min<size_t>(Rest().find_first_of("\r\n"), 20));
    const std::string found = rest.empty()
                                  ? "the end of the line"
                                  : fmt::format("`{}`", rest.substr(0, WholeUtf8Size(rest)));
    return Refuse(at_, fmt::format("expected {}, but found {}", what, found));
  }
  absl::Status CheckDepth(int64_t depth) {
    if (!budget_.Spend(kStepsPerGbnfExpression)) return budget_.status();
    if (depth <= max_depth_) return absl::OkStatus();
    return ResourceExhausted("{}: groups nest deeper than the limit of {} (max_nesting_depth)",
                             LineAndColumn(text_, at_), max_depth_);
  }

  absl::Status Resolve(std::string_view rule_name, GbnfExpression& expression) {
    for (GbnfExpression& part : expression.parts) RETURN_IF_ERROR(Resolve(rule_name, part));
    if (expression.kind != GbnfKind::kRule) return absl::OkStatus();
    const auto found = indices_.find(expression.source);
    if (found == indices_.end()) {
      return InvalidArgument("rule \"{}\", {}: \"{}\" is not defined", rule_name,
                             LineAndColumn(text_, expression.source.data() - text_.data()),
                             expression.source);
    }
    expression.rule = found->second;
    return absl::OkStatus();
  }

  absl::StatusOr<GbnfExpression> ParseAlternatives(int depth) {
    GbnfExpression alternatives = {.kind = GbnfKind::kAlternatives};
    do {
      RETURN_IF_ERROR(CheckDepth(depth));
      GbnfExpression& sequence = alternatives.parts.emplace_back();
      size_t start = at_;
      while (!AtSequenceEnd()) {
        SkipSpace();
        if (sequence.parts.empty()) start = at_;
        ASSIGN_OR_RETURN(sequence.parts.emplace_back(), ParseItem(depth));
      }
      sequence.source = Since(start);
    } while (TakeMark("|"));
    alternatives.source = Since(alternatives.parts[0].source.data() - text_.data());
    return alternatives;
  }

  absl::StatusOr<GbnfExpression> ParseItem(int depth) {
    const size_t start = at_;
    const bool is_negated = Take("!");
    ASSIGN_OR_RETURN(GbnfExpression item, is_negated ? ParseExcludedTokens() : ParseAtom(depth));
    item.source = Since(start);
    for (int operator_count = 0;; ++operator_count) {
      RETURN_IF_ERROR(CheckDepth(depth));
      GbnfExpression repeat = {.kind = GbnfKind::kRepeat, .max_count = kUnbounded};
      if (TakeMark("+")) {
        repeat.min_count = 1;
      } else if (TakeMark("?")) {
        repeat.max_count = 1;
      } else if (TakeMark("{")) {
        RETURN_IF_ERROR(ParseCounts(repeat));
      } else if (!TakeMark("*")) {
        repeat.max_count = -1;
      }
      if (is_negated && operator_count == 0 &&
          (repeat.min_count > 1 || repeat.max_count != kUnbounded)) {
        return Refuse(start, "a token after `!` is supported only before `*` or `+`");
      }
      if (repeat.max_count < 0) return item;
      repeat.source = Since(start);
      // A third operator in a row would deepen the tree without a group to count it.
      if (operator_count == 2) return Refuse(at_ - 1, "more than two repeats in a row need `( )`");
      repeat.parts.push_back(std::move(item));
      item = std::move(repeat);
    }
  }

  absl::StatusOr<int64_t> ParseNumber() {
    SkipSpace();
    uint32_t number = 0;
    const auto [end, error] =
        std::from_chars(text_.data() + at_, text_.data() + text_.size(), number);
    if (error != std::errc()) return Expected("a number of up to nine digits");
    at_ = end - text_.data();
    return number;
  }

  absl::Status ParseCounts(GbnfExpression& repeat) {
    const size_t start = at_ - 1;
    ASSIGN_OR_RETURN(repeat.min_count, ParseNumber());
    repeat.max_count = repeat.min_count;
    if (TakeMark(",")) {
      repeat.max_count = kUnbounded;
      if (TakeMark("-1") && !Rest().starts_with('}')) return Expected("`}`");
      if (TakeMark("}")) return absl::OkStatus();
      ASSIGN_OR_RETURN(repeat.max_count, ParseNumber());
    }
    if (!TakeMark("}")) return Expected("`}`");
    if (repeat.min_count <= repeat.max_count) return absl::OkStatus();
    return Refuse(start, fmt::format("`{}` has its larger count first", Since(start)));
  }

  absl::StatusOr<GbnfExpression> ParseAtom(int depth) {
    const size_t start = at_;
    if (Take("\"")) {
      ASSIGN_OR_RETURN(const std::string text, ParseStringBody(start));
      return GbnfExpression{.kind = GbnfKind::kText, .term = terms_.Literal(text)};
    }
    if (Take("[")) return ParseClass(start);
    if (Take(".")) return AnyOf(~CharSet());
    if (Rest().starts_with('<')) return ParseTokens();
    if (Take("(")) {
      ASSIGN_OR_RETURN(GbnfExpression group, ParseAlternatives(depth + 1));
      if (!TakeMark(")")) return Refuse(start, "this `(` is never closed");
      return group;
    }
    if (Take("TagDispatch(")) return ParseDispatch();
    if (Rest().size() > kTokenCall.size() && Rest().starts_with(kTokenCall) &&
        std::isdigit(static_cast<uint8_t>(Rest()[kTokenCall.size()])) != 0) {
      at_ += kTokenCall.size();
      return ParseTokenIds(start, ")");
    }
    if (TakeName().empty()) return Expected("a name, a string, a class or a group");
    return GbnfExpression{.kind = GbnfKind::kRule};
  }

  absl::StatusOr<std::string> ParseQuoted() {
    if (!TakeMark("\"")) return Expected("a string");
    return ParseStringBody(at_ - 1);
  }

  // XGrammar's TagDispatch(("<a>", rule), loop_after_dispatch=true, excludes=("b")).
  absl::StatusOr<GbnfExpression> ParseDispatch() {
    Dispatch dispatch;
    for (; !TakeMark(")"); TakeMark(",")) {
      if (!budget_.Spend(kStepsPerGbnfExpression)) return budget_.status();
      if (TakeMark("(")) {
        ASSIGN_OR_RETURN(std::string trigger, ParseQuoted());
        if (trigger.empty() || !TakeMark(",")) return Expected("a trigger, `,` and a rule");
        SkipSpace();
        dispatch.cases.push_back(
            {std::move(trigger), {.kind = GbnfKind::kRule, .source = TakeName()}});
        if (!TakeMark(")")) return Expected("`)`");
      } else if (TakeMark("excludes=(")) {
        for (; !TakeMark(")"); TakeMark(",")) {
          ASSIGN_OR_RETURN(dispatch.excludes.emplace_back(), ParseQuoted());
        }
      } else if (TakeMark("loop_after_dispatch=false")) {
        dispatch.repeats = false;
      } else if (!TakeMark("loop_after_dispatch=true")) {
        SkipSpace();
        return Expected("a trigger with its rule, `loop_after_dispatch` or `excludes`");
      }
    }
    return ExpressionOf(std::move(dispatch), terms_);
  }

  GbnfExpression AnyOf(const CharSet& characters) {
    budget_.Spend(100 + 10 * characters.ranges().size());
    return {.kind = GbnfKind::kText, .term = characters.ToTerm(terms_)};
  }

  // `opening` is the offset of the enclosing quote or bracket.
  absl::StatusOr<char32_t> ParseCharacter(size_t opening) {
    const size_t start = at_;
    const bool is_escaped = Take("\\");
    if (AtEnd()) return Refuse(opening, fmt::format("this `{}` is never closed", text_[opening]));
    const Utf8Character character = DecodeUtf8(Rest());
    at_ += character.size_bytes;
    const char32_t letter = character.code_point;
    if (!is_escaped || (letter < 0x80 && std::ispunct(static_cast<int>(letter)) != 0))
      return letter;
    if (const size_t i = std::u32string_view(U"0abtnvfre").find(letter); i != std::string::npos)
      return U"\0\a\b\t\n\v\f\r\x1B"[i];
    if (letter != 'x' && letter != 'u' && letter != 'U')
      return Refuse(start, fmt::format("`{}` is not an escape", Since(start)));
    const size_t digit_count = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    const std::string_view digits = Rest().substr(0, digit_count);
    uint32_t value = 0;
    const size_t size =
        std::from_chars(digits.begin(), digits.end(), value, 16).ptr - digits.begin();
    at_ += size;
    if (size < digit_count || value > kLastCodePoint)
      return Refuse(start, fmt::format("`{}` is not a character", Since(start)));
    return value;
  }

  absl::StatusOr<std::string> ParseStringBody(size_t start) {
    std::string text;
    while (!Take("\"")) {
      const size_t offset_bytes = at_;
      ASSIGN_OR_RETURN(const char32_t character, ParseCharacter(start));
      if (IsSurrogate(character))
        return Refuse(offset_bytes, fmt::format("`{}` is not a character", Since(offset_bytes)));
      AppendUtf8(character, text);
    }
    return text;
  }

  absl::StatusOr<GbnfExpression> ParseClass(size_t start) {
    const bool is_negated = Take("^");
    std::vector<CharSet::Range> ranges;
    while (!Take("]")) {
      const size_t offset_bytes = at_;
      ASSIGN_OR_RETURN(const char32_t first, ParseCharacter(start));
      const bool is_range = !Rest().starts_with("-]") && Take("-");
      ASSIGN_OR_RETURN(const char32_t last, is_range ? ParseCharacter(start) : first);
      if (last < first)
        return Refuse(offset_bytes,
                      fmt::format("`{}` is not a range of characters", Since(offset_bytes)));
      ranges.push_back({first, last});
    }
    if (ranges.empty() && !is_negated) return Refuse(start, "this class lists no character");
    const CharSet listed(std::move(ranges));
    return AnyOf(is_negated ? ~listed : listed);
  }

  // <name>, or <[1,5-7]>.
  absl::StatusOr<GbnfExpression> ParseTokens() {
    const size_t start = at_;
    GbnfExpression tokens = {.kind = GbnfKind::kAlternatives};
    if (!Take("<[")) {
      const size_t end = text_.find_first_of(">\r\n", start);
      if (!Rest().starts_with('<') || end == std::string_view::npos || text_[end] != '>')
        return Expected("a special token such as <think> or <[123]>");
      at_ = end + 1;
      tokens.parts.push_back({.kind = GbnfKind::kSpecialToken, .token = std::string(Since(start))});
      return tokens;
    }
    return ParseTokenIds(start, "]>");
  }

  absl::StatusOr<GbnfExpression> ParseTokenIds(size_t start, std::string_view closer) {
    GbnfExpression tokens = {.kind = GbnfKind::kAlternatives};
    do {
      ASSIGN_OR_RETURN(const int64_t first, ParseNumber());
      ASSIGN_OR_RETURN(const int64_t last, Take("-") ? ParseNumber() : first);
      if (last < first) return Refuse(start, "this range of tokens has its larger id first");
      if (!budget_.Spend(10 * kStepsPerGbnfExpression * (last - first + 1)))
        return budget_.status();
      for (int64_t id = first; id <= last; ++id)
        tokens.parts.push_back(
            {.kind = GbnfKind::kSpecialToken, .token = fmt::format("<[{}]>", id)});
    } while (Take(","));
    if (!Take(closer)) return Expected(fmt::format("`{}`", closer));
    return tokens;
  }

  // No special token matches as text, so a run of other tokens is a run of any characters.
  absl::StatusOr<GbnfExpression> ParseExcludedTokens() {
    ASSIGN_OR_RETURN(const GbnfExpression tokens, ParseTokens());
    for (const GbnfExpression& part : tokens.parts) file_.excluded_tokens.push_back(part.token);
    return AnyOf(~CharSet());
  }

  std::string_view text_;
  int64_t max_depth_;
  TermPool& terms_;
  Budget& budget_;
  size_t at_ = 0;
  GbnfFile file_;
  absl::flat_hash_map<std::string_view, size_t> indices_;
  absl::flat_hash_set<std::string_view> dotted_names_;
};

}  // namespace

absl::StatusOr<GbnfFile> ParseGbnf(std::string_view text, int64_t max_depth, TermPool& terms,
                                   Budget& budget) {
  return GbnfParser(text, max_depth, terms, budget).ParseFile();
}

}  // namespace lockstep::grammar
