#include "grammar_service/parser/token_limits.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "grammar_service/regex/shortest.h"

namespace lockstep::grammar {
namespace {

// A terminal that has reached its limit in one configuration.
struct SpentTerminal {
  Label label;
  TermId rest;  // What it could still match.
  ParserConfig config;
};

// Counts the token, and moves the terminals that it spends from `config` to `spent`.
void CountInLexeme(Recognizer& recognizer, ParserConfig& config,
                   std::vector<SpentTerminal>& spent) {
  Automaton& automaton = recognizer.automaton();
  const std::vector<Terminal>& terminals = recognizer.grammar().terminals;
  std::map<Label, TermIds> limited;
  for (const Lexer::Candidate& candidate : automaton.lexer.candidates(config.lexeme)) {
    if (candidate.label != kIgnoredLabel && terminals[candidate.label].max_token_count > 0)
      limited[candidate.label].push_back(candidate.term);
  }
  config.token_count = limited.empty() ? 0 : config.token_count + 1;
  for (const auto& [label, rests] : limited) {
    if (config.token_count < terminals[label].max_token_count) continue;
    spent.push_back({label, automaton.terms.Union(rests), config});
    config.lexeme = automaton.lexer.Without(config.lexeme, label);
  }
}

}  // namespace

ParserConfigs CountToken(Recognizer& recognizer, const ParserConfigs& configs) {
  Automaton& automaton = recognizer.automaton();
  Lexer& lexer = automaton.lexer;
  ParserConfigs counted;
  const auto keep = [&](ParserConfig config, LexerState lexeme) {
    config.lexeme = lexeme;
    if (lexeme == kDeadState || !recognizer.IsLive(config)) return false;
    counted.push_back(std::move(config));
    return true;
  };
  std::vector<SpentTerminal> spent;
  for (ParserConfig config : configs) {
    if (!config.is_framed()) CountInLexeme(recognizer, config, spent);
    keep(config, config.lexeme);
  }
  std::set<Label> ended;
  for (const auto& [label, rest, config] : spent) {
    if (std::ranges::count(lexer.ends(config.lexeme), label, &LexemeEnd::label) > 0 &&
        keep(config, lexer.Finished(label))) {
      ended.insert(label);
    }
  }
  TextSearch search(automaton.terms, automaton.deriver, automaton.budget);
  for (const auto& [label, rest, config] : spent) {
    if (ended.contains(label)) continue;
    const std::string text = search.Find(rest);
    const Lexer::Candidate completion = {label,
                                         text.empty() ? rest : automaton.terms.Literal(text)};
    keep(config, lexer.Start(Lexer::Mode::kLoose, {&completion, 1}));
  }
  return counted;
}

}  // namespace lockstep::grammar
