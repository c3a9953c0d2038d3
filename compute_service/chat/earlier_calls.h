// Rewrites the calls and results in a chat's history, for templates that cannot show them as
// OpenAI's API has them.

#pragma once

#include "compute_service/chat/call_syntax.h"
#include "compute_service/chat/chat_template.h"

namespace lockstep::compute {

// For a template that writes only one call of a message. Each call gets a message of its own, which
// its result follows.
json::array PairCallsWithResults(const CallSyntax& syntax, const json::array& messages);

// For a template that has no place for calls, and expects the model's own text in their stead. The
// arguments must be in JSON or in Python's notation. No message may be added before these
// afterwards.
void WriteCallsIntoContents(const CallSyntax& syntax, Chat& chat);

// For a template that accepts only ids of nine letters and digits. Any other id is replaced by a
// hash of it.
void ShortenCallIds(json::array& messages);

}  // namespace lockstep::compute
