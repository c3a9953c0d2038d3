#include "grammar_service/frontend/gbnf_dispatch.h"

#include <utility>

#include "grammar_service/regex/char_set.h"

namespace lockstep::grammar {

GbnfExpression ExpressionOf(Dispatch dispatch, TermPool& terms) {
  std::vector<std::string> stoppers = std::move(dispatch.excludes);
  std::erase(stoppers, "");
  for (const Dispatch::Case& each : dispatch.cases) stoppers.push_back(each.trigger);
  const TermId character = (~CharSet()).ToTerm(terms);
  const TermId up_to_stopper =
      terms.Concat(terms.Repeat(terms.Bytes(ByteSet::All()), 0, kUnbounded),
                   terms.Literals(std::move(stoppers)));
  GbnfExpression last_text =
      GbnfText(terms.Optional(terms.And({terms.Repeat(character, 1, dispatch.max_character_count),
                                         terms.Not(terms.StartingWith(up_to_stopper))})));
  if (dispatch.cases.empty()) return last_text;

  std::vector<GbnfExpression> ways;
  for (Dispatch::Case& each : dispatch.cases) {
    const TermId up_to_trigger =
        terms.Concat(terms.Repeat(character, 0, kUnbounded), terms.Literal(each.trigger));
    ways.push_back(GbnfSequence({GbnfText(terms.And({up_to_trigger, terms.NotPast(up_to_stopper)})),
                                 std::move(each.rest)}));
  }
  if (!dispatch.repeats) return GbnfAlternatives({GbnfAlternatives(std::move(ways)), last_text});
  return GbnfSequence({GbnfRepeat(GbnfAlternatives(std::move(ways)), 0, kUnbounded), last_text});
}

GbnfExpression GbnfText(TermId term) { return {.kind = GbnfExpression::Kind::kText, .term = term}; }

GbnfExpression GbnfSequence(std::vector<GbnfExpression> parts) {
  return {.parts = std::move(parts)};
}

GbnfExpression GbnfAlternatives(std::vector<GbnfExpression> parts) {
  if (parts.empty()) return GbnfText(kNoText);
  return {.kind = GbnfExpression::Kind::kAlternatives, .parts = std::move(parts)};
}

GbnfExpression GbnfRepeat(GbnfExpression body, int64_t min_count, int64_t max_count) {
  GbnfExpression repeat = {
      .kind = GbnfExpression::Kind::kRepeat, .min_count = min_count, .max_count = max_count};
  repeat.parts.push_back(std::move(body));
  return repeat;
}

}  // namespace lockstep::grammar
