#include "grammar_service/frontend/lark_syntax.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "common/base/utf8.h"
#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {
namespace {

using LarkKind = LarkExpression::Kind;

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kLowerCase = "abcdefghijklmnopqrstuvwxyz";
constexpr std::string_view kUpperCase = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
constexpr int kStepsPerLarkExpression = 20;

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

class LarkParser {
 public:
  LarkParser(std::string_view text, int64_t max_depth, Budget& budget)
      : text_(text), file_{.text = text}, max_depth_(max_depth), budget_(budget) {}

  absl::StatusOr<LarkFile> ParseFile() {
    for (SkipLines(); at_ < text_.size(); SkipLines()) {
      RETURN_IF_ERROR(Take("%") ? ParseDirective() : ParseDefinition());
      SkipBlanks();
      if (at_ < text_.size() && text_[at_] != '\n') return Expected("the end of the line");
    }
    return std::move(file_);
  }

 private:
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
    while (NextIsOneOf(letters) || NextIsOneOf(kDigits) || NextIsOneOf("_")) ++at_;
    return std::string(text_.substr(start, at_ - start));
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
    if (Take(".")) {
      ASSIGN_OR_RETURN(definition.priority, ParseNumber());
    }
    RETURN_IF_ERROR(Expect(":"));
    ASSIGN_OR_RETURN(definition.body, ParseAlternatives(0));
    return definition;
  }

  absl::Status ParseDirective() {
    const size_t start = at_ - 1;
    const std::string_view name = TakeRun(kLowerCase);
    if (name == "import") return ParseImport(start);
    if (name == "declare") return ParseDeclaration();
    if (name == "override" || name == "extend") return ParseChange(name);
    if (name != "ignore") return file_.Refuse(start, fmt::format("%{} is not supported", name));
    ASSIGN_OR_RETURN(LarkExpression body, ParseAlternatives(0));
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
      RETURN_IF_ERROR(CheckDepth(depth));
      LarkExpression& sequence = alternatives.parts.emplace_back();
      for (SkipBlanks(); at_ < text_.size() && !NextIsOneOf("\n|)]-"); SkipBlanks()) {
        ASSIGN_OR_RETURN(LarkExpression atom, ParseAtom(depth));
        ASSIGN_OR_RETURN(sequence.parts.emplace_back(), ParseOperator(std::move(atom)));
      }
      if (Take("->")) {
        RETURN_IF_ERROR(ParseName("an alias").status());
        ++sequence.level_count;
      }
    } while (TakeBar());
    return alternatives;
  }

  absl::StatusOr<LarkExpression> ParseOperator(LarkExpression atom) {
    if (Take("?")) return Repeated(std::move(atom), "?", 0, 1);
    if (Take("*")) return Repeated(std::move(atom), "*", 0, kUnbounded);
    if (Take("+")) return Repeated(std::move(atom), "+", 1, kUnbounded);
    if (!Take("~")) return atom;
    const size_t start = at_ - 1;
    ASSIGN_OR_RETURN(const int64_t min_count, ParseNumber());
    const bool is_range = Take("..");
    ASSIGN_OR_RETURN(const int64_t max_count, is_range ? ParseNumber() : min_count);
    if (min_count < 0 || max_count < min_count) {
      return file_.Refuse(start,
                          fmt::format("{} to {} is not a range of counts", min_count, max_count));
    }
    std::string text = is_range ? fmt::format("{{{},{}}}", min_count, max_count)
                                : fmt::format("{{{}}}", min_count);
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
    if (NextIsOneOf("%")) {
      const size_t start = at_++;
      return file_.Refuse(start, fmt::format("%{} is not supported here", TakeRun(kLowerCase)));
    }
    LarkExpression value = {.offset_bytes = at_, .level_count = 2};
    ASSIGN_OR_RETURN(value.text, ParseName("a name, a string, a pattern or a group"));
    value.kind = IsLarkTerminalName(value.text) ? LarkKind::kTerminal : LarkKind::kRule;
    if (value.kind == LarkKind::kRule && Take("{")) {
      do {
        ASSIGN_OR_RETURN(value.parts.emplace_back(), ParseValue(depth + 1));
      } while (Take(","));
      RETURN_IF_ERROR(Expect("}"));
    }
    return value;
  }

  absl::Status ParseSchemaOptions(LarkExpression& schema) {
    do {
      ASSIGN_OR_RETURN(const std::string name,
                       ParseName("an option such as `arguments` or `lenient`"));
      if (name == "arguments" || name == "lenient") {
        (name == "arguments" ? schema.is_arguments : schema.lenient) = true;
      } else if (name == "tagged" || name == "gemma" || name == "python") {
        schema.notation = name == "tagged"  ? Notation::kTagged
                          : name == "gemma" ? Notation::kGemma
                                            : Notation::kPython;
        schema.is_arguments = true;
      } else {
        return file_.Refuse(
            at_ - name.size(),
            fmt::format(
                R"("{}" is not an option of %json; "arguments", "lenient", "tagged", "gemma" and "python" are)",
                name));
      }
    } while (Take(","));
    return Expect("]");
  }

  // Only finds where the JSON object ends. Its contents are parsed later, as a schema.
  absl::StatusOr<LarkExpression> ParseSchema() {
    LarkExpression schema = {.kind = LarkKind::kSchema};
    if (Take("[")) RETURN_IF_ERROR(ParseSchemaOptions(schema));
    SkipLines();
    if (!NextIsOneOf("{")) return Expected("a JSON Schema in braces");
    const size_t start = at_;
    for (int64_t depth = 0; at_ < text_.size();) {
      if (NextIsOneOf("\"")) {
        RETURN_IF_ERROR(ParseDelimited().status());
        continue;
      }
      const char byte = text_[at_++];
      if (byte == '{') ++depth;
      if (byte == '}' && --depth == 0) {
        schema.offset_bytes = start;
        schema.text = text_.substr(start, at_ - start);
        return schema;
      }
    }
    return file_.Refuse(start, "this `{` is never closed");
  }

  absl::StatusOr<LarkExpression> ParseSpecialToken() {
    const size_t start = at_;
    const size_t end = text_.find_first_of("> \t\r\n", start);
    if (end == std::string_view::npos || text_[end] != '>' || end == start + 1) {
      return Expected("a special token such as <|name|> or <[123]>");
    }
    at_ = end + 1;
    return LarkExpression{.kind = LarkKind::kSpecialToken,
                          .offset_bytes = start,
                          .text = std::string(text_.substr(start, at_ - start))};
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
    absl::StatusOr<LarkPattern> pattern = LarkPattern::FromLiteral(is_string, body, flags);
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

  std::string_view text_;
  LarkFile file_;
  int64_t max_depth_;
  Budget& budget_;
  size_t at_ = 0;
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
  return name.find_first_of(kUpperCase) != std::string_view::npos;
}

absl::StatusOr<LarkFile> ParseLark(std::string_view text, int64_t max_depth, Budget& budget) {
  return LarkParser(text, max_depth, budget).ParseFile();
}

}  // namespace lockstep::grammar
