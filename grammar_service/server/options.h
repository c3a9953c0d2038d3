// The command-line flags for the grammar service's settings.

#pragma once

#include "common/program/flags.h"
#include "grammar_service/grammar/limits.h"
#include "grammar_service/session/options.h"

namespace lockstep::grammar {

// Adds the flags for the limits on one constraint.
void AddLimitFlags(Command& command, Limits& limits);

// Adds those flags, and the ones for all other options.
void AddServiceFlags(Command& command, ServiceOptions& options);

}  // namespace lockstep::grammar
