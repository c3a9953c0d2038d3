#include "grammar_service/frontend/lark_syntax.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/base/utf8.h"
#include "grammar_service/frontend/lark_extensions.h"
#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {
namespace {

using LarkKind = LarkExpression::Kind;

constexpr int kStepsPerLarkExpression = 20;
// Translating a nested grammar takes as much of the thread's stack as this many groups.
constexpr int kDepthPerNestedGrammar = 10;

LarkExpression Repeated(LarkExpression body, std::string text, int64_t min_count,
                        int64_t max_count) {
  LarkExpression repeat = {.kind = LarkKind::kRepeat,
                           .offset_bytes = body.offset_bytes,
                           .text = std::move(text),
                           .min_count = min_count,
                           .max_count = max_count};
  repeat.parts.push_back(std::move(body));
  return repeat;
}

LarkExpression Around(LarkKind kind, std::vector<LarkExpression> parts) {
  const size_t offset_bytes = parts[0].offset_bytes;
  return {.kind = kind, .offset_bytes = offset_bytes, .parts = std::move(parts)};
}

// What the options in brackets after a rule's name ask for.
struct RuleOptions {
  bool is_lazy = false;
  std::optional<LarkExpression> suffix;
  std::optional<LarkExpression> stop;
  int max_token_count = 0;
};

class LarkParser : public LarkExtensionParser {
 public:
  LarkParser(std::string_view text, LarkDialect dialect, int64_t max_depth, Budget& budget)
      : LarkExtensionParser(text, dialect), max_depth_(max_depth), budget_(budget) {}

  absl::StatusOr<LarkFile> ParseFile() {
    for (SkipLines(); !AtFileEnd(); SkipLines()) {
      RETURN_IF_ERROR(Take("%") ? ParseDirective() : ParseDefinition());
      SkipBlanks();
      if (!AtFileEnd() && text_[at_] != '\n') return Expected("the end of the line");
    }
    return std::move(file_);
  }

 private:
  // A nested grammar ends at its closing brace.
  bool AtFileEnd() const { return at_ == text_.size() || (first_depth_ > 0 && NextIsOneOf("}")); }

  absl::Status Define(LarkDefinition definition) {
    if (!budget_.Spend(kStepsPerLarkExpression)) return budget_.status();
    const auto [entry, is_new] =
        file_.indices.try_emplace(definition.name, file_.definitions.size());
    if (is_new) {
      file_.definitions.push_back(std::move(definition));
      return absl::OkStatus();
    }
    // Only an import's body is a bare pattern, and one may be repeated.
    const LarkExpression& body = file_.definitions[entry->second].body;
    if (body.kind == LarkKind::kPattern && body.text == definition.body.text)
      return absl::OkStatus();
    return file_.Refuse(definition.offset_bytes,
                        fmt::format("\"{}\" is defined twice", definition.name));
  }

  absl::Status ParseDefinition() {
    ASSIGN_OR_RETURN(LarkDefinition definition, ReadDefinition());
    return Define(std::move(definition));
  }

  // %override or %extend.
  absl::Status ParseChange(std::string_view directive) {
    SkipBlanks();
    ASSIGN_OR_RETURN(LarkDefinition change, ReadDefinition());
    const auto known = file_.indices.find(change.name);
    const auto refuse = [&](std::string_view why) {
      return file_.Refuse(change.offset_bytes,
                          fmt::format("cannot {} \"{}\", {}", directive, change.name, why));
    };
    if (known == file_.indices.end()) return refuse("which is not defined before");
    LarkDefinition& definition = file_.definitions[known->second];
    if (directive == "override") {
      definition = std::move(change);
      return absl::OkStatus();
    }
    LarkExpression& body = definition.body;
    if (body.kind == LarkKind::kDeclared) return refuse("which is only declared");
    if (change.parameters != definition.parameters) return refuse("which has other parameters");
    if (body.kind == LarkKind::kPattern) body = {.kind = LarkKind::kAlternatives, .parts = {body}};
    budget_.Spend(body.parts.size());
    body.parts.insert(body.parts.begin(), std::move(change.body));
    return absl::OkStatus();
  }

  absl::Status ParseDeclaration() {
    do {
      SkipBlanks();
      const size_t start = at_;
      ASSIGN_OR_RETURN(std::string name, ParseName("a terminal"));
      if (!IsLarkTerminalName(name)) return file_.Refuse(start, "a terminal's name is upper case");
      RETURN_IF_ERROR(Define({.name = std::move(name),
                              .offset_bytes = start,
                              .body = {.kind = LarkKind::kDeclared, .offset_bytes = start}}));
      SkipBlanks();
    } while (at_ < text_.size() && !NextIsOneOf("\n"));
    return absl::OkStatus();
  }

  absl::StatusOr<LarkDefinition> ReadDefinition() {
    LarkDefinition definition = {.offset_bytes = at_};
    TakeRun("!?");
    ASSIGN_OR_RETURN(definition.name, ParseName("a rule, a terminal or a directive"));
    if (!IsLarkTerminalName(definition.name) && Take("{")) {
      do {
        ASSIGN_OR_RETURN(definition.parameters.emplace_back(), ParseName("a parameter"));
      } while (Take(","));
      RETURN_IF_ERROR(Expect("}"));
    }
    RuleOptions options;
    if (!IsLarkTerminalName(definition.name) && Take("["))
      RETURN_IF_ERROR(ParseRuleOptions(options));
    if (Take(".")) {
      ASSIGN_OR_RETURN(definition.priority, ParseNumber());
    }
    RETURN_IF_ERROR(Expect(":"));
    ASSIGN_OR_RETURN(definition.body, ParseAlternatives(first_depth_));
    RETURN_IF_ERROR(ApplyOptions(options, definition));
    return definition;
  }

  absl::Status ParseRuleOptions(RuleOptions& options) {
    RETURN_IF_ERROR(RequireLlguidance());
    do {
      ASSIGN_OR_RETURN(const std::string name, ParseName("an option such as `lazy`"));
      const size_t start = at_ - name.size();
      if (name == "lazy") {
        options.is_lazy = true;
      } else if (name == "capture" || name == "stop_capture") {
        if (Take("=")) RETURN_IF_ERROR(ParseValue(first_depth_).status());
      } else if (name == "suffix" || name == "stop") {
        RETURN_IF_ERROR(Expect("="));
        ASSIGN_OR_RETURN(LarkExpression end, ParseValue(first_depth_));
        if (end.text != "\"\"") (name == "stop" ? options.stop : options.suffix) = std::move(end);
      } else if (name == "max_tokens") {
        RETURN_IF_ERROR(Expect("="));
        SkipBlanks();
        ASSIGN_OR_RETURN(options.max_token_count, ParseNumber());
        if (options.max_token_count < 1) return file_.Refuse(start, "max_tokens must be 1 or more");
      } else {
        return file_.Refuse(
            start,
            fmt::format(
                "the option {} is not supported; lazy, suffix, stop, max_tokens and capture are",
                name));
      }
    } while (Take(","));
    return Expect("]");
  }

  // Moves the rule's body into a terminal, if its options need that.
  absl::Status ApplyOptions(const RuleOptions& options, LarkDefinition& rule) {
    const bool is_lazy = options.is_lazy || options.suffix;
    if (!is_lazy && !options.stop && options.max_token_count == 0) return absl::OkStatus();
    LarkExpression body = std::move(rule.body);
    if (options.suffix) body = Around(LarkKind::kSequence, {body, *options.suffix});
    if (is_lazy) body = Around(LarkKind::kShortest, {body});
    if (options.stop) {
      const LarkExpression any = {.kind = LarkKind::kPattern,
                                  .offset_bytes = rule.offset_bytes,
                                  .pattern = {.value = "(?s:.*)"}};
      const LarkExpression stopped = Around(LarkKind::kSequence, {any, *options.stop, any});
      body = Around(LarkKind::kAnd, {body, Around(LarkKind::kNot, {stopped})});
    }
    const std::string name = fmt::format("__RULE_{}", file_.definitions.size());
    rule.body = {.kind = LarkKind::kTerminal, .offset_bytes = rule.offset_bytes, .text = name};
    rule.body = Around(LarkKind::kAlternatives, {rule.body});
    // The match of a lazy rule beats any longer match, as that of a higher priority does.
    return Define({.name = name,
                   .offset_bytes = rule.offset_bytes,
                   .priority = is_lazy ? 1 : 0,
                   .body = std::move(body),
                   .rule_name = rule.name,
                   .is_lazy = is_lazy,
                   .max_token_count = options.max_token_count});
  }

  absl::Status ParseDirective() {
    const size_t start = at_ - 1;
    const std::string_view name = TakeRun(kLowerCase);
    if (name == "import") return ParseImport(start);
    if (name == "llguidance") return ParseLlguidanceOptions();
    if (name == "declare") return ParseDeclaration();
    if (name == "override" || name == "extend") return ParseChange(name);
    if (name != "ignore") return file_.Refuse(start, fmt::format("%{} is not supported", name));
    ASSIGN_OR_RETURN(LarkExpression body, ParseAlternatives(first_depth_));
    const std::vector<LarkExpression>& first = body.parts[0].parts;
    if (body.parts.size() == 1 && first.size() == 1 && first[0].kind == LarkKind::kTerminal) {
      file_.ignored.push_back(first[0]);
      return absl::OkStatus();
    }
    const std::string terminal = fmt::format("__IGNORE_{}", file_.ignored.size());
    file_.ignored.push_back({.kind = LarkKind::kTerminal, .offset_bytes = start, .text = terminal});
    return Define({.name = terminal, .offset_bytes = start, .body = std::move(body)});
  }

  absl::Status ParseImport(size_t start) {
    SkipBlanks();
    const std::string_view library = TakeRun(kLowerCase);
    if (library != "common" && library != "unicode") {
      return file_.Refuse(start, "%import is supported only for Lark's `common` and `unicode`");
    }
    const bool is_list = Take("(");
    if (!is_list) RETURN_IF_ERROR(Expect("."));
    do {
      SkipBlanks();
      const size_t offset_bytes = at_;
      ASSIGN_OR_RETURN(const std::string source, ParseName("a terminal"));
      std::optional<LarkPattern> pattern =
          library == "common" ? LarkPattern::Common(source) : LarkPattern::Unicode(source);
      if (!pattern)
        return file_.Refuse(offset_bytes, fmt::format("`{}` has no \"{}\"", library, source));
      std::string name = source;
      if (!is_list && Take("->")) {
        ASSIGN_OR_RETURN(name, ParseName("a terminal"));
        if (!IsLarkTerminalName(name))
          return file_.Refuse(start, "a terminal's name is upper case");
      }
      RETURN_IF_ERROR(Define({.name = name,
                              .offset_bytes = offset_bytes,
                              .body = {.kind = LarkKind::kPattern,
                                       .offset_bytes = offset_bytes,
                                       .text = source,
                                       .pattern = *std::move(pattern)}}));
    } while (is_list && Take(","));
    return is_list ? Expect(")") : absl::OkStatus();
  }

  absl::Status CheckDepth(int depth) {
    if (!budget_.Spend(kStepsPerLarkExpression)) return budget_.status();
    if (depth <= max_depth_) return absl::OkStatus();
    return ResourceExhausted("{}: groups nest deeper than the limit of {} (max_nesting_depth)",
                             file_.LocationOf(at_), max_depth_);
  }

  absl::StatusOr<LarkExpression> ParseAlternatives(int depth) {
    LarkExpression alternatives = {.kind = LarkKind::kAlternatives, .offset_bytes = at_};
    do {
      LarkExpression operands = {.kind = LarkKind::kAnd, .offset_bytes = at_};
      do {
        ASSIGN_OR_RETURN(operands.parts.emplace_back(), ParseSequence(depth));
      } while (Take("&"));
      if (operands.parts.size() > 1) RETURN_IF_ERROR(RequireLlguidance());
      alternatives.parts.push_back(
          std::move(operands.parts.size() > 1 ? operands : operands.parts[0]));
      if (Take("->")) {
        RETURN_IF_ERROR(ParseName("an alias").status());
        ++alternatives.parts.back().level_count;
      }
    } while (TakeBar());
    return alternatives;
  }

  absl::StatusOr<LarkExpression> ParseSequence(int depth) {
    RETURN_IF_ERROR(CheckDepth(depth));
    LarkExpression sequence;
    for (SkipBlanks(); !AtFileEnd() && !NextIsOneOf("\n|&)]-"); SkipBlanks()) {
      const bool is_negated = Take("~");
      if (is_negated) RETURN_IF_ERROR(RequireLlguidance());
      ASSIGN_OR_RETURN(LarkExpression atom, ParseAtom(depth));
      if (is_negated) {
        LarkExpression negation = {.kind = LarkKind::kNot, .offset_bytes = atom.offset_bytes};
        negation.parts.push_back(std::move(atom));
        atom = std::move(negation);
      }
      ASSIGN_OR_RETURN(sequence.parts.emplace_back(), ParseOperator(std::move(atom)));
    }
    return sequence;
  }

  // Whether the mark comes next with a count after it. `~` also negates, and `{` also opens a
  // template's arguments.
  bool IsAtCounts(char mark) {
    SkipBlanks();
    if (!Rest().starts_with(mark)) return false;
    const size_t next = text_.find_first_not_of(" \t", at_ + 1);
    return next != std::string_view::npos &&
           std::string_view("0123456789,+-").find(text_[next]) != std::string_view::npos;
  }

  absl::StatusOr<LarkExpression> ParseOperator(LarkExpression atom) {
    if (Take("?")) return Repeated(std::move(atom), "?", 0, 1);
    if (Take("*")) return Repeated(std::move(atom), "*", 0, kUnbounded);
    if (Take("+")) return Repeated(std::move(atom), "+", 1, kUnbounded);
    const bool is_braced = IsAtCounts('{');
    if (!is_braced && !IsAtCounts('~')) return atom;
    if (is_braced) RETURN_IF_ERROR(RequireLlguidance());
    const size_t start = at_++;
    const auto parse_count = [&](std::string_view mark_if_absent, int64_t if_absent) {
      SkipBlanks();
      return is_braced && NextIsOneOf(mark_if_absent) ? if_absent : ParseNumber();
    };
    ASSIGN_OR_RETURN(const int64_t min_count, parse_count(",", 0));
    const bool is_range = Take(is_braced ? "," : "..");
    ASSIGN_OR_RETURN(const int64_t max_count, is_range ? parse_count("}", kUnbounded) : min_count);
    if (is_braced) RETURN_IF_ERROR(Expect("}"));
    if (min_count < 0 || max_count < min_count) {
      return file_.Refuse(start,
                          fmt::format("{} to {} is not a range of counts", min_count, max_count));
    }
    std::string text = !is_range                 ? fmt::format("{{{}}}", min_count)
                       : max_count == kUnbounded ? fmt::format("{{{},}}", min_count)
                                                 : fmt::format("{{{},{}}}", min_count, max_count);
    return Repeated(std::move(atom), std::move(text), min_count, max_count);
  }

  absl::StatusOr<LarkExpression> ParseAtom(int depth) {
    const bool is_optional = Take("[");
    if (!is_optional && !Take("(")) return ParseValue(depth);
    ASSIGN_OR_RETURN(LarkExpression group, ParseAlternatives(depth + 1));
    RETURN_IF_ERROR(Expect(is_optional ? "]" : ")"));
    if (is_optional) return Repeated(std::move(group), "?", 0, 1);
    return group;
  }

  absl::StatusOr<LarkExpression> ParseValue(int depth) {
    RETURN_IF_ERROR(CheckDepth(depth));
    SkipBlanks();
    if (NextIsOneOf("\"/")) return ParseLiteral();
    if (NextIsOneOf("<")) return ParseSpecialToken();
    if (Take("%json")) return ParseSchema();
    if (const bool is_regex = Take("%regex"); is_regex || Take("%lark")) {
      SkipBlanks();
      if (NextIsOneOf("[\""))
        return ParseQuoted(is_regex ? LarkKind::kQuotedRegex : LarkKind::kQuotedGrammar);
      return is_regex ? ParseSubstring() : ParseNested(depth);
    }
    if (NextIsOneOf("%")) {
      const size_t start = at_++;
      return file_.Refuse(start, fmt::format("%{} is not supported here", TakeRun(kLowerCase)));
    }
    LarkExpression value = {.offset_bytes = at_, .level_count = 2};
    ASSIGN_OR_RETURN(value.text, ParseName("a name, a string, a pattern or a group"));
    value.kind = IsLarkTerminalName(value.text) ? LarkKind::kTerminal : LarkKind::kRule;
    if (value.kind == LarkKind::kRule && !IsAtCounts('{') && Take("{")) {
      do {
        ASSIGN_OR_RETURN(value.parts.emplace_back(), ParseValue(depth + 1));
      } while (Take(","));
      RETURN_IF_ERROR(Expect("}"));
    }
    return value;
  }

  absl::StatusOr<LarkExpression> ParseNested(int depth) {
    RETURN_IF_ERROR(RequireLlguidance());
    LarkExpression grammar = {.kind = LarkKind::kNestedGrammar, .offset_bytes = at_};
    RETURN_IF_ERROR(Expect("{"));
    LarkParser parser(text_, file_.dialect, max_depth_, budget_);
    parser.at_ = at_;
    parser.first_depth_ = depth + kDepthPerNestedGrammar;
    ASSIGN_OR_RETURN(LarkFile nested, parser.ParseFile());
    at_ = parser.at_;
    RETURN_IF_ERROR(Expect("}"));
    grammar.nested = std::make_shared<const LarkFile>(std::move(nested));
    return grammar;
  }

  absl::StatusOr<LarkExpression> ParseLiteral() {
    const size_t start = at_;
    const bool is_string = NextIsOneOf("\"");
    ASSIGN_OR_RETURN(const std::string_view body, ParseDelimited());
    std::string flags;
    while (NextIsOneOf(is_string ? "i" : "imslux") && !(is_string && !flags.empty()))
      flags += text_[at_++];
    if (body.find('\n') != std::string_view::npos && flags.find('x') == std::string::npos) {
      return file_.Refuse(start, "this `/` is not closed on its line, and has no `x` flag");
    }
    absl::StatusOr<LarkPattern> pattern =
        file_.dialect == LarkDialect::kLark
            ? LarkPattern::FromLiteral(is_string, body, flags)
            : LarkPattern::FromLlguidanceLiteral(is_string, body, flags);
    // Lark refuses an empty string, and Rust's escapes.
    if (body.empty() || (!pattern.ok() && !is_string)) RETURN_IF_ERROR(RequireLlguidance());
    size_t end = at_;
    if (pattern.ok() && is_string && Take("..")) {
      SkipBlanks();
      if (!NextIsOneOf("\"")) return Expected("a string");
      ASSIGN_OR_RETURN(const std::string_view last, ParseDelimited());
      pattern = LarkPattern::FromRange(body, last);
      end = at_;
    }
    if (!pattern.ok()) return file_.Refuse(start, Message(pattern.status()));
    return LarkExpression{.kind = LarkKind::kPattern,
                          .offset_bytes = start,
                          .text = std::string(text_.substr(start, end - start)),
                          .pattern = *std::move(pattern)};
  }

  int64_t max_depth_;
  Budget& budget_;
  int first_depth_ = 0;  // Above 0 in a nested grammar.
};

}  // namespace

std::string LarkFile::LocationOf(size_t offset_bytes) const {
  return LineAndColumn(text, offset_bytes);
}

absl::Status LarkFile::Refuse(size_t offset_bytes, std::string_view why) const {
  return InvalidArgument("{}: {}", LocationOf(offset_bytes), why);
}

const LarkDefinition* LarkFile::Find(std::string_view name) const {
  const auto found = indices.find(name);
  return found == indices.end() ? nullptr : &definitions[found->second];
}

bool IsLarkTerminalName(std::string_view name) {
  return std::ranges::any_of(name, absl::ascii_isupper);
}

absl::StatusOr<LarkFile> ParseLark(std::string_view text, LarkDialect dialect, int64_t max_depth,
                                   Budget& budget) {
  return LarkParser(text, dialect, max_depth, budget).ParseFile();
}

}  // namespace lockstep::grammar
