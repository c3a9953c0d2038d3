#include "compute_service/server/http/errors.h"

#include "common/base/json.h"
#include "common/rpc/grpc_status.h"

namespace lockstep::compute::http {
namespace {

int StatusOf(absl::StatusCode code) {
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

Part ErrorPart(int status, std::string_view message, std::string_view parameter) {
  const char* type = status >= 500   ? "server_error"
                     : status == 429 ? "rate_limit_error"
                                     : "invalid_request_error";
  json::object body;
  body["error"] = {{"message", WireMessage(InvalidArgument("{}", message))},
                   {"type", type},
                   {"param", parameter.empty() ? json::value() : json::value(parameter)},
                   {"code", CodeOf(status, parameter)}};
  return {.status = status, .bytes = WriteJson(body)};
}

Part ErrorPart(const absl::Status& error, std::string_view parameter) {
  return ErrorPart(StatusOf(error.code()), Message(error), parameter);
}

}  // namespace lockstep::compute::http
