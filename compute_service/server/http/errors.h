// Turns errors into HTTP responses.

#pragma once

#include <string>
#include <string_view>

#include "common/base/status.h"
#include "compute_service/server/http/exchange.h"

namespace lockstep::compute::http {

// Gives an error the body that an API's clients expect.
using ErrorWriter = std::string (*)(const HttpError& error);
// OpenAI's shape also serves for errors that belong to no API.
std::string WriteOpenAiError(const HttpError& error);
std::string WriteAnthropicError(const HttpError& error);

// The result names no field.
HttpError ToHttpError(const absl::Status& error);

Part ErrorPart(HttpError error, ErrorWriter write = WriteOpenAiError);

}  // namespace lockstep::compute::http
