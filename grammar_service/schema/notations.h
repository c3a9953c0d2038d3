// Fits the normal form of a tool's parameters to a notation other than JSON.
//
// A notation writes the outermost object differently from those within it, and a recursive schema
// may use one shape for both. So the outermost shapes are copied and given their role. What the
// notation cannot write, or what its reader would take for something else, is then taken out of the
// form, so that the frames never lead there. For example, if a tagged argument may be a string or
// null, the string "None" is taken out.

#pragma once

#include <vector>

#include "grammar_service/schema/viability.h"

namespace lockstep::grammar {

// `existence` is that of `form` as it was, and is no longer valid afterwards. For
// Notation::kTagged, the result says how to read the arguments.
std::vector<TaggedArgument> FitToNotation(Notation notation, const Viability::Costs& existence,
                                          Budget& budget, NormalForm& form);

}  // namespace lockstep::grammar
