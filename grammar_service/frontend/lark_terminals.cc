#include "grammar_service/frontend/lark_terminals.h"

#include <algorithm>
#include <cctype>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "grammar_service/schema/json_schema.h"

namespace lockstep::grammar {
namespace {

using LarkKind = LarkExpression::Kind;

constexpr size_t kMaxShownPatternBytes = 60;

// Lark knows brackets by their names, which are also those that it gives the bare strings.
constexpr std::pair<std::string_view, int> kBrackets[] = {
    {"LPAR", 1},   {"LSQB", 1},   {"LBRACE", 1}, {"RPAR", -1},   {"RSQB", -1},   {"RBRACE", -1},
    {"MARK (", 1}, {"MARK [", 1}, {"MARK {", 1}, {"MARK )", -1}, {"MARK ]", -1}, {"MARK }", -1}};

void ListPatterns(const LarkExpression& expression, int level,
                  std::vector<std::pair<int, const LarkExpression*>>& patterns) {
  if (expression.kind == LarkKind::kPattern) patterns.emplace_back(level, &expression);
  for (const LarkExpression& part : expression.parts) {
    ListPatterns(part, level + expression.level_count, patterns);
  }
}

// Returns the name of an anonymous string. Lark names a word after itself, and punctuation in
// English. Here a punctuation name only has to sort before the `__ANON` names. Returns an empty
// name for any other string.
std::string NameOfString(std::string text) {
  const auto is_word = [](unsigned char byte) {
    return std::isalnum(byte) != 0 || byte == '_' || byte >= 0x80;
  };
  const auto first = static_cast<unsigned char>(text[0]);
  if (text == "\r\n" ||
      (text.size() == 1 && (std::ispunct(first) != 0 || std::isspace(first) != 0))) {
    return "MARK " + text;
  }
  if (std::isdigit(first) != 0 || !std::ranges::all_of(text, is_word)) return "";
  for (char& byte : text) byte = static_cast<char>(std::toupper(static_cast<unsigned char>(byte)));
  return text;
}

// Whether its characters outside ASCII are at most those that are other cases of i, s and k.
bool IsAsciiButForCase(const Regex& regex) {
  const CharSet known =
      CharSet(0, 0x7F) | CharSet(0x130, 0x131) | CharSet(0x17F, 0x17F) | CharSet(0x212A, 0x212A);
  return (regex.characters & ~known).empty() && std::ranges::all_of(regex.parts, IsAsciiButForCase);
}

bool IsMeantAsAscii(const LarkPattern& pattern, const Regex& regex) {
  const std::string text = pattern.ToRegex();
  return text.find("(?i") != std::string::npos && std::ranges::all_of(text, absl::ascii_isascii) &&
         IsAsciiButForCase(regex);
}

void Append(const LarkPattern& part, LarkPattern& whole) {
  whole.value += part.ToRegex();
  whole.extra_length += part.extra_length;
  whole.has_operator_groups |= part.has_operator_groups;
}

LarkPattern ComposeOperator(LarkKind kind, const std::vector<LarkPattern>& parts) {
  LarkPattern whole = {.value = kind == LarkKind::kAnd   ? "(?&"
                                : kind == LarkKind::kNot ? "(?~"
                                                         : "(?^",
                       .has_operator_groups = true};
  for (const LarkPattern& part : parts) whole.value += fmt::format("(?:{})|", part.ToRegex());
  whole.value.back() = ')';
  return whole;
}

}  // namespace

LarkTerminals::LarkTerminals(const LarkFile& file, LarkScope scope, const CompileOptions& options,
                             const Limits& limits, Budget& budget, Translation& translation)
    : file_(file),
      scope_(scope),
      options_(options),
      limits_(limits),
      max_depth_(limits.max_nesting_depth),
      budget_(budget),
      translation_(translation),
      lowering_(RegexLowering::Use::kTerminal, translation.terms, budget) {}

Locator LarkTerminals::LocatorOf(const LarkPattern& pattern, size_t offset_bytes) const {
  return [this, &pattern, offset_bytes](size_t) {
    const std::string location = file_.LocationOf(offset_bytes);
    const bool is_short = pattern.value.size() <= kMaxShownPatternBytes &&
                          !pattern.has_operator_groups &&
                          pattern.value.find('\n') == std::string::npos;
    return is_short ? fmt::format("{}: in /{}/", location, pattern.value) : location;
  };
}

absl::StatusOr<Regex> LarkTerminals::Parse(const LarkPattern& pattern, size_t offset_bytes) {
  Dialect dialect = PythonDialect(translation_.terms);
  if (file_.dialect == LarkDialect::kLlguidance) dialect.rust = RustSyntax::kAll;
  dialect.has_operator_groups = pattern.has_operator_groups;
  return ParseRegex(pattern.ToRegex(), LocatorOf(pattern, offset_bytes), max_depth_, budget_,
                    dialect);
}

absl::Status LarkTerminals::ComposeNamed() {
  for (const LarkDefinition& definition : file_.definitions) {
    if (!IsLarkTerminalName(definition.name) || IsDeclared(definition.name)) continue;
    ASSIGN_OR_RETURN(const LarkPattern pattern,
                     ComposeNamed(definition.name, definition.offset_bytes, 0));
    if (definition.rule_name.empty()) by_pattern_[pattern.Key()] = &by_name_[definition.name];
  }
  return absl::OkStatus();
}

absl::StatusOr<LarkPattern> LarkTerminals::ComposeNamed(std::string_view name, size_t offset_bytes,
                                                        int depth) {
  if (const auto known = by_name_.find(name); known != by_name_.end()) return known->second.pattern;
  const LarkDefinition* definition = file_.Find(name);
  if (definition == nullptr) {
    return file_.Refuse(offset_bytes, fmt::format("\"{}\" is not defined", name));
  }
  if (IsDeclared(name)) {
    return file_.Refuse(
        offset_bytes, fmt::format("\"{}\" is only declared, and cannot stand in a terminal", name));
  }
  if (!composing_.insert(definition->name).second) {
    return file_.Refuse(offset_bytes, fmt::format("the terminal \"{}\" holds itself", name));
  }
  ASSIGN_OR_RETURN(LarkPattern pattern, Compose(definition->body, depth));
  by_name_[definition->name] = {
      definition->name, definition->rule_name.empty() ? definition->name : definition->rule_name,
      definition->offset_bytes, definition->priority, pattern};
  return pattern;
}

absl::StatusOr<LarkPattern> LarkTerminals::Compose(const LarkExpression& expression, int depth) {
  const size_t offset_bytes = expression.offset_bytes;
  if (depth > max_depth_) {
    return ResourceExhausted("{}: terminals nest deeper than the limit of {} (max_nesting_depth)",
                             file_.LocationOf(offset_bytes), max_depth_);
  }
  if (expression.kind == LarkKind::kTerminal)
    return ComposeNamed(expression.text, offset_bytes, depth);
  if (expression.kind == LarkKind::kSchema)
    return file_.Refuse(offset_bytes,
                        "%json cannot stand in a terminal, or in a rule with options");
  if (expression.kind >= LarkKind::kNestedGrammar)
    return file_.Refuse(offset_bytes, "a nested grammar cannot stand in a terminal");
  if (expression.kind == LarkKind::kRule || expression.kind == LarkKind::kSpecialToken) {
    return file_.Refuse(offset_bytes,
                        fmt::format("\"{}\" cannot stand in a terminal, or in a rule with options",
                                    expression.text));
  }
  if (expression.kind == LarkKind::kPattern) {
    if (!expression.pattern.is_string)
      RETURN_IF_ERROR(Parse(expression.pattern, offset_bytes).status());
    return expression.pattern;
  }
  std::vector<LarkPattern> parts;
  for (const LarkExpression& part : expression.parts) {
    ASSIGN_OR_RETURN(parts.emplace_back(),
                     Compose(part, depth + (expression.kind == LarkKind::kAlternatives ? 1 : 0)));
    if (!budget_.Spend(5 + parts.back().value.size())) return budget_.status();
  }
  if (expression.kind == LarkKind::kRepeat) {
    return LarkPattern{.value = fmt::format("(?:{}){}", parts[0].ToRegex(), expression.text),
                       .flags = parts[0].flags,
                       .extra_length = parts[0].extra_length,
                       .has_operator_groups = parts[0].has_operator_groups};
  }
  if (expression.kind >= LarkKind::kAnd) return ComposeOperator(expression.kind, parts);
  if (parts.size() == 1) return std::move(parts[0]);
  if (expression.kind == LarkKind::kAlternatives)
    return ComposeAlternatives(std::move(parts), offset_bytes);
  LarkPattern sequence;
  for (const LarkPattern& part : parts) Append(part, sequence);
  return sequence;
}

// As in Lark, the alternative with the longest possible match is tried first.
absl::StatusOr<LarkPattern> LarkTerminals::ComposeAlternatives(std::vector<LarkPattern> parts,
                                                               size_t offset_bytes) {
  std::vector<std::tuple<int64_t, int64_t, int64_t, size_t>> order;
  for (const LarkPattern& part : parts) {
    ASSIGN_OR_RETURN(const Regex regex, Parse(part, offset_bytes));
    const Regex::Width width = regex.Measure();
    order.emplace_back(-width.max, -width.min, -part.Length(), order.size());
  }
  std::ranges::sort(order);
  LarkPattern whole = {.value = "(?:"};
  for (const auto& key : order) {
    Append(parts[std::get<size_t>(key)], whole);
    whole.value += '|';
  }
  whole.value.back() = ')';
  return whole;
}

void LarkTerminals::NameAnonymous(const LarkExpression& rule_body) {
  std::vector<std::pair<int, const LarkExpression*>> uses;
  ListPatterns(rule_body, 0, uses);
  std::ranges::sort(
      uses, {}, [](const auto& use) { return std::pair(-use.first, use.second->offset_bytes); });
  for (const auto& [level, use] : uses) {
    budget_.Spend(10);
    Entry*& entry = by_pattern_[use->pattern.Key()];
    if (entry != nullptr) continue;
    std::string name = use->pattern.is_string ? NameOfString(use->pattern.value) : "";
    while (name.empty() || by_name_.contains(name))
      name = fmt::format("__ANON_{}", anonymous_count_++);
    entry = &by_name_[name];
    *entry = {name, use->text, use->offset_bytes, 0, use->pattern};
  }
}

absl::StatusOr<Symbol> LarkTerminals::SymbolOf(const LarkExpression& use) {
  if (use.kind == LarkKind::kSpecialToken || use.kind == LarkKind::kSchema ||
      IsDeclared(use.text)) {
    if (scope_.is_quoted || (scope_.number > 0 && IsDeclared(use.text))) {
      return file_.Refuse(use.offset_bytes,
                          fmt::format("{} is not supported in this nested grammar",
                                      use.kind == LarkKind::kSchema ? "%json" : use.text));
    }
    // A schema with options is compiled and reported separately, even if another has the same text.
    const auto [entry, is_new] = unlexed_.try_emplace(
        use.is_arguments || use.lenient ? std::to_string(use.offset_bytes) : use.text);
    if (!is_new) return entry->second;
    if (use.kind == LarkKind::kSchema) {
      ASSIGN_OR_RETURN(entry->second, AddSchema(use));
      return entry->second;
    }
    // A declared terminal has no text, unless it turns out to mark a block.
    const bool is_special = use.kind == LarkKind::kSpecialToken;
    return entry->second = translation_.grammar.AddTerminal(
               {.kind = is_special ? Terminal::Kind::kSpecialToken : Terminal::Kind::kText,
                .name = use.text,
                .scope = scope_.number});
  }
  if (use.kind == LarkKind::kTerminal && file_.Find(use.text) == nullptr) {
    return file_.Refuse(use.offset_bytes, fmt::format("\"{}\" is not defined", use.text));
  }
  Entry& entry =
      use.kind == LarkKind::kTerminal ? by_name_[use.text] : *by_pattern_[use.pattern.Key()];
  if (entry.symbol == kEndOfText) RETURN_IF_ERROR(Lower(entry));
  return entry.symbol;
}

absl::Status LarkTerminals::CheckNested(const Entry& entry, const Regex& regex) const {
  if (scope_.number == 0 || (!regex.Has(Regex::Kind::kBehind) && !regex.Has(Regex::Kind::kTextEnd)))
    return absl::OkStatus();
  return file_.Refuse(
      entry.offset_bytes,
      "a lookbehind, `\\b` or an inner anchor is not supported in a nested grammar");
}

absl::Status LarkTerminals::Lower(Entry& entry) {
  ASSIGN_OR_RETURN(Regex regex, Parse(entry.pattern, entry.offset_bytes));
  RETURN_IF_ERROR(CheckNested(entry, regex));
  const Regex::Width width = regex.Measure();
  if (width.min == 0 && file_.dialect == LarkDialect::kLark) return NeedsLlguidance();
  if (width.min == 0 && regex.HasLookaround()) {
    return file_.Refuse(
        entry.offset_bytes,
        fmt::format("the terminal {} has a lookaround and can match the empty text; "
                    "make it match more, and its use optional",
                    entry.shown));
  }
  Embed(scope_.embedding, regex, budget_);
  ASSIGN_OR_RETURN(const TermId term,
                   lowering_.Lower(regex, LocatorOf(entry.pattern, entry.offset_bytes)));
  const bool is_optional = width.min == 0 && translation_.terms[term].nullable;
  const LarkDefinition* definition = file_.Find(entry.name);
  const int max_token_count = definition == nullptr ? 0 : definition->max_token_count;
  entry.max_width = width.max;
  entry.symbol =
      translation_.grammar.AddTerminal({.name = entry.shown,
                                        .term = is_optional ? lowering_.WithoutEmpty(term) : term,
                                        .scope = scope_.number,
                                        .is_lazy = definition != nullptr && definition->is_lazy,
                                        .max_token_count = max_token_count,
                                        .is_meant_as_ascii = IsMeantAsAscii(entry.pattern, regex)});
  translation_.grammar.has_token_limits |= max_token_count > 0;
  if (is_optional) optional_.insert(entry.symbol);
  return absl::OkStatus();
}

absl::StatusOr<Symbol> LarkTerminals::SymbolNamed(std::string_view name) {
  return SymbolOf({.kind = LarkKind::kTerminal, .text = std::string(name)});
}

bool LarkTerminals::IsDeclared(std::string_view name) const {
  const LarkDefinition* definition = file_.Find(name);
  return definition != nullptr && definition->body.kind == LarkKind::kDeclared;
}

absl::StatusOr<Symbol> LarkTerminals::AddSchema(const LarkExpression& use) {
  const auto add = [&](std::string_view text) {
    return AddJsonSchema(
        text, options_,
        {.is_arguments = use.is_arguments, .lenient = use.lenient, .notation = use.notation},
        limits_, budget_, translation_);
  };
  if (!budget_.Spend(use.offset_bytes / 16)) return budget_.status();
  const std::string location = fmt::format("%json at {}", file_.LocationOf(use.offset_bytes));
  CompileReport& report = translation_.report;
  const std::pair<std::vector<std::string>&, size_t> lists[] = {
      {report.enforced, report.enforced.size()},
      {report.left_out, report.left_out.size()},
      {report.ignored, report.ignored.size()}};
  const size_t tagged_count = report.tagged_arguments.size();
  absl::StatusOr<Symbol> symbol = add(use.text);
  if (absl::IsInvalidArgument(symbol.status())) {
    // Compile again with blanks in place of the preceding text, so that a JSON syntax error has its
    // line and column in the Lark file.
    std::string padded;
    for (const char byte : file_.text.substr(0, use.offset_bytes)) {
      if ((byte & 0xC0) != 0x80) padded += byte == '\n' ? '\n' : ' ';
    }
    symbol = add(padded + use.text);
  }
  const auto line =
      static_cast<int>(1 + std::ranges::count(file_.text.substr(0, use.offset_bytes), '\n'));
  if (!symbol.ok()) {
    return WithSchemaNote({line, std::string(Message(symbol.status()))},
                          At(location, symbol.status()));
  }
  for (size_t i = report.left_out_notes.size(); i < report.left_out.size(); ++i)
    report.left_out_notes.push_back({line, report.left_out[i]});
  for (TaggedArgument& argument : std::span(report.tagged_arguments).subspan(tagged_count))
    argument.line = line;
  for (const auto& [lines, old_size] : lists) {
    for (size_t i = old_size; i < lines.size(); ++i) lines[i].insert(0, location + ": ");
  }
  translation_.grammar.terminals[*symbol].name = location;
  translation_.grammar.terminals[*symbol].scope = scope_.number;
  return symbol;
}

absl::Status LarkTerminals::FindIndentation() {
  if (!IsDeclared("_INDENT") || !IsDeclared("_DEDENT") ||
      (!unlexed_.contains("_INDENT") && !unlexed_.contains("_DEDENT"))) {
    return absl::OkStatus();
  }
  const std::string_view newline_name = by_name_.contains("_NEWLINE") ? "_NEWLINE" : "_NL";
  if (!by_name_.contains(newline_name)) {
    return file_.Refuse(file_.Find("_INDENT")->offset_bytes,
                        "indentation needs a terminal _NEWLINE or _NL");
  }
  ASSIGN_OR_RETURN(const Symbol newline, SymbolNamed(newline_name));
  ASSIGN_OR_RETURN(const Symbol indent, SymbolNamed("_INDENT"));
  ASSIGN_OR_RETURN(const Symbol dedent, SymbolNamed("_DEDENT"));
  Grammar& grammar = translation_.grammar;
  grammar.indentation = {newline, indent, dedent};
  grammar.terminals[indent].kind = grammar.terminals[dedent].kind = Terminal::Kind::kBlockMark;
  for (const auto& [name, step] : kBrackets) {
    const auto bracket = by_name_.find(name);
    if (bracket != by_name_.end() && bracket->second.symbol != kEndOfText)
      grammar.terminals[bracket->second.symbol].bracket_step = step;
  }
  return absl::OkStatus();
}

absl::Status LarkTerminals::Finish() {
  RETURN_IF_ERROR(FindIndentation());
  std::vector<Terminal>& terminals = translation_.grammar.terminals;
  std::vector<Symbol> ignored;
  for (const LarkExpression& use : file_.ignored) {
    ASSIGN_OR_RETURN(ignored.emplace_back(), SymbolOf(use));
    terminals[ignored.back()].is_ignored = true;
  }
  if (file_.ignores_once) IgnoreOnlyOnce(ignored);
  // Ties stay sorted by name.
  std::multimap<std::tuple<int64_t, int64_t, int64_t>, const Entry*> order;
  for (const auto& [name, entry] : by_name_) {
    if (entry.symbol == kEndOfText) continue;
    order.emplace(std::tuple(-entry.priority, -entry.max_width, -entry.pattern.Length()), &entry);
  }
  std::vector<const Entry*> by_rank;
  int tier = 0;
  for (const auto& [key, entry] : order) {
    if (!by_rank.empty() && by_rank.back()->priority != entry->priority) ++tier;
    terminals[entry->symbol].tier = tier;
    terminals[entry->symbol].rank = by_rank.size();
    by_rank.push_back(entry);
  }
  FindLines(by_rank);
  if (file_.dialect == LarkDialect::kLark) FindKeywords(by_rank);
  return lowering_.leading_words() ? MarkWordEnds() : budget_.status();
}

void LarkTerminals::IgnoreOnlyOnce(const std::vector<Symbol>& ignored) {
  TermPool& terms = translation_.terms;
  std::vector<Terminal>& terminals = translation_.grammar.terminals;
  TermIds starts;
  for (const Symbol symbol : ignored) starts.push_back(terms.StartingWith(terminals[symbol].term));
  const TermId no_more = terms.Ahead(terms.Union(starts), Polarity::kNegative);
  for (const Symbol symbol : ignored)
    terminals[symbol].term = terms.Concat(terminals[symbol].term, no_more);
}

absl::Status LarkTerminals::MarkWordEnds() {
  translation_.grammar.marks_words = true;
  TermPool& terms = translation_.terms;
  Deriver deriver(terms, budget_);
  for (const auto& [name, entry] : by_name_) {
    if (entry.symbol == kEndOfText) continue;
    TermId& term = translation_.grammar.terminals[entry.symbol].term;
    const auto has_text = [&](TermId one) {
      return !deriver.IsEmpty(deriver.ResolveLookbehinds(terms.StartingWith(one), kNoByte));
    };
    // Relaxed lexing starts a terminal as if no word character came before it.
    if (terms[term].starts_behind && !has_text(term) && has_text(deriver.Track(term, 'a'))) {
      return file_.Refuse(entry.offset_bytes,
                          fmt::format("the terminal {} matches only after a word character, which "
                                      "is not supported",
                                      entry.shown));
    }
    ASSIGN_OR_RETURN(const Regex regex, Parse(entry.pattern, entry.offset_bytes));
    term = terms.Concat(term, lowering_.MarkWordEnd(regex));
  }
  return budget_.status();
}

ByteSet LarkTerminals::HiddenMatchBytes() const {
  ByteSet bytes;
  std::set<std::string_view> strings;
  for (const auto& [name, entry] : by_name_) {
    if (entry.symbol == kEndOfText) continue;
    const LarkPattern& pattern = entry.pattern;
    if (pattern.is_string && pattern.flags.empty() && strings.insert(pattern.value).second)
      continue;
    bytes |= translation_.terms[translation_.grammar.terminals[entry.symbol].term].first;
  }
  return bytes;
}

void LarkTerminals::FindLines(std::vector<const Entry*> entries) {
  std::ranges::sort(entries, {}, &Entry::offset_bytes);
  int line = 1;
  size_t at = 0;
  for (const Entry* entry : entries) {
    for (; at < entry->offset_bytes; ++at) line += file_.text[at] == '\n' ? 1 : 0;
    translation_.grammar.terminals[entry->symbol].line = line;
  }
}

void LarkTerminals::FindKeywords(const std::vector<const Entry*>& by_rank) {
  Automaton automaton(translation_.terms, ByteSet::All(), budget_);
  const auto allows_text_end = [&](const LexemeEnd& end) {
    return automaton.terms[end.guard].nullable;
  };
  for (const Entry* pattern : by_rank) {
    if (pattern->pattern.is_string) continue;
    Terminal& terminal = translation_.grammar.terminals[pattern->symbol];
    const Lexer::Candidate alone = {pattern->symbol, automaton.Import(terminal.term)};
    const LexerState start = automaton.lexer.Start(Lexer::Mode::kFirstMatch, {&alone, 1});
    for (const Entry* string : by_rank) {
      if (!budget_.Spend(1 + string->pattern.value.size() / 8)) return;
      if (!string->pattern.is_string || string->priority != pattern->priority) continue;
      const LexerState end = automaton.lexer.Step(start, string->pattern.value);
      if (std::ranges::none_of(automaton.lexer.ends(end), allows_text_end)) continue;
      terminal.keywords.push_back(
          {string->symbol, std::ranges::includes(pattern->pattern.flags, string->pattern.flags)});
    }
  }
}

}  // namespace lockstep::grammar
