// Expands EBNF operators into BNF rules. Not thread-safe.
//
// Optional parts and short repeats are expanded inline, so `a b?` becomes `a b | a`. That causes
// fewer LALR conflicts than helper rules would. Unbounded repeats become left-recursive helper
// rules, and long counted repeats are built by doubling.

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "grammar_service/grammar/grammar.h"
#include "grammar_service/regex/budget.h"

namespace lockstep::grammar {

// Alternatives, each a sequence.
using Expansion = std::vector<std::vector<Symbol>>;

class EbnfExpander {
 public:
  EbnfExpander(Grammar& grammar, Budget& budget) : grammar_(grammar), budget_(budget) {}

  // Helper rules are named after this rule from now on.
  void Enter(std::string rule_name) { rule_name_ = std::move(rule_name); }

  Expansion Concat(Expansion left, Expansion right);
  Expansion Repeat(const Expansion& body, int64_t min_count, int64_t max_count);
  // Like Repeat, but for any least count, and with no loop around an empty alternative.
  Expansion RepeatAny(Expansion body, int64_t min_count, int64_t max_count);
  void Define(Symbol nonterminal, Expansion expansion);

 private:
  Symbol NewHelper();
  // A nonterminal for `expansion`, the same one each time.
  Symbol Helper(const Expansion& expansion);
  Symbol OneOrMore(const Expansion& body);
  Expansion LongRepeat(Symbol body, int64_t min_count, int64_t max_count);

  Grammar& grammar_;
  Budget& budget_;
  std::string rule_name_;
  std::map<Expansion, Symbol> helpers_;
  std::map<Expansion, Symbol> loops_;
};

}  // namespace lockstep::grammar
