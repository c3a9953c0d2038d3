// Closes the objects of a normal form, so that they allow only the keys that their schemas name.
// This is the default, which `literal_schema` turns off.
//
// By this stage all negations have been resolved, and the form only says what may be written.
// Removing members from a shape therefore cannot admit an invalid value.
//
// Shapes that differ only in how they fail a negated schema form a group. If some shape of a group
// is satisfiable with its named keys alone, the shapes that are not are dropped. A group that needs
// other keys stays open.

#pragma once

#include <span>
#include <vector>

#include "grammar_service/grammar/source.h"
#include "grammar_service/schema/normal_form.h"

namespace lockstep::grammar {

struct ClosableShape {
  ShapeId shape;
  int32_t group;
  std::vector<bool> is_declared;  // [named key] False if only a negation names it.
};

// The items of a `uniqueItems` array stay open if closing them might leave fewer distinct values
// than `minItems`. If the budget is spent, the form is meaningless.
void CloseObjects(std::span<const ClosableShape> closables, const CompileOptions& options,
                  Budget& budget, NormalForm& form);

}  // namespace lockstep::grammar
