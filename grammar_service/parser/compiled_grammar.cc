#include "grammar_service/parser/compiled_grammar.h"

#include <utility>

#include "grammar_service/parser/diagnostics.h"
#include "grammar_service/parser/hidden_matches.h"
#include "grammar_service/regex/mask_cost.h"

namespace lockstep::grammar {
namespace {

size_t SizeBytesOf(const Grammar& grammar, const LalrTable& table) {
  size_t size_bytes = grammar.terminals.size() * sizeof(Terminal);
  for (const Rule& rule : grammar.rules)
    size_bytes += 2 * (sizeof(rule) + std::span(rule.right).size_bytes());
  for (ParserState id = 0; id < table.state_count(); ++id) {
    const LalrTable::State& state = table[id];
    size_bytes += sizeof(state) + std::span(state.kernel).size_bytes() +
                  std::span(state.transitions).size_bytes() + std::span(state.row).size_bytes();
    for (const LalrTable::Reduction& reduction : state.reductions) {
      size_bytes += sizeof(reduction) + std::span(reduction.lookaheads).size_bytes() +
                    std::span(reduction.targets).size_bytes();
    }
  }
  return size_bytes;
}

}  // namespace

std::vector<bool> FindEmptyTerminals(const Grammar& grammar, Automaton& automaton) {
  std::vector<bool> is_empty(grammar.terminals.size());
  for (size_t i = 0; i < is_empty.size(); ++i) {
    if (grammar.terminals[i].kind != Terminal::Kind::kText) continue;
    const TermId term = automaton.Import(grammar.terminals[i].term);
    // A first match may look past its own end.
    const bool looks_on = grammar.lexing == Lexing::kFirstMatch && automaton.terms[term].has_look;
    is_empty[i] = automaton.deriver.IsEmpty(
        looks_on ? automaton.deriver.ResolveLookbehinds(automaton.terms.StartingWith(term), kNoByte)
                 : term);
  }
  return is_empty;
}

absl::StatusOr<std::shared_ptr<const CompiledGrammar>> CompiledGrammar::Create(
    Translation translation, const Limits& limits, Budget& budget) {
  RETURN_IF_ERROR(budget.status());
  const size_t translation_size_bytes = budget.size_bytes();
  Grammar& grammar = translation.grammar;
  Automaton automaton(translation.terms, ByteSet::All(), budget);
  const bool has_output = grammar.Prune(FindEmptyTerminals(grammar, automaton));
  RETURN_IF_ERROR(budget.status());
  if (!has_output) return Unsatisfiable();
  // Lark's terminals need no such estimate, because their automata are explored in full below.
  for (const Terminal& terminal : grammar.terminals) {
    if (grammar.lexing == Lexing::kAny)
      RETURN_IF_ERROR(CheckMaskCost(terminal.term, translation.terms,
                                    {limits.max_match_steps, limits.max_lexer_bytes}, budget));
  }

  ASSIGN_OR_RETURN(LalrTable table, LalrTable::Build(grammar, limits.max_parser_states, budget));
  CompileReport& report = translation.report;
  report.terminal_count = grammar.terminals.size() - 1;
  report.rule_count = grammar.rules.size();
  report.parser_state_count = table.state_count();
  ReportConflicts(grammar, table, budget, report);
  if (grammar.longest_match_bytes) {
    HiddenMatches hidden = FindHiddenMatches(grammar, table, automaton);
    grammar.longest_match_bytes = hidden.first_bytes;
    report.lexer_differences = std::move(hidden.descriptions);
  }
  if (grammar.lexing == Lexing::kFirstMatch)
    ReportRelaxedBoundaries(grammar, table, automaton, report);
  RETURN_IF_ERROR(budget.status());

  const size_t size_bytes = translation_size_bytes + SizeBytesOf(grammar, table);
  return std::shared_ptr<const CompiledGrammar>(
      new CompiledGrammar(std::move(translation), std::move(table), limits, size_bytes));
}

CompiledGrammar::CompiledGrammar(Translation translation, LalrTable table, const Limits& limits,
                                 size_t size_bytes)
    : translation_(std::move(translation)),
      table_(std::move(table)),
      limits_(limits),
      size_bytes_(size_bytes) {}

}  // namespace lockstep::grammar
