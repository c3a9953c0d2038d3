// Writes what the engine gives as the API's messages.

#pragma once

#include "compute_service/engine/request.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute {

void Append(const GeneratedToken& token, v1::Output& output);

void AddSummary(const Summary& summary, v1::Summary& message);

}  // namespace lockstep::compute
