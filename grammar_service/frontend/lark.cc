#include "grammar_service/frontend/lark.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <map>
#include <utility>

#include "grammar_service/frontend/ebnf.h"
#include "grammar_service/frontend/lark_indentation.h"
#include "grammar_service/frontend/lark_terminals.h"

namespace lockstep::grammar {
namespace {

using LarkKind = LarkExpression::Kind;

// What a name stands for: a symbol, or a template that still needs its arguments.
struct Meaning {
  Symbol symbol = kEndOfText;
  const LarkDefinition* pending_template = nullptr;

  auto operator<=>(const Meaning&) const = default;
};

// A rule with the arguments of its parameters, if it has any.
struct Instance {
  const LarkDefinition* definition;
  std::vector<Meaning> arguments;

  auto operator<=>(const Instance&) const = default;
};

class RuleTranslator {
 public:
  RuleTranslator(const LarkFile& file, LarkTerminals& terminals, Grammar& grammar, Budget& budget)
      : file_(file),
        terminals_(terminals),
        grammar_(grammar),
        budget_(budget),
        ebnf_(grammar, budget) {}

  // Translates the rules that `start` can reach.
  absl::Status Run(const LarkDefinition& start) {
    for (const LarkDefinition& definition : file_.definitions) {
      if (IsLarkTerminalName(definition.name)) continue;
      RETURN_IF_ERROR(CheckNames(definition, definition.body));
      if (definition.parameters.empty()) terminals_.NameAnonymous(definition.body);
    }
    for (grammar_.start = SymbolOf({&start}); !unexpanded_.empty(); unexpanded_.pop_front()) {
      const auto& [instance, symbol] = unexpanded_.front();
      if (!instance.arguments.empty()) terminals_.NameAnonymous(instance.definition->body);
      ebnf_.Enter(grammar_.NameOf(symbol));
      ASSIGN_OR_RETURN(Expansion expansion, Expand(instance.definition->body, instance));
      ebnf_.Define(symbol, std::move(expansion));
    }
    return budget_.status();
  }

 private:
  absl::Status CheckNames(const LarkDefinition& rule, const LarkExpression& expression) {
    if (!budget_.Spend(1 + rule.parameters.size())) return budget_.status();
    const bool is_name =
        expression.kind == LarkKind::kRule || expression.kind == LarkKind::kTerminal;
    if (is_name && file_.Find(expression.text) == nullptr &&
        std::ranges::find(rule.parameters, expression.text) == rule.parameters.end()) {
      return InvalidArgument("rule \"{}\", {}: \"{}\" is not defined", rule.name,
                             file_.LocationOf(expression.offset_bytes), expression.text);
    }
    for (const LarkExpression& part : expression.parts) RETURN_IF_ERROR(CheckNames(rule, part));
    return absl::OkStatus();
  }

  Symbol SymbolOf(const Instance& instance) {
    const auto [entry, is_new] = symbols_.try_emplace(instance);
    if (is_new) {
      const std::string& name = instance.definition->name;
      budget_.Spend(30 + name.size() / 8);
      entry->second = grammar_.AddNonterminal(instance.arguments.empty() ? name : name + "{...}");
      unexpanded_.emplace_back(*entry);
    }
    return entry->second;
  }

  absl::StatusOr<Meaning> MeaningOf(const LarkExpression& value, const Instance& scope) {
    if (value.kind != LarkKind::kRule) {
      ASSIGN_OR_RETURN(const Symbol terminal, terminals_.SymbolOf(value));
      return Meaning{terminal};
    }
    const std::vector<std::string>& parameters = scope.definition->parameters;
    budget_.Spend(parameters.size());
    const auto parameter = std::ranges::find(parameters, value.text);
    const Meaning named = parameter == parameters.end()
                              ? Meaning{.pending_template = file_.Find(value.text)}
                              : scope.arguments[parameter - parameters.begin()];
    Instance instance = {named.pending_template};
    const size_t wanted = instance.definition ? instance.definition->parameters.size() : 0;
    if (value.parts.empty() && (wanted > 0 || instance.definition == nullptr)) return named;
    if (value.parts.size() != wanted) {
      return file_.Refuse(value.offset_bytes, fmt::format("\"{}\" takes {} arguments, not {}",
                                                          value.text, wanted, value.parts.size()));
    }
    for (const LarkExpression& argument : value.parts) {
      ASSIGN_OR_RETURN(instance.arguments.emplace_back(), MeaningOf(argument, scope));
    }
    return Meaning{SymbolOf(instance)};
  }

  absl::StatusOr<Expansion> Expand(const LarkExpression& expression, const Instance& scope) {
    if (!budget_.Spend(10)) return budget_.status();
    if (expression.kind == LarkKind::kRepeat) {
      ASSIGN_OR_RETURN(const Expansion body, Expand(expression.parts[0], scope));
      return ebnf_.Repeat(body, expression.min_count, expression.max_count);
    }
    if (expression.kind != LarkKind::kSequence && expression.kind != LarkKind::kAlternatives) {
      ASSIGN_OR_RETURN(const Meaning meaning, MeaningOf(expression, scope));
      if (meaning.pending_template == nullptr) return Expansion{{meaning.symbol}};
      return file_.Refuse(expression.offset_bytes,
                          fmt::format("the template \"{}\" needs arguments", expression.text));
    }
    Expansion whole(expression.kind == LarkKind::kSequence ? 1 : 0);
    for (const LarkExpression& part : expression.parts) {
      ASSIGN_OR_RETURN(Expansion next, Expand(part, scope));
      if (expression.kind == LarkKind::kSequence) {
        whole = ebnf_.Concat(std::move(whole), std::move(next));
      } else {
        std::ranges::move(next, std::back_inserter(whole));
      }
    }
    return whole;
  }

  const LarkFile& file_;
  LarkTerminals& terminals_;
  Grammar& grammar_;
  Budget& budget_;
  EbnfExpander ebnf_;
  std::map<Instance, Symbol> symbols_;
  std::deque<std::pair<Instance, Symbol>> unexpanded_;
};

}  // namespace

absl::Status TranslateLark(std::string_view text, std::string_view start_rule,
                           const CompileOptions& options, int reading_version, const Limits& limits,
                           Budget& budget, Translation& translation) {
  ASSIGN_OR_RETURN(const LarkFile file, ParseLark(text, limits.max_nesting_depth, budget));
  const LarkDefinition* start = file.Find(start_rule);
  if (start == nullptr || IsLarkTerminalName(start_rule) || !start->parameters.empty()) {
    return InvalidArgument("the grammar has no rule \"{}\" to start from", start_rule);
  }
  translation.grammar.lexing = Lexing::kFirstMatch;
  LarkTerminals terminals(file, options, limits, budget, translation);
  RETURN_IF_ERROR(terminals.ComposeNamed());
  RETURN_IF_ERROR(RuleTranslator(file, terminals, translation.grammar, budget).Run(*start));
  RETURN_IF_ERROR(terminals.Finish());
  if (reading_version > 1) translation.grammar.longest_match_bytes = terminals.HiddenMatchBytes();
  return translation.grammar.indentation ? CheckIndentation(file, budget, translation)
                                         : absl::OkStatus();
}

}  // namespace lockstep::grammar
