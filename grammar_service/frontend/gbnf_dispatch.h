// Free text in which certain strings, the triggers, must be followed by a given structure. It is
// XGrammar's TagDispatch, and the heart of a structural tag.

#pragma once

#include <string>
#include <vector>

#include "grammar_service/frontend/gbnf_syntax.h"

namespace lockstep::grammar {

struct Dispatch {
  struct Case {
    std::string trigger;  // Not empty.
    GbnfExpression rest;
  };

  std::vector<Case> cases;
  std::vector<std::string> excludes;         // The free text cannot contain these.
  bool repeats = true;                       // Otherwise the text ends with the first case.
  int64_t max_character_count = kUnbounded;  // Only without cases.
};

GbnfExpression ExpressionOf(Dispatch dispatch, TermPool& terms);

// Builders of expressions that have no source text.
GbnfExpression GbnfText(TermId term);
GbnfExpression GbnfSequence(std::vector<GbnfExpression> parts);
GbnfExpression GbnfAlternatives(std::vector<GbnfExpression> parts);
GbnfExpression GbnfRepeat(GbnfExpression body, int64_t min_count, int64_t max_count);

}  // namespace lockstep::grammar
