// Compiles a constraint. Thread-safe. Nothing here depends on a vocabulary.

#pragma once

#include <memory>
#include <stop_token>

#include "common/base/status.h"
#include "grammar_service/grammar/limits.h"
#include "grammar_service/grammar/source.h"
#include "grammar_service/parser/compiled_grammar.h"

namespace lockstep::grammar {

// The constraint is either enforced in full or refused. InvalidArgument names a line and column or
// a JSON pointer, and says `unsatisfiable` if no text meets the constraint. ResourceExhausted names
// the limit. An error in a schema that a Lark grammar embeds also has a SchemaNote. Once `stop` is
// requested, the call soon returns Cancelled.
absl::StatusOr<std::shared_ptr<const CompiledGrammar>> Compile(const ConstraintSource& source,
                                                               const Limits& limits = {},
                                                               const std::stop_token& stop = {});

}  // namespace lockstep::grammar
