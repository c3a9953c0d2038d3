#include "grammar_service/parser/contextual_lexer.h"

#include <algorithm>
#include <iterator>
#include <ranges>

#include "absl/container/flat_hash_set.h"

namespace lockstep::grammar {
namespace {

// The scanner without candidates. It is also returned once the budget is spent.
constexpr ScannerId kNoScanner = 0;
constexpr int64_t kEntrySizeBytes = 128;
// NextBytesAfter would otherwise build many scanners that no text reaches.
constexpr size_t kMaxSearchedStateCount = 8;
constexpr std::string_view kWordBytes = "aeiou0123456789";

}  // namespace

ContextualLexer::ContextualLexer(const Grammar& grammar, const LalrTable& table,
                                 Automaton& automaton)
    : grammar_(grammar),
      table_(table),
      automaton_(automaton),
      scanners_(1),
      by_state_(table.state_count(), {kNoScanner, kNoScanner}) {
  if (grammar.indentation) automaton.lexer.CountColumns(grammar.indentation->newline);
  for (Symbol terminal = 0; std::cmp_less(terminal, grammar.terminals.size()); ++terminal) {
    if (grammar.terminals[terminal].is_ignored) ignored_.push_back(terminal);
  }
}

ScannerId ContextualLexer::Add(Scanner scanner) {
  automaton_.budget.Allocate(kEntrySizeBytes + 2 * scanner.terminals.size() * sizeof(Symbol));
  if (automaton_.budget.spent()) return kNoScanner;
  scanners_.push_back(std::move(scanner));
  return scanners_.size() - 1;
}

ScannerId ContextualLexer::Add(Scanner scanner, Lexer::Mode mode,
                               std::span<const CandidateSet> groups, const ByteSet& bytes) {
  for (const CandidateSet& candidate_set : groups) {
    const auto start = [&](const CandidateSet& own) {
      return automaton_.lexer.Start(mode, own.candidates, own.renames);
    };
    scanner.starts.push_back(start(candidate_set));
    if (grammar_.marks_words) scanner.starts_after_word.push_back(start(AfterWord(candidate_set)));
  }
  const ScannerId without_hidden = Add(scanner);
  if (!grammar_.longest_match_bytes) return without_hidden;
  for (const CandidateSet& candidate_set : groups) {
    const auto add = [&](const CandidateSet& own, std::vector<LexerState>& starts) {
      const LexerState start = StartHidden(mode, own, bytes);
      if (automaton_.reachable_ends.Of(start) != ReachableEnds::kNone) starts.push_back(start);
    };
    add(candidate_set, scanner.starts);
    if (grammar_.marks_words) add(AfterWord(candidate_set), scanner.starts_after_word);
  }
  if (std::max(scanner.starts.size(), scanner.starts_after_word.size()) == groups.size())
    return without_hidden;
  scanner.without_hidden = without_hidden;
  return Add(std::move(scanner));
}

ContextualLexer::CandidateSet ContextualLexer::AfterWord(CandidateSet candidate_set) {
  // Any word character will do, but terms know only the bytes of their alphabet.
  const auto* letter = std::ranges::find_if(
      kWordBytes, [&](char byte) { return automaton_.terms.alphabet().Has(byte); });
  if (letter == kWordBytes.end()) return candidate_set;
  for (Lexer::Candidate& candidate : candidate_set.candidates)
    candidate.term = automaton_.deriver.Track(candidate.term, *letter);
  return candidate_set;
}

bool ContextualLexer::HasWordMark(TermId guard) {
  if (!grammar_.marks_words) return false;
  const TermId mark = automaton_.terms.WordMark();
  const Term& whole = automaton_.terms[guard];
  return guard == mark ||
         (whole.kind == TermKind::kAnd && std::ranges::count(whole.parts, mark) > 0);
}

LexerState ContextualLexer::StartHidden(Lexer::Mode mode, const CandidateSet& candidate_set,
                                        const ByteSet& bytes) {
  TermPool& terms = automaton_.terms;
  const TermId condition = terms.StartingWith(terms.Bytes(bytes));
  std::vector<Lexer::Candidate> candidates;
  std::vector<Lexer::Candidate> by_length;
  std::vector<Lexer::Rename> renames = candidate_set.renames;
  for (size_t i = 0; i < candidate_set.candidates.size(); ++i) {
    const Lexer::Candidate& candidate = candidate_set.candidates[i];
    if ((terms[candidate.term].first & bytes).empty()) continue;
    candidates.push_back(candidate);
    by_length.insert(
        std::ranges::upper_bound(by_length, candidate_set.tiers[i], {}, &Lexer::Candidate::tier),
        {candidate.label, candidate.term, condition, candidate_set.tiers[i]});
    if (candidate.label != kIgnoredLabel && grammar_.terminals[candidate.label].is_meant_as_ascii) {
      const TermId ascii = terms.Repeat(terms.Bytes(ByteSet::Range(0, 0x7F)), 0, kUnbounded);
      renames.push_back({candidate.label, kNoLabel, terms.Not(ascii)});
    }
  }
  candidates.insert(candidates.end(), by_length.begin(), by_length.end());
  return automaton_.lexer.Start(mode, candidates, renames);
}

LexerState ContextualLexer::HiddenStartOf(ScannerId scanner) const {
  const std::vector<LexerState>& starts = scanners_[scanner].starts;
  return starts.size() > 1 ? starts.back() : kDeadState;
}

// A dedent stays, since it stands for the end of the text.
std::vector<Symbol> ContextualLexer::TerminalsOf(ParserState state, Newlines newlines) const {
  std::vector<Symbol> row = table_[state].row;
  if (grammar_.indentation) {
    std::erase(row, grammar_.indentation->indent);
    if (newlines == Newlines::kIgnored) std::erase(row, grammar_.indentation->newline);
  }
  return row;
}

ScannerId ContextualLexer::Of(ParserState state, Newlines newlines) {
  ScannerId& known = by_state_[state][static_cast<size_t>(newlines)];
  if (known != kNoScanner) return known;
  const std::vector<Symbol> row = TerminalsOf(state, newlines);
  const int last_scope = LastScopeOf(state);
  ScannerId& scanner = by_row_[{row, newlines, last_scope}];
  if (scanner == kNoScanner) {
    const auto mode =
        grammar_.lexing == Lexing::kAny ? Lexer::Mode::kAnyMatch : Lexer::Mode::kFirstMatch;
    const CandidateSet candidate_set = CandidatesOf(row, IgnoredBefore(row, last_scope), newlines);
    scanner = Add({.terminals = row, .newlines = newlines}, mode, {&candidate_set, 1},
                  grammar_.longest_match_bytes.value_or(ByteSet()));
  }
  return known = scanner;
}

int ContextualLexer::LastScopeOf(ParserState state) const {
  if (state == kFirstParserState) return grammar_.may_start_with_ignored ? 0 : kNoScope;
  const Symbol last = table_.LastSymbolOf(state);
  return IsTerminal(last) ? grammar_.terminals[last].scope : 0;
}

std::vector<Symbol> ContextualLexer::IgnoredBefore(std::span<const Symbol> terminals,
                                                   int last_scope) const {
  const auto scope_of = [&](Symbol terminal) { return grammar_.terminals[terminal].scope; };
  absl::flat_hash_set<int> scopes;
  // A nested grammar has a greater number than the one around it.
  for (const Symbol terminal : terminals) {
    if (scope_of(terminal) <= last_scope) scopes.insert(scope_of(terminal));
  }
  std::vector<Symbol> ignored = ignored_;
  std::erase_if(ignored, [&](Symbol terminal) { return !scopes.contains(scope_of(terminal)); });
  return ignored;
}

void ContextualLexer::LetShortestLazyMatchWin(CandidateSet& candidate_set) {
  const auto is_lazy = [&](const Lexer::Candidate& candidate) {
    return candidate.label != kIgnoredLabel && grammar_.terminals[candidate.label].is_lazy;
  };
  auto lazy = std::views::filter(candidate_set.candidates, is_lazy);
  TermIds matches;
  for (const Lexer::Candidate& candidate : lazy) matches.push_back(candidate.term);
  if (matches.size() < 2) return;
  TermPool& terms = automaton_.terms;
  const TermId not_past = terms.NotPast(terms.Union(matches));
  for (Lexer::Candidate& candidate : lazy) candidate.term = terms.And({candidate.term, not_past});
}

void ContextualLexer::AddCandidate(Symbol terminal, bool is_ignored,
                                   CandidateSet& candidate_set) const {
  const Terminal& definition = grammar_.terminals[terminal];
  candidate_set.candidates.push_back({is_ignored ? kIgnoredLabel : terminal,
                                      automaton_.Import(definition.term),
                                      definition.is_last ? kEmptyText : kAnyText});
  // The newline beats others of its priority, or ignored whitespace could swallow a block's end.
  const bool is_newline = grammar_.indentation && grammar_.indentation->newline == terminal;
  candidate_set.tiers.push_back(2 * definition.tier + (is_newline ? 0 : 1));
}

ContextualLexer::CandidateSet ContextualLexer::CandidatesOf(const std::vector<Symbol>& row,
                                                            const std::vector<Symbol>& ignored,
                                                            Newlines newlines) {
  std::vector<Symbol> present;
  std::ranges::set_union(row, ignored, std::back_inserter(present));
  std::erase_if(present, [&](Symbol terminal) { return !IsText(terminal); });
  const Symbol newline = grammar_.indentation ? grammar_.indentation->newline : kEndOfText;
  if (newline != kEndOfText && !std::ranges::binary_search(present, newline))
    present.insert(std::ranges::lower_bound(present, newline), newline);

  CandidateSet candidate_set;
  absl::flat_hash_set<Symbol> embedded;
  for (const Symbol pattern : present) {
    const Terminal& definition = grammar_.terminals[pattern];
    automaton_.budget.Spend(5 + definition.keywords.size());
    for (const auto& [keyword, is_embedded] : definition.keywords) {
      if (!std::ranges::binary_search(present, keyword)) continue;
      if (is_embedded) embedded.insert(keyword);
      if (definition.is_ignored) continue;
      candidate_set.renames.push_back(
          {pattern, keyword, automaton_.Import(grammar_.terminals[keyword].term)});
    }
  }
  std::ranges::sort(present, {},
                    [&](Symbol one) { return std::pair(grammar_.terminals[one].rank, one); });
  for (const Symbol terminal : present) {
    if (embedded.contains(terminal)) continue;
    const bool is_ignored = grammar_.terminals[terminal].is_ignored ||
                            (terminal == newline && newlines == Newlines::kIgnored);
    AddCandidate(terminal, is_ignored, candidate_set);
  }
  LetShortestLazyMatchWin(candidate_set);
  return candidate_set;
}

ScannerId ContextualLexer::AloneFor(Symbol terminal, Newlines newlines, Lexer::Mode mode) {
  ScannerId& id = alone_[{terminal, newlines, mode}];
  if (id != kNoScanner) return id;
  std::vector<CandidateSet> groups;
  AddCandidate(terminal, /*is_ignored=*/false, groups.emplace_back());
  for (const Symbol ignored : IgnoredBefore({&terminal, 1}, grammar_.terminals[terminal].scope))
    AddCandidate(ignored, /*is_ignored=*/true, groups.emplace_back());
  if (newlines == Newlines::kIgnored)
    AddCandidate(grammar_.indentation->newline, /*is_ignored=*/true, groups.emplace_back());
  return id = Add({.terminals = {terminal}, .newlines = newlines}, mode, groups, ByteSet::All());
}

TermId ContextualLexer::KeptOutPart(TermId guard, Symbol terminal) {
  std::string_view rest = grammar_.kept_out_text;
  if (rest.empty() || grammar_.terminals[terminal].scope <= 0) return kNoText;
  TermPool& terms = automaton_.terms;
  const TermIds parts = terms[guard].kind == TermKind::kAnd ? terms[guard].parts : TermIds{guard};
  TermIds kept;
  for (; !rest.empty(); rest.remove_prefix(1)) {
    const TermId part = terms.Not(terms.StartingWith(terms.Literal(rest)));
    if (std::ranges::count(parts, part) > 0) kept.push_back(part);
  }
  return terms.And(kept);
}

const ContextualLexer::Boundary& ContextualLexer::AfterIgnored(ScannerId scanner, TermId guard) {
  const auto known = after_ignored_.find({scanner, guard});
  if (known != after_ignored_.end()) return known->second;
  Boundary boundary;
  const Scanner& whole = scanners_[scanner];
  for (const LexerState start : HasWordMark(guard) ? whole.starts_after_word : whole.starts) {
    const LexerState state = automaton_.lexer.Guarded(start, guard);
    if (state != kDeadState) boundary.starts.push_back({scanner, state});
  }
  boundary.may_leave_text =
      automaton_.terms[guard].nullable &&
      !std::ranges::all_of(scanners_[scanner].terminals, [&](Symbol one) { return IsText(one); });
  automaton_.budget.Allocate(kEntrySizeBytes);
  if (automaton_.budget.spent()) return no_boundary_;
  return after_ignored_[{scanner, guard}] = std::move(boundary);
}

const ContextualLexer::Boundary& ContextualLexer::AfterTerminal(ScannerId scanner, TermId guard) {
  const auto known = after_terminal_.find({scanner, guard});
  if (known != after_terminal_.end()) return known->second;
  Boundary boundary = AfterIgnored(scanner, guard);
  std::ranges::set_difference(scanners_[scanner].terminals, WritableByFirstMatch(scanner, guard),
                              std::back_inserter(boundary.relaxed));
  for (const Symbol terminal : boundary.relaxed) {
    if (!IsText(terminal)) {
      boundary.may_leave_text = true;
      continue;
    }
    // Keep the guard if possible, because that makes masks much cheaper.
    const Newlines newlines = scanners_[scanner].newlines;
    ScannerId alone = AloneFor(terminal, newlines, Lexer::Mode::kFirstMatch);
    TermId kept = guard;
    if (WritableByFirstMatch(alone, kept).empty()) kept = KeptOutPart(guard, terminal);
    if (kept == kNoText || WritableByFirstMatch(alone, kept).empty()) {
      alone = AloneFor(terminal, newlines, Lexer::Mode::kLoose);
      if (kept == kNoText) kept = kAnyText;
    }
    for (const Start& start : AfterIgnored(alone, kept).starts)
      boundary.starts.push_back({alone, start.state, terminal});
  }
  automaton_.budget.Allocate(kEntrySizeBytes + boundary.starts.size() * 2 * sizeof(Start));
  if (automaton_.budget.spent()) return no_boundary_;
  return after_terminal_[{scanner, guard}] = std::move(boundary);
}

std::vector<ParserState> ContextualLexer::StatesAfter(Symbol terminal) const {
  std::vector<ParserState> states = table_.StatesAfter(terminal);
  if (grammar_.indentation && terminal == grammar_.indentation->newline) {
    for (const Symbol mark : {grammar_.indentation->indent, grammar_.indentation->dedent})
      std::ranges::copy(table_.StatesAfter(mark), std::back_inserter(states));
  }
  return states;
}

ByteSet ContextualLexer::NextBytesAfter(LexemeEnd end) {
  if (end.label >= kColumnLabel) end.label = grammar_.indentation->newline;
  // A newline is always worth the search, since shifting it may close many blocks.
  const bool is_newline = grammar_.indentation && end.label == grammar_.indentation->newline;
  if (end.label < 0 ||
      (!is_newline && table_.StatesAfter(end.label).size() > kMaxSearchedStateCount))
    return ByteSet::All();
  if (const auto known = next_bytes_.find(end); known != next_bytes_.end()) return known->second;
  ByteSet bytes;
  bool allows_carriage_return = !is_newline;
  const auto is_schema = [&](Symbol terminal) {
    return grammar_.terminals[terminal].kind == Terminal::Kind::kSchema;
  };
  for (const ParserState state : StatesAfter(end.label)) {
    for (const Newlines newlines : {Newlines::kCount, Newlines::kIgnored}) {
      if (newlines == Newlines::kIgnored && (!grammar_.indentation || is_newline)) continue;
      for (const Start& start : AfterTerminal(Of(state, newlines), end.guard).starts) {
        bytes |= automaton_.lexer.GuardedNextBytes(start.state);
        // The guard after a newline allows a `\r`, but not the `\n` after it. Usually no lexeme is
        // left then, and the many tokens that repeat `\r\n` need no shift.
        allows_carriage_return |= is_newline && automaton_.reachable_ends.Of(automaton_.lexer.Step(
                                                    start.state, '\r')) != ReachableEnds::kNone;
      }
    }
    if (std::ranges::none_of(table_[state].row, is_schema)) continue;
    bytes = ByteSet::All();
    allows_carriage_return = true;
  }
  if (!allows_carriage_return) bytes &= ~ByteSet::Of("\r");
  automaton_.budget.Allocate(kEntrySizeBytes);
  return automaton_.budget.spent() ? ByteSet::All() : next_bytes_[end] = bytes;
}

const std::vector<Symbol>& ContextualLexer::Writable(ScannerId scanner, TermId guard) {
  const auto known = writable_.find({scanner, guard});
  if (known != writable_.end()) return known->second;
  const std::vector<Symbol>& terminals = scanners_[scanner].terminals;
  std::vector<Symbol> missing = terminals;
  absl::flat_hash_set<TermId> seen_guards = {guard};
  std::vector<TermId> pending = {guard};
  const auto visit = [&](LexerState state) {
    const auto ends = automaton_.reachable_ends.Members(automaton_.reachable_ends.Of(state));
    automaton_.budget.Spend((ends.size() + missing.size()) / 2);
    for (const LexemeEnd& end : ends) {
      if (end.label == kIgnoredLabel && seen_guards.insert(end.guard).second)
        pending.push_back(end.guard);
    }
    std::erase_if(missing, [&](Symbol terminal) {
      return std::ranges::binary_search(ends, terminal, {}, &LexemeEnd::label);
    });
  };
  // Mostly a space makes every terminal writable, and the guard's own states need no search.
  for (const Start& start : AfterIgnored(scanner, guard).starts)
    visit(automaton_.lexer.Step(start.state, ' '));
  while (!pending.empty() && !missing.empty()) {
    const Boundary& boundary = AfterIgnored(scanner, pending.back());
    pending.pop_back();
    if (boundary.may_leave_text) std::erase_if(missing, [&](Symbol one) { return !IsText(one); });
    for (const Start& start : boundary.starts) visit(start.state);
  }
  std::vector<Symbol> writable;
  std::ranges::set_difference(terminals, missing, std::back_inserter(writable));
  automaton_.budget.Allocate(kEntrySizeBytes + writable.capacity() * sizeof(Symbol));
  if (automaton_.budget.spent()) return no_terminals_;
  return writable_[{scanner, guard}] = std::move(writable);
}

}  // namespace lockstep::grammar
