// Shows a model its tools, and the calls and results so far, in the form that it is to call them.

#pragma once

#include "compute_service/chat/chat_template.h"
#include "compute_service/chat/tools.h"

namespace lockstep::compute {

// Rewrites the calls and results in messages that are as OpenAI's API has them. Receipts of version
// 1 replay through this too.
void ShowEarlierCalls(const CallSyntax& syntax, json::array& messages);

// Does that, and shows the tools: through the template, or in the system message if the template
// has no form for calls that we enforce. The chat's roles must have been fitted.
void ShowTools(const ChatTemplate& chat_template, const CallSyntax& syntax, const ToolUse& use,
               bool has_answer_schema, Chat& chat);

}  // namespace lockstep::compute
