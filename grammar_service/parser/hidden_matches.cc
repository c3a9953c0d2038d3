#include "grammar_service/parser/hidden_matches.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "grammar_service/grammar/quoting.h"
#include "grammar_service/parser/contextual_lexer.h"
#include "grammar_service/regex/shortest.h"

namespace lockstep::grammar {
namespace {

constexpr size_t kMaxShownSizeBytes = 60;

std::string Show(std::string_view text) {
  if (text.size() <= kMaxShownSizeBytes) return QuoteBytes(text);
  return fmt::format("a text of {} bytes", text.size());
}

class HiddenMatchFinder {
 public:
  HiddenMatchFinder(const Grammar& grammar, const LalrTable& table, Automaton& automaton)
      : grammar_(grammar),
        table_(table),
        automaton_(automaton),
        lexer_(automaton.lexer),
        contextual_lexer_(grammar, table, automaton) {}

  HiddenMatches Run() {
    absl::flat_hash_set<LexerState> seen;
    for (ParserState state = 0; state < table_.state_count() && !automaton_.budget.spent();
         ++state) {
      const ScannerId scanner = contextual_lexer_.Of(state);
      const LexerState start = contextual_lexer_.HiddenStartOf(scanner);
      if (start == kDeadState || !seen.insert(start).second) continue;
      for (const uint8_t byte : automaton_.terms.Representatives(lexer_.next_bytes(start))) {
        if (automaton_.reachable_ends.Of(lexer_.Step(start, byte)) != ReachableEnds::kNone)
          found_.first_bytes |= automaton_.terms.ClassOf(byte);
      }
      FindExamples(start, contextual_lexer_.FirstStartOf(scanner));
    }
    return std::move(found_);
  }

 private:
  // A lexeme's label and text.
  struct Match {
    Label label;
    std::string_view text;
  };

  // Searches breadth first, through the states that can reach a terminal with no example yet.
  void FindExamples(LexerState hidden_start, LexerState first_start) {
    struct Node {
      LexerState state;
      size_t parent = 0;
      uint8_t byte = 0;
    };
    std::vector<Node> nodes = {{hidden_start}};
    absl::flat_hash_set<LexerState> seen;
    const auto is_new = [&](const LexemeEnd& end) { return !described_.contains(end.label); };
    for (size_t at = 0; at < nodes.size() && automaton_.budget.Spend(5); ++at) {
      const LexerState state = nodes[at].state;
      if (std::ranges::none_of(
              automaton_.reachable_ends.Members(automaton_.reachable_ends.Of(state)), is_new))
        continue;
      for (const LexemeEnd& end : lexer_.ends(state)) {
        if (!is_new(end)) continue;
        std::string text;
        for (size_t on = at; on != 0; on = nodes[on].parent)
          text += static_cast<char>(nodes[on].byte);
        std::ranges::reverse(text);
        automaton_.budget.Spend(text.size());
        if (end.label == kIgnoredLabel && IsAllIgnored(first_start, text)) continue;
        Describe({end.label, text}, FirstMatch(first_start, text));
      }
      ByteSet bytes = lexer_.next_bytes(state);
      for (const uint8_t byte : BytesByPreference()) {
        if (!bytes.Has(byte)) continue;
        bytes &= ~automaton_.terms.ClassOf(byte);
        const LexerState next = lexer_.Uncounted(lexer_.Compute(state, byte));
        if (seen.insert(next).second) nodes.push_back({next, at, byte});
      }
    }
  }

  // Returns the first lexeme that Lark's lexer finds if `text` is the whole input.
  std::optional<Match> FirstMatch(LexerState state, std::string_view text) {
    for (size_t size = 1; size <= text.size(); ++size) {
      state = lexer_.Uncounted(lexer_.Step(state, static_cast<uint8_t>(text[size - 1])));
      for (const auto& [label, guard] : lexer_.ends(state)) {
        if (automaton_.deriver.Matches(guard, text.substr(size)))
          return Match{label, text.substr(0, size)};
      }
    }
    return std::nullopt;
  }

  // Whether Lark's lexer ignores the text as well, in however many pieces.
  bool IsAllIgnored(LexerState start, std::string_view text) {
    while (!text.empty() && automaton_.budget.Spend(text.size())) {
      const std::optional<Match> piece = FirstMatch(start, text);
      if (!piece || piece->label != kIgnoredLabel) return false;
      text.remove_prefix(piece->text.size());
    }
    return true;
  }

  // The lexer gives all ignored terminals one label, so their text has to tell them apart.
  std::string NameOf(const Match& match) {
    const auto is_it = [&](const Terminal& terminal) {
      return terminal.is_ignored &&
             automaton_.deriver.Matches(automaton_.Import(terminal.term), match.text);
    };
    const auto terminal = match.label == kIgnoredLabel
                              ? std::ranges::find_if(grammar_.terminals, is_it)
                              : grammar_.terminals.begin() + match.label;
    if (terminal == grammar_.terminals.end()) return "ignored text";
    return fmt::format("{} (line {})", terminal->is_ignored ? "ignored text" : terminal->name,
                       terminal->line);
  }

  void Describe(const Match& hidden, const std::optional<Match>& first) {
    described_.insert(hidden.label);
    // Otherwise the text that follows decides what Lark takes.
    const bool is_known = first && (first->label != hidden.label || first->text != hidden.text);
    found_.descriptions.push_back(fmt::format(
        "{} may be {}, where Lark takes {}", Show(hidden.text), NameOf(hidden),
        is_known ? Show(first->text) + " as " + NameOf(*first) : std::string("another match")));
  }

  const Grammar& grammar_;
  const LalrTable& table_;
  Automaton& automaton_;
  Lexer& lexer_;
  ContextualLexer contextual_lexer_;
  absl::flat_hash_set<Label> described_;
  HiddenMatches found_;
};

}  // namespace

HiddenMatches FindHiddenMatches(const Grammar& grammar, const LalrTable& table,
                                Automaton& automaton) {
  return HiddenMatchFinder(grammar, table, automaton).Run();
}

}  // namespace lockstep::grammar
