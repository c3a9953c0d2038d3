// Errors in OpenAI's shape.

#pragma once

#include <string_view>

#include "common/base/status.h"
#include "compute_service/server/http/exchange.h"

namespace lockstep::compute::http {

// `parameter` is the field at fault, if one is known.
Part ErrorPart(int status, std::string_view message, std::string_view parameter = "");
Part ErrorPart(const absl::Status& error, std::string_view parameter = "");

}  // namespace lockstep::compute::http
