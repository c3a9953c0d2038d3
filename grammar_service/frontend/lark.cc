#include "grammar_service/frontend/lark.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <map>
#include <utility>

#include "grammar_service/frontend/ebnf.h"
#include "grammar_service/frontend/lark_indentation.h"
#include "grammar_service/frontend/lark_terminals.h"
#include "grammar_service/schema/quoting.h"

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

// The terminal or pattern that is all of a rule's body, or null.
const LarkExpression* OnlyTerminalOf(const LarkExpression& body) {
  if (body.kind == LarkKind::kTerminal || body.kind == LarkKind::kPattern) return &body;
  const bool is_group = body.kind == LarkKind::kAlternatives || body.kind == LarkKind::kSequence;
  return is_group && body.parts.size() == 1 ? OnlyTerminalOf(body.parts[0]) : nullptr;
}

// What all the files of one grammar share.
struct LarkJob {
  const CompileOptions& options;
  const Limits& limits;
  Budget& budget;
  Translation& translation;
  int scope_count = 1;
};

// Translates one file: the grammar itself, or one that is nested in it.
class RuleTranslator {
 public:
  RuleTranslator(const LarkFile& file, LarkScope scope, LarkJob& job)
      : file_(file),
        scope_(scope),
        job_(job),
        terminals_(file, scope, job.options, job.limits, job.budget, job.translation),
        grammar_(job.translation.grammar),
        budget_(job.budget),
        ebnf_(grammar_, budget_) {}

  // Translates the rules that the start rule can reach, and returns its symbol.
  absl::StatusOr<Symbol> Run(std::string_view start_rule) {
    const LarkDefinition* start = file_.Find(start_rule);
    if (start == nullptr || IsLarkTerminalName(start_rule) || !start->parameters.empty()) {
      return InvalidArgument("the grammar has no rule \"{}\" to start from", start_rule);
    }
    RETURN_IF_ERROR(terminals_.ComposeNamed());
    for (const LarkDefinition& definition : file_.definitions) {
      if (IsLarkTerminalName(definition.name)) continue;
      RETURN_IF_ERROR(CheckNames(definition, definition.body));
      if (definition.parameters.empty()) terminals_.NameAnonymous(definition.body);
    }
    const Symbol start_symbol = SymbolOf({start});
    for (; !unexpanded_.empty(); unexpanded_.pop_front()) {
      const auto& [instance, symbol] = unexpanded_.front();
      if (!instance.arguments.empty()) terminals_.NameAnonymous(instance.definition->body);
      ebnf_.Enter(grammar_.NameOf(symbol));
      ASSIGN_OR_RETURN(Expansion expansion, Expand(instance.definition->body, instance));
      ebnf_.Define(symbol, std::move(expansion));
    }
    RETURN_IF_ERROR(budget_.status());
    RETURN_IF_ERROR(terminals_.Finish());
    return start_symbol;
  }

  ByteSet HiddenMatchBytes() const { return terminals_.HiddenMatchBytes(); }

 private:
  absl::StatusOr<Symbol> TranslateQuoted(const LarkExpression& quoted) {
    LarkFile file = {.text = quoted.text, .dialect = LarkDialect::kLlguidance};
    if (quoted.kind == LarkKind::kQuotedGrammar) {
      ASSIGN_OR_RETURN(file,
                       ParseLark(file.text, file.dialect, job_.limits.max_nesting_depth, budget_));
    } else {
      file.indices["start"] = 0;
      file.definitions.push_back(
          {.name = "start",
           .body = {.kind = LarkKind::kPattern,
                    .text = "the pattern",
                    .pattern = {.value = WithoutOuterAnchors(quoted.text)}}});
    }
    if (quoted.embedding == Embedding::kTaggedValue)
      grammar_.kept_out_text = kTaggedArgumentEnd.substr(1);
    const LarkScope scope = {job_.scope_count++, quoted.embedding, /*is_quoted=*/true};
    return RuleTranslator(file, scope, job_).Run("start");
  }

  absl::StatusOr<Symbol> TranslateNested(const LarkExpression& nested) {
    if (nested.kind == LarkKind::kNestedGrammar) {
      const LarkScope scope = {job_.scope_count++, scope_.embedding, scope_.is_quoted};
      return RuleTranslator(*nested.nested, scope, job_).Run("start");
    }
    if (scope_.is_quoted)
      return file_.Refuse(nested.offset_bytes, "a quoted grammar cannot hold another");
    const absl::StatusOr<Symbol> symbol = TranslateQuoted(nested);
    if (symbol.ok()) return *symbol;
    const auto line =
        static_cast<int>(1 + std::ranges::count(file_.text.substr(0, nested.offset_bytes), '\n'));
    return WithSchemaNote(
        {line, std::string(Message(symbol.status()))},
        At("the grammar quoted at " + file_.LocationOf(nested.offset_bytes), symbol.status()));
  }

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
    if (value.kind >= LarkKind::kNestedGrammar) {
      ASSIGN_OR_RETURN(const Symbol start, TranslateNested(value));
      return Meaning{start};
    }
    if (value.kind == LarkKind::kAnd || value.kind == LarkKind::kNot) {
      return file_.Refuse(value.offset_bytes,
                          "`&` and `~` work only in a terminal, whose name is upper case");
    }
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
    if (instance.definition == nullptr || value.parts.size() != wanted) {
      return file_.Refuse(value.offset_bytes, fmt::format("\"{}\" takes {} arguments, not {}",
                                                          value.text, wanted, value.parts.size()));
    }
    // As a rule, it would have one LALR state for all its uses, where terminals would compete that
    // llguidance keeps apart.
    if (const LarkExpression* only = OnlyTerminalOf(instance.definition->body);
        only != nullptr && wanted == 0 && file_.dialect == LarkDialect::kLlguidance) {
      return MeaningOf(*only, scope);
    }
    for (const LarkExpression& argument : value.parts) {
      ASSIGN_OR_RETURN(instance.arguments.emplace_back(), MeaningOf(argument, scope));
    }
    return Meaning{SymbolOf(instance)};
  }

  absl::StatusOr<Expansion> Expand(const LarkExpression& expression, const Instance& scope) {
    if (!budget_.Spend(10)) return budget_.status();
    if (expression.kind == LarkKind::kRepeat) {
      ASSIGN_OR_RETURN(Expansion body, Expand(expression.parts[0], scope));
      // In Lark's dialect the rules must stay those that Lark builds.
      if (file_.dialect == LarkDialect::kLlguidance)
        return ebnf_.RepeatAny(std::move(body), expression.min_count, expression.max_count);
      return ebnf_.Repeat(body, expression.min_count, expression.max_count);
    }
    if (expression.kind != LarkKind::kSequence && expression.kind != LarkKind::kAlternatives) {
      ASSIGN_OR_RETURN(const Meaning meaning, MeaningOf(expression, scope));
      if (terminals_.IsOptional(meaning.symbol)) return Expansion{{meaning.symbol}, {}};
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
  const LarkScope scope_;
  LarkJob& job_;
  LarkTerminals terminals_;
  Grammar& grammar_;
  Budget& budget_;
  EbnfExpander ebnf_;
  std::map<Instance, Symbol> symbols_;
  std::deque<std::pair<Instance, Symbol>> unexpanded_;
};

absl::Status TranslateInDialect(std::string_view text, LarkDialect dialect,
                                std::string_view start_rule, int reading_version, LarkJob job) {
  ASSIGN_OR_RETURN(const LarkFile file,
                   ParseLark(text, dialect, job.limits.max_nesting_depth, job.budget));
  Grammar& grammar = job.translation.grammar;
  grammar.lexing = Lexing::kFirstMatch;
  if (dialect == LarkDialect::kLlguidance) {
    grammar.may_start_with_ignored = file.allows_initial_skip;
    grammar.terminals[kEndOfText].scope = kNoScope;
  }
  RuleTranslator translator(file, {}, job);
  ASSIGN_OR_RETURN(grammar.start, translator.Run(start_rule));
  if (reading_version > 1)
    grammar.longest_match_bytes =
        job.scope_count > 1 ? ByteSet::All() : translator.HiddenMatchBytes();
  return grammar.indentation ? CheckIndentation(file, job.budget, job.translation)
                             : absl::OkStatus();
}

}  // namespace

absl::Status TranslateLark(std::string_view text, std::string_view start_rule,
                           const CompileOptions& options, int reading_version, const Limits& limits,
                           Budget& budget, Translation& translation) {
  const LarkJob job = {options, limits, budget, translation};
  absl::Status status =
      TranslateInDialect(text, LarkDialect::kLark, start_rule, reading_version, job);
  if (status != NeedsLlguidance()) return status;
  translation.grammar = {};
  translation.schemas.clear();
  translation.report = {};
  return TranslateInDialect(text, LarkDialect::kLlguidance, start_rule, reading_version, job);
}

}  // namespace lockstep::grammar
