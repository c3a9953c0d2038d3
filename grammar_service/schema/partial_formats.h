// The formats that are not regular languages, or are too large to express. By default, a subset of
// each is generated that every validator accepts.

#pragma once

#include "grammar_service/schema/patterns.h"

namespace lockstep::grammar {

// Patterns that mean the same to ECMA-262 and to Python, with groups up to three deep.
TermId RegexTexts(Patterns& patterns);

// Host names of ASCII, and those of up to four short labels in Latin, Greek, Cyrillic, Chinese,
// Japanese or Korean. The caller limits the whole to 253 characters.
TermId IdnHostnameTexts(Patterns& patterns);

// Addresses at such a host, whose local part may hold letters of any script.
TermId IdnEmailTexts(Patterns& patterns);

}  // namespace lockstep::grammar
