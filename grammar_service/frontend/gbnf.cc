#include "grammar_service/frontend/gbnf.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "common/base/utf8.h"
#include "grammar_service/frontend/ebnf.h"
#include "grammar_service/frontend/gbnf_folding.h"

namespace lockstep::grammar {
namespace {

using GbnfKind = GbnfExpression::Kind;

constexpr size_t kMaxNameSizeBytes = 40;

// The start of the source's first line.
std::string TerminalNameOf(std::string_view source) {
  if (source.empty()) return "TEXT";
  std::string_view shown =
      source.substr(0, std::min(source.find_first_of("\r\n"), kMaxNameSizeBytes));
  shown = shown.substr(0, WholeUtf8Size(shown));
  return fmt::format("{}{}", shown, shown.size() < source.size() ? "..." : "");
}

class GbnfTranslator {
 public:
  GbnfTranslator(const GbnfFile& file, Translation& translation, Budget& budget)
      : file_(file),
        terms_(translation.terms),
        grammar_(translation.grammar),
        budget_(budget),
        ebnf_(grammar_, budget) {}

  // Translates the rules that the root can reach.
  void Run() {
    for (const std::string& name : file_.excluded_tokens) TokenNamed(name);
    for (grammar_.start = SymbolOf(file_.root); !unexpanded_.empty(); unexpanded_.pop_front()) {
      const GbnfRule& rule = file_.rules[unexpanded_.front()];
      ebnf_.Enter(std::string(rule.name));
      ebnf_.Define(SymbolOf(unexpanded_.front()), Expand(rule.body));
    }
    if (file_.rules[file_.root].body.kind != GbnfKind::kText) return;
    for (const auto& [term, terminal] : texts_) grammar_.terminals[terminal].is_last = true;
  }

 private:
  Symbol SymbolOf(size_t rule) {
    const auto [entry, is_new] = rules_.try_emplace(rule);
    if (is_new) {
      entry->second = grammar_.AddNonterminal(std::string(file_.rules[rule].name));
      unexpanded_.push_back(rule);
    }
    return entry->second;
  }

  Symbol TokenNamed(const std::string& name) {
    const auto [entry, is_new] = tokens_.try_emplace(name);
    if (is_new)
      entry->second = grammar_.AddTerminal({.kind = Terminal::Kind::kSpecialToken, .name = name});
    return entry->second;
  }

  Expansion ExpandText(const GbnfExpression& text) {
    if (text.term == kEmptyText) return {{}};
    const auto [entry, is_new] = texts_.try_emplace(text.term);
    if (is_new)
      entry->second =
          grammar_.AddTerminal({.name = TerminalNameOf(text.source), .term = text.term});
    Expansion expansion = {{entry->second}};
    if (terms_[text.term].nullable) expansion.emplace_back();
    return expansion;
  }

  Expansion Expand(const GbnfExpression& expression) {
    if (!budget_.Spend(10)) return {};
    if (expression.kind == GbnfKind::kText) return ExpandText(expression);
    if (expression.kind == GbnfKind::kRule) return {{SymbolOf(expression.rule)}};
    if (expression.kind == GbnfKind::kSpecialToken) return {{TokenNamed(expression.token)}};
    if (expression.kind == GbnfKind::kSchema) return {{expression.schema}};
    if (expression.kind == GbnfKind::kRepeat)
      return ebnf_.RepeatAny(Expand(expression.parts[0]), expression.min_count,
                             expression.max_count);
    Expansion whole(expression.kind == GbnfKind::kSequence ? 1 : 0);
    for (const GbnfExpression& part : expression.parts) {
      Expansion next = Expand(part);
      if (expression.kind == GbnfKind::kSequence) {
        whole = ebnf_.Concat(std::move(whole), std::move(next));
      } else {
        std::ranges::move(next, std::back_inserter(whole));
      }
    }
    return whole;
  }

  const GbnfFile& file_;
  const TermPool& terms_;
  Grammar& grammar_;
  Budget& budget_;
  EbnfExpander ebnf_;
  absl::flat_hash_map<size_t, Symbol> rules_;
  absl::flat_hash_map<TermId, Symbol> texts_;
  absl::flat_hash_map<std::string, Symbol> tokens_;
  std::deque<size_t> unexpanded_;
};

}  // namespace

absl::Status TranslateGbnf(std::string_view text, const Limits& limits, Budget& budget,
                           Translation& translation) {
  ASSIGN_OR_RETURN(GbnfFile file,
                   ParseGbnf(text, limits.max_nesting_depth, translation.terms, budget));
  return TranslateGbnf(std::move(file), budget, translation);
}

absl::Status TranslateGbnf(GbnfFile file, Budget& budget, Translation& translation) {
  FoldRegularParts(file, translation.terms, budget);
  GbnfTranslator(file, translation, budget).Run();
  return budget.status();
}

}  // namespace lockstep::grammar
