// Turns errors into HTTP responses.

#pragma once

#include <string>
#include <string_view>

#include "common/base/status.h"
#include "compute_service/server/http/exchange.h"

namespace lockstep::compute::http {

struct HttpError {
  int status;
  std::string message;
  std::string field;  // The field of the request that is at fault, if one is known.
};

// Gives an error the body that an API's clients expect.
using ErrorWriter = std::string (*)(const HttpError& error);
// OpenAI's shape also serves for errors that belong to no API.
std::string WriteOpenAiError(const HttpError& error);

// The result names no field.
HttpError ToHttpError(const absl::Status& error);

Part ErrorPart(const HttpError& error, ErrorWriter write = WriteOpenAiError);
inline Part ErrorPart(int status, std::string_view message) {
  return ErrorPart({status, std::string(message)});
}

}  // namespace lockstep::compute::http
