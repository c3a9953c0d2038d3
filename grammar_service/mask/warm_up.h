// Fills a vocabulary's cache with the lexemes that nearly every JSON Schema has: whitespace,
// numbers, and strings under any length limit.

#pragma once

#include "grammar_service/mask/vocabulary_index.h"

namespace lockstep::grammar {

void WarmUp(const std::shared_ptr<const VocabularyIndex>& index, const Limits& limits);

}  // namespace lockstep::grammar
