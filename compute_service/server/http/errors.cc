#include "compute_service/server/http/errors.h"

#include "common/base/json.h"
#include "common/rpc/grpc_status.h"

namespace lockstep::compute::http {
namespace {

int HttpStatusOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kResourceExhausted:
      return 429;
    case absl::StatusCode::kUnavailable:
      return 503;
    default:
      return 500;
  }
}

json::value CodeOf(int status, std::string_view parameter) {
  if (status == 401) return "invalid_api_key";
  if (status == 404 && parameter == "model") return "model_not_found";
  if (status == 429) return "rate_limit_exceeded";
  return nullptr;
}

}  // namespace

std::string WriteOpenAiError(const HttpError& error) {
  const char* type = error.status >= 500   ? "server_error"
                     : error.status == 429 ? "rate_limit_error"
                                           : "invalid_request_error";
  json::object body;
  body["error"] = {{"message", error.message},
                   {"type", type},
                   {"param", error.field.empty() ? json::value() : json::value(error.field)},
                   {"code", CodeOf(error.status, error.field)}};
  return WriteJson(body);
}

HttpError ToHttpError(const absl::Status& error) {
  return {HttpStatusOf(error.code()), std::string(Message(error))};
}

Part ErrorPart(const HttpError& error, ErrorWriter write) {
  const std::string message = WireMessage(InvalidArgument("{}", error.message));
  return {.status = error.status, .bytes = write({error.status, message, error.field})};
}

}  // namespace lockstep::compute::http
