// Closes the objects of a normal form to the keys that their schemas name.
//
// Every negation has been worked out by then, and the form only says what may be written. Taking
// members from a shape therefore lets no invalid value in.
//
// Shapes that differ only in how they fail a negated schema form a group. If one of a group can do
// with its named keys, those that cannot are dropped. A group that needs other keys stays open.

#pragma once

#include <span>
#include <vector>

#include "grammar_service/grammar/source.h"
#include "grammar_service/schema/normal_form.h"

namespace lockstep::grammar {

struct ClosableShape {
  ShapeId shape;
  int32_t group;
  std::vector<bool> is_declared;  // For each named key. Only a negation names the others.
};

// The items of `uniqueItems` stay open if `minItems` may need more than there are closed ones. The
// form means nothing if the budget is spent.
void CloseObjects(std::span<const ClosableShape> closables, const CompileOptions& options,
                  Budget& budget, NormalForm& form);

}  // namespace lockstep::grammar
