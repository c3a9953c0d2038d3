// Computes an entry of the lexeme cache: it walks the vocabulary with the lexer alone, and sorts
// the tokens into groups. Stepping the lexer at every trie node would take milliseconds, so the
// walk has four shortcuts:
//
// - If the state takes any plain text up to some length, those tokens come as a ready mask.
// - While the lexer treats the bytes of a class alike, the walk follows the ClassTrie. Where it
//   tells them apart, the walk goes on in the token trie.
// - There, a subtree is accepted whole if the state takes any run of the subtree's TextClass.
// - Keywords tell the letters apart, but only along their own few paths. So an entry with keywords
//   starts as a copy of that for the middle of an identifier, and only those paths are sorted anew.

#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "grammar_service/mask/vocabulary_tables.h"

namespace lockstep::grammar {

// Returns another entry of the lexeme cache, or null once the budget is spent.
using EntryOf = absl::FunctionRef<std::shared_ptr<const LexemeTokens>(const LexemeTokens::Scope&)>;

// The ends of the scope's own state are left to the caller, and so is LexemeTokens::work.
LexemeTokens ClassifyTokens(const LexemeTokens::Scope& scope, Automaton& automaton,
                            const VocabularyTables& tables, EntryOf entry_of);

}  // namespace lockstep::grammar
