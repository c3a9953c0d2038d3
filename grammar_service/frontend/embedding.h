// Rewrites the patterns of a grammar whose text stands inside a string of some other notation, as
// the input of a custom tool stands inside the model's call.

#pragma once

#include "grammar_service/regex/syntax.h"

namespace lockstep::grammar {

enum class Embedding {
  kNone,
  kJsonString,   // Quotes, backslashes and control characters have their shortest JSON escapes.
  kTaggedValue,  // No line may start with the tag that ends the value.
};

// `regex` must have no lookbehind, and no `$`.
void Embed(Embedding embedding, Regex& regex, Budget& budget);

}  // namespace lockstep::grammar
