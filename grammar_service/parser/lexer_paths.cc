#include "grammar_service/parser/lexer_paths.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "grammar_service/regex/shortest.h"

namespace lockstep::grammar {

const std::vector<LexerPaths::Path>& LexerPaths::From(ContextualLexer::Start start) {
  start.state = automaton_.lexer.Uncounted(start.state);
  const std::pair key(start.scanner, start.state);
  if (const auto known = known_.find(key); known != known_.end()) return known->second;
  Lexer& lexer = automaton_.lexer;
  const bool is_by_terms =
      lexer.mode(start.state) == Lexer::Mode::kAnyMatch &&
      std::ranges::all_of(lexer.candidates(start.state), [&](const Lexer::Candidate& one) {
        return (automaton_.terms[one.term].is_plain || !automaton_.terms.is_reading_version_1()) &&
               one.label != kIgnoredLabel;
      });
  std::vector<Path> paths = is_by_terms ? OfAnyMatches(start.state) : Search(start);
  for (const Path& path : paths) automaton_.budget.Allocate(2 * sizeof(path) + path.text.size());
  return automaton_.budget.spent() ? none_ : known_[key] = std::move(paths);
}

std::vector<LexerPaths::Path> LexerPaths::OfAnyMatches(LexerState state) {
  TermPool& terms = automaton_.terms;
  std::vector<Path> paths;
  for (const auto& [label, term, guard, tier] : automaton_.lexer.candidates(state)) {
    if (!terms[term].is_plain) {
      std::string text = search_.Find(term);
      if (!text.empty()) paths.push_back({label, std::move(text), {guard}});
      continue;
    }
    TermId best = term;
    std::string text;
    int64_t least_length = kUnbounded;
    for (const uint8_t byte : BytesByPreference()) {
      if (!terms[term].nullable) break;
      const TermId rest = automaton_.deriver.Derive(term, byte);
      if (rest == kNoText || terms[rest].min_length >= least_length) continue;
      least_length = terms[best = rest].min_length;
      text = {static_cast<char>(byte)};
    }
    text += ShortestPlainText(best, terms, automaton_.deriver, automaton_.budget);
    if (!text.empty()) paths.push_back({label, std::move(text), {guard}});
  }
  return paths;
}

std::vector<LexerPaths::Path> LexerPaths::Search(ContextualLexer::Start start) {
  // One text, with the lexer states that it is the first to reach.
  struct Node {
    size_t parent;
    uint8_t byte;
    absl::InlinedVector<ContextualLexer::Start, 1> lexemes;
  };
  Lexer& lexer = automaton_.lexer;
  std::vector<Node> nodes = {{0, 0, {start}}};
  absl::flat_hash_set<std::pair<ScannerId, LexerState>> seen;
  std::vector<Path> paths;
  absl::flat_hash_map<Symbol, std::pair<size_t, size_t>> found;  // The node and the path.
  const auto arrive = [&](Symbol terminal, TermId guard, LexerState state) {
    const auto [entry, is_new] = found.try_emplace(terminal, nodes.size() - 1, paths.size());
    if (is_new) {
      std::string& text = paths.emplace_back(Path{terminal}).text;
      for (size_t at = nodes.size() - 1; at != 0; at = nodes[at].parent)
        text += static_cast<char>(nodes[at].byte);
      std::ranges::reverse(text);
    }
    if (entry->second.first != nodes.size() - 1) return;
    paths[entry->second.second].guards.push_back(guard);
    paths[entry->second.second].states.push_back(state);
  };
  const auto is_found = [&](Symbol terminal) {
    const bool is_text = grammar_.terminals[terminal].kind == Terminal::Kind::kText;
    return found.contains(is_text ? terminal : kEndOfText);
  };
  // Whether every terminal that the lexeme can become has its path already.
  const auto is_used_up = [&](const ContextualLexer::Start& lexeme) {
    const auto ends = automaton_.reachable_ends.Members(automaton_.reachable_ends.Of(lexeme.state));
    return std::ranges::all_of(ends, [&](const LexemeEnd& end) {
      if (end.label != kIgnoredLabel) return found.contains(end.label);
      return std::ranges::all_of(contextual_lexer_.Writable(lexeme.scanner, end.guard), is_found);
    });
  };
  for (size_t at = 0; at < nodes.size() && automaton_.budget.Spend(20); ++at) {
    auto& lexemes = nodes[at].lexemes;
    lexemes.erase(std::remove_if(lexemes.begin(), lexemes.end(), is_used_up), lexemes.end());
    ByteSet bytes;
    for (const ContextualLexer::Start& lexeme : lexemes) bytes |= lexer.next_bytes(lexeme.state);
    for (const uint8_t byte : BytesByPreference()) {
      if (!bytes.Has(byte)) continue;
      Node next = {at, byte};
      for (const auto& [scanner, state, relaxed] : nodes[at].lexemes) {
        const LexerState stepped = lexer.Uncounted(lexer.Compute(state, byte));
        if (stepped != kDeadState && seen.emplace(scanner, stepped).second)
          next.lexemes.push_back({scanner, stepped});
      }
      bytes &= ~automaton_.terms.ClassOf(byte);
      if (next.lexemes.empty()) continue;
      nodes.push_back(next);
      for (const auto& [scanner, state, relaxed] : next.lexemes) {
        for (const auto& [label, guard] : lexer.ends(state)) {
          if (label != kIgnoredLabel) {
            arrive(label, guard, state);
            continue;
          }
          const ContextualLexer::Boundary& boundary =
              contextual_lexer_.AfterIgnored(scanner, guard);
          if (boundary.may_leave_text) arrive(kEndOfText, kAnyText, state);
          for (const ContextualLexer::Start& after : boundary.starts) {
            if (seen.emplace(after.scanner, after.state).second)
              nodes.back().lexemes.push_back(after);
          }
        }
      }
    }
  }
  return paths;
}

}  // namespace lockstep::grammar
