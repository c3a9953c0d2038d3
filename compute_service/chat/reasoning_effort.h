// Maps the variable `reasoning_effort` to what a template takes.

#pragma once

#include "compute_service/chat/chat_template.h"

namespace lockstep::compute {

// Whether this is one of minimal, low, medium, high, xhigh and max.
bool IsReasoningEffort(const json::value& value);

// An effort turns on a template's `enable_thinking`, unless the chat sets that itself. An effort
// that the template does not take becomes the nearest one that it does, and the higher of two.
void FitReasoningEffort(const ChatTemplate& chat_template, Chat& chat);

}  // namespace lockstep::compute
