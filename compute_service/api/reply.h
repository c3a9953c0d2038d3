// Writes what the engine gives as the API's messages.

#pragma once

#include "compute_service/chat/tool_reader.h"
#include "compute_service/engine/request.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute {

v1::Output OutputOf(const GeneratedToken& token);
// Puts the parts in place of the output's text.
void SetParts(const ToolReader::Parts& parts, v1::Output& output);
// Joins what a stream sends apart.
void Append(const v1::Output& part, v1::Output& whole);

void AddSummary(const Summary& summary, v1::Summary& message);

}  // namespace lockstep::compute
