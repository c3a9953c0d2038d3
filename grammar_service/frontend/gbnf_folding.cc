#include "grammar_service/frontend/gbnf_folding.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/regex/non_empty.h"

namespace lockstep::grammar {
namespace {

using GbnfKind = GbnfExpression::Kind;

// A term that nests deeper stays a rule of its own, since derivatives recurse.
constexpr int kMaxFoldedDepth = 60;

enum class Side : bool { kFirst, kLast };

bool IsText(const GbnfExpression& expression) { return expression.kind == GbnfKind::kText; }

void ListUses(const GbnfExpression& expression, std::vector<size_t>& rules) {
  if (expression.kind == GbnfKind::kRule) rules.push_back(expression.rule);
  for (const GbnfExpression& part : expression.parts) ListUses(part, rules);
}

class Folder {
 public:
  Folder(GbnfFile& file, TermPool& terms, Budget& budget)
      : file_(file), terms_(terms), budget_(budget) {}

  // Each rule is folded after those that it uses, where there is such an order.
  void Run() {
    const size_t count = file_.rules.size();
    std::vector<std::vector<size_t>> users(count);
    std::vector<size_t> waiting_counts(count);
    std::vector<size_t> ready;
    for (size_t rule = 0; rule < count; ++rule) {
      std::vector<size_t> uses;
      ListUses(file_.rules[rule].body, uses);
      std::erase(uses, rule);
      for (const size_t used : uses) users[used].push_back(rule);
      waiting_counts[rule] = uses.size();
      if (uses.empty()) ready.push_back(rule);
    }
    while (!ready.empty()) {
      const size_t rule = ready.back();
      ready.pop_back();
      Fold(file_.rules[rule].body);
      FoldLoop(rule);
      for (const size_t user : users[rule]) {
        if (--waiting_counts[user] == 0) ready.push_back(user);
      }
    }
    for (size_t rule = 0; rule < count; ++rule) {
      if (waiting_counts[rule] > 0) Fold(file_.rules[rule].body);
    }
  }

 private:
  // A rule of the form `x ::= beside x | alone`, or its mirror image.
  struct Linear {
    TermId beside = kNoText;
    TermId alone = kNoText;
  };

  int DepthOf(TermId term) const {
    const auto known = depths_.find(term);
    return known == depths_.end() ? 0 : known->second;
  }
  TermId Over(const TermIds& parts, TermId whole) {
    int depth = 0;
    for (const TermId part : parts) depth = std::max(depth, DepthOf(part) + 1);
    depths_.try_emplace(whole, depth);
    return whole;
  }
  TermId Either(const TermIds& parts) { return Over(parts, terms_.Union(parts)); }
  TermId Sequence(const TermIds& parts) { return Over(parts, terms_.Sequence(parts)); }

  // The body's empty match is removed: see NonEmptyTerms.
  TermId Repeat(TermId body, int64_t min_count, int64_t max_count) {
    return Over({body}, terms_.Repeat(non_empty_.Of(body), terms_[body].nullable ? 0 : min_count,
                                      max_count));
  }

  static void MakeText(GbnfExpression& expression, TermId term) {
    expression = {.kind = GbnfKind::kText, .source = expression.source, .term = term};
  }

  void Fold(GbnfExpression& expression) {
    if (!budget_.Spend(5)) return;
    for (GbnfExpression& part : expression.parts) Fold(part);
    if (expression.kind == GbnfKind::kRule) {
      const GbnfExpression& body = file_.rules[expression.rule].body;
      if (IsText(body) && DepthOf(body.term) <= kMaxFoldedDepth) MakeText(expression, body.term);
    } else if (expression.kind == GbnfKind::kRepeat && IsText(expression.parts[0])) {
      MakeText(expression,
               Repeat(expression.parts[0].term, expression.min_count, expression.max_count));
    } else if (expression.kind == GbnfKind::kSequence ||
               expression.kind == GbnfKind::kAlternatives) {
      if (expression.kind == GbnfKind::kAlternatives) {
        // The texts come first, and the order within each half stays.
        std::vector<GbnfExpression> texts, others;
        for (GbnfExpression& part : expression.parts)
          (IsText(part) ? texts : others).push_back(std::move(part));
        std::ranges::move(others, std::back_inserter(texts));
        expression.parts = std::move(texts);
      }
      JoinTexts(expression);
    }
  }

  void JoinTexts(GbnfExpression& expression) {
    std::vector<GbnfExpression> joined;
    TermIds run;
    for (size_t i = 0; i < expression.parts.size(); ++i) {
      GbnfExpression& part = expression.parts[i];
      const bool is_text = IsText(part);
      if (is_text) run.push_back(part.term);
      if (!is_text || run.size() == 1) joined.push_back(std::move(part));
      if (!is_text || (i + 1 < expression.parts.size() && IsText(expression.parts[i + 1])))
        continue;
      if (run.size() > 1) {
        GbnfExpression& text = joined.back();
        text.term = expression.kind == GbnfKind::kSequence ? Sequence(run) : Either(run);
        if (const std::string_view last = expression.parts[i].source;
            !text.source.empty() && !last.empty()) {
          text.source = {text.source.begin(), last.end()};
        }
      }
      run.clear();
    }
    expression.parts = std::move(joined);
    if (expression.parts.empty()) {
      MakeText(expression, kEmptyText);
    } else if (expression.parts.size() == 1 && IsText(expression.parts[0])) {
      MakeText(expression, expression.parts[0].term);
    }
  }

  std::optional<Linear> AsLinear(const GbnfExpression& expression, size_t rule, Side side) {
    if (IsText(expression)) return Linear{.alone = expression.term};
    if (expression.kind == GbnfKind::kRule && expression.rule == rule)
      return Linear{.beside = kEmptyText};
    const std::vector<GbnfExpression>& parts = expression.parts;
    if (expression.kind == GbnfKind::kSequence && parts.size() == 2) {
      const bool is_last = side == Side::kLast;
      const GbnfExpression& text = parts[is_last ? 0 : 1];
      const std::optional<Linear> inner = AsLinear(parts[is_last ? 1 : 0], rule, side);
      if (!IsText(text) || !inner) return std::nullopt;
      const auto extend = [&](TermId term) {
        return is_last ? Sequence({text.term, term}) : Sequence({term, text.term});
      };
      return Linear{extend(inner->beside), extend(inner->alone)};
    }
    const bool is_option = expression.kind == GbnfKind::kRepeat && expression.max_count == 1;
    const bool is_single = expression.kind == GbnfKind::kSequence && parts.size() == 1;
    if (!is_option && !is_single && expression.kind != GbnfKind::kAlternatives) return std::nullopt;
    TermIds beside;
    TermIds alone = {is_option && expression.min_count == 0 ? kEmptyText : kNoText};
    for (const GbnfExpression& part : parts) {
      const std::optional<Linear> inner = AsLinear(part, rule, side);
      if (!inner) return std::nullopt;
      beside.push_back(inner->beside);
      alone.push_back(inner->alone);
    }
    return Linear{Either(beside), Either(alone)};
  }

  // Arden's rule: `x ::= a x | b` is `a* b`.
  void FoldLoop(size_t rule) {
    GbnfExpression& body = file_.rules[rule].body;
    for (const Side side : {Side::kLast, Side::kFirst}) {
      if (IsText(body) || budget_.spent()) return;
      const std::optional<Linear> linear = AsLinear(body, rule, side);
      if (!linear) continue;
      const TermId loop = Repeat(linear->beside, 0, kUnbounded);
      MakeText(body, side == Side::kLast ? Sequence({loop, linear->alone})
                                         : Sequence({linear->alone, loop}));
    }
  }

  GbnfFile& file_;
  TermPool& terms_;
  Budget& budget_;
  absl::flat_hash_map<TermId, int> depths_;
  NonEmptyTerms non_empty_{terms_, budget_};
};

}  // namespace

void FoldRegularParts(GbnfFile& file, TermPool& terms, Budget& budget) {
  Folder(file, terms, budget).Run();
}

}  // namespace lockstep::grammar
