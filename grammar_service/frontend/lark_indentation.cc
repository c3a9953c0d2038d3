#include "grammar_service/frontend/lark_indentation.h"

#include <algorithm>
#include <span>

#include "absl/container/flat_hash_map.h"

namespace lockstep::grammar {
namespace {

using Symbols = std::span<const Symbol>;

// Properties that some sequence of terminals derived from a symbol can have.
enum Trait : unsigned {
  kEmpty = 1,
  kEndsInNewline = 2,
  kEndsInDedent = 4,
  kEndsOtherwise = 8,
  kStartsWithIndent = 16,
  kHoldsNewline = 32,
};
constexpr unsigned kEndsLine = kEndsInNewline | kEndsInDedent;

class Checker {
 public:
  Checker(const LarkFile& file, Grammar& grammar, Budget& budget)
      : file_(file),
        grammar_(grammar),
        marks_(*grammar.indentation),
        budget_(budget),
        traits_(grammar.nonterminals.size()),
        may_end_midline_(grammar.nonterminals.size()) {}

  absl::Status Run() {
    std::erase_if(grammar_.rules, [&](const Rule& rule) {
      return HasInBrackets(rule, [&](Symbol symbol) { return symbol == marks_.newline; });
    });
    FindTraits();
    FindMidlineEnds();
    for (const Rule& rule : grammar_.rules) {
      if (budget_.spent()) return budget_.status();
      const std::string_view fault = FaultOf(rule);
      if (fault.empty()) continue;
      const std::string& name = grammar_.NameOf(rule.left);
      const LarkDefinition& definition = *file_.Find(name.substr(0, name.find_first_of("#{")));
      return InvalidArgument("rule \"{}\", {}: {}", definition.name,
                             file_.LocationOf(definition.offset_bytes), fault);
    }
    return budget_.status();
  }

 private:
  int BracketStepOf(Symbol symbol) const {
    return IsTerminal(symbol) ? grammar_.terminals[symbol].bracket_step : 0;
  }

  template <typename Predicate>
  bool HasInBrackets(const Rule& rule, Predicate predicate) const {
    int depth = 0;
    return std::ranges::any_of(rule.right, [&](Symbol symbol) {
      depth += BracketStepOf(symbol);
      return depth > 0 && predicate(symbol);
    });
  }

  unsigned TraitsOf(Symbol symbol) const {
    if (!IsTerminal(symbol)) return traits_[FlipNonterminal(symbol)];
    if (symbol == marks_.newline) return kEndsInNewline | kHoldsNewline;
    if (symbol == marks_.dedent) return kEndsInDedent;
    return kEndsOtherwise | (symbol == marks_.indent ? kStartsWithIndent : 0U);
  }

  static unsigned Joined(unsigned left, unsigned right) {
    unsigned both = (left & (kStartsWithIndent | kHoldsNewline)) |
                    (right & (kEndsLine | kEndsOtherwise | kHoldsNewline));
    if ((left & kEmpty) != 0) both |= right;
    if ((right & kEmpty) != 0) both |= left;
    return both;
  }

  void FindTraits() {
    for (bool grew = true; grew && !budget_.spent();) {
      grew = false;
      for (const Rule& rule : grammar_.rules) {
        budget_.Spend(1 + rule.right.size() / 4);
        unsigned traits = kEmpty;
        for (const Symbol symbol : rule.right) traits = Joined(traits, TraitsOf(symbol));
        unsigned& known = traits_[FlipNonterminal(rule.left)];
        grew |= (traits & ~known) != 0;
        known |= traits;
      }
    }
  }

  // Whether, after the first `size` symbols of the rule, the line has ended or can be made to.
  bool CanEndLine(const Rule& rule, size_t size) const {
    if (size > 0) {
      const Symbol last = rule.right[size - 1];
      if (IsTerminal(last) ? (TraitsOf(last) & kEndsLine) != 0
                           : !may_end_midline_[FlipNonterminal(last)]) {
        return true;
      }
    }
    // Look for another alternative that inserts a line end here, as an expanded `?` or `*` would.
    const Symbols before = Symbols(rule.right).first(size);
    const Symbols after = Symbols(rule.right).subspan(size);
    return std::ranges::any_of(rules_of_.at(rule.left), [&](const Rule* other) {
      const Symbols longer = other->right;
      if (!budget_.Spend(1 + longer.size() / 8) || longer.size() <= after.size()) return false;
      if ((TraitsOf(longer[longer.size() - after.size() - 1]) & kEndsLine) == 0) return false;
      if (after.empty() && longer.size() > 1 && longer[0] == rule.left) return true;
      return longer.size() > rule.right.size() && std::ranges::equal(before, longer.first(size)) &&
             std::ranges::equal(after, longer.last(after.size()));
    });
  }

  void FindMidlineEnds() {
    for (const Rule& rule : grammar_.rules) rules_of_[rule.left].push_back(&rule);
    for (bool grew = true; grew && budget_.Spend(grammar_.rules.size());) {
      grew = false;
      for (const Rule& rule : grammar_.rules) {
        const int32_t left = FlipNonterminal(rule.left);
        if (may_end_midline_[left] || CanEndLine(rule, rule.right.size())) continue;
        may_end_midline_[left] = grew = true;
      }
    }
  }

  // Returns why the rule could cause a dead end, or an empty string.
  std::string_view FaultOf(const Rule& rule) const {
    constexpr std::string_view kUnpaired =
        "with indentation, each alternative must close the brackets and blocks that it opens, and "
        "no others";
    int bracket_count = 0;
    int block_count = 0;
    unsigned before = rule.left == grammar_.start ? kEndsOtherwise : kEmpty;
    for (size_t i = 0; i < rule.right.size(); ++i) {
      const Symbol symbol = rule.right[i];
      bracket_count += BracketStepOf(symbol);
      block_count += (symbol == marks_.indent ? 1 : 0) - (symbol == marks_.dedent ? 1 : 0);
      if (bracket_count < 0 || block_count < 0) return kUnpaired;
      if ((TraitsOf(symbol) & kStartsWithIndent) != 0 &&
          (before & (kEndsInDedent | kEndsOtherwise)) != 0) {
        return "_INDENT can stand only after a newline";
      }
      if (symbol == marks_.dedent && !CanEndLine(rule, i))
        return "_DEDENT can stand only after a newline or a _DEDENT";
      before = Joined(before, TraitsOf(symbol));
    }
    if (bracket_count != 0 || block_count != 0) return kUnpaired;
    if (HasInBrackets(rule, [&](Symbol symbol) { return (TraitsOf(symbol) & kHoldsNewline) != 0; }))
      return "a rule between brackets holds a newline, but newlines are ignored there";
    return "";
  }

  const LarkFile& file_;
  Grammar& grammar_;
  Indentation marks_;
  Budget& budget_;
  std::vector<unsigned> traits_;       // [nonterminal]
  std::vector<bool> may_end_midline_;  // [nonterminal] It may end with no way to finish the line.
  absl::flat_hash_map<Symbol, std::vector<const Rule*>> rules_of_;
};

// Whether a newline that may end can also go on to any column.
bool ReachesEveryColumn(TermId newline, const TermPool& grammar_terms, Budget& budget) {
  Automaton automaton(grammar_terms, ByteSet::All(), budget);
  TermPool& terms = automaton.terms;
  const TermId whole = automaton.Import(newline);
  const TermId blanks = terms.Repeat(terms.Bytes(ByteSet::Of(" \t")), 0, kUnbounded);
  const TermId ended = terms.And({whole, terms.Sequence({kAnyText, terms.Literal("\n"), blanks})});
  const TermId longer = terms.Concat(ended, terms.Bytes(ByteSet::Of(" \n")));
  return !automaton.deriver.IsEmpty(ended) &&
         automaton.deriver.IsEmpty(terms.And({longer, terms.Not(whole)}));
}

}  // namespace

absl::Status CheckIndentation(const LarkFile& file, Budget& budget, Translation& translation) {
  const Terminal& newline = translation.grammar.terminals[translation.grammar.indentation->newline];
  if (newline.is_ignored || !ReachesEveryColumn(newline.term, translation.terms, budget)) {
    return file.Refuse(file.Find(newline.name)->offset_bytes,
                       fmt::format("with indentation, {} must not be ignored, and must take any "
                                   "number of line ends and the blanks after each, as "
                                   "/(\\r?\\n[\\t ]*)+/ does",
                                   newline.name));
  }
  return Checker(file, translation.grammar, budget).Run();
}

}  // namespace lockstep::grammar
