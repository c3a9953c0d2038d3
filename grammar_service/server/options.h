// The command-line flags for the grammar service's settings.

#pragma once

#include "common/program/flags.h"
#include "grammar_service/grammar/limits.h"
#include "grammar_service/session/options.h"

namespace lockstep::grammar {

// What one constraint may spend.
void AddLimitFlags(Command& command, Limits& limits);

// Those, and the rest of the options.
void AddServiceFlags(Command& command, ServiceOptions& options);

}  // namespace lockstep::grammar
