#include "grammar_service/regex/non_empty.h"

namespace lockstep::grammar {

TermId NonEmptyTerms::Of(TermId term) {
  if (!terms_[term].nullable) return term;
  if (const auto known = known_.find(term); known != known_.end()) return known->second;
  TermIds ways;
  TermId rest = term;
  for (; terms_[rest].kind == TermKind::kConcat && budget_.Spend(); rest = terms_[rest].parts[1])
    ways.push_back(terms_.Concat(Of(terms_[rest].parts[0]), terms_[rest].parts[1]));
  const Term& last = terms_[rest];
  if (last.kind == TermKind::kRepeat) {
    ways.push_back(terms_.Repeat(Of(last.parts[0]), 1, last.max_count));
  } else if (last.kind == TermKind::kUnion || last.kind == TermKind::kChoice) {
    for (const TermId part : last.parts) ways.push_back(Of(part));
  } else if (last.kind == TermKind::kAnd || last.kind == TermKind::kNot) {
    ways.push_back(terms_.NonEmpty(rest));
  }
  return known_[term] = terms_.Union(ways);
}

}  // namespace lockstep::grammar
