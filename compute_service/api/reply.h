// Converts the engine's output to the API's proto messages.

#pragma once

#include "compute_service/chat/tool_call_parser.h"
#include "compute_service/engine/request.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute {

v1::Output OutputOf(const GeneratedToken& token);
// Replaces the output's text with what the tool call parser made of it.
void SetParts(const ToolCallParser::Parts& parts, v1::Output& output);
// Appends one streamed part to the accumulated output.
void Append(const v1::Output& part, v1::Output& whole);

void AddSummary(const Summary& summary, v1::Summary& message);

}  // namespace lockstep::compute
