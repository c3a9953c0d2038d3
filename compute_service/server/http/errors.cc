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

json::value CodeOf(const HttpError& error) {
  const int status = error.status;
  if (error.overflow) return "context_length_exceeded";
  if (status == 401) return "invalid_api_key";
  if (status == 404 && error.field == "model") return "model_not_found";
  if (status == 429) return "rate_limit_exceeded";
  return nullptr;
}

const char* AnthropicTypeOf(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    default:
      return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

}  // namespace

std::string WriteOpenAiError(const HttpError& error) {
  const char* type = error.status >= 500   ? "server_error"
                     : error.status == 429 ? "rate_limit_error"
                                           : "invalid_request_error";
  // Frameworks know this error by its wording, or by its code within the message.
  const std::string message = !error.overflow
                                  ? error.message
                                  : fmt::format(
                                        "This model's maximum context length is {} tokens. "
                                        "However, {} (context_length_exceeded)",
                                        error.overflow->context_token_count, error.message);
  json::object body;
  body["error"] = {{"message", message},
                   {"type", type},
                   {"param", error.field.empty() ? json::value() : json::value(error.field)},
                   {"code", CodeOf(error)}};
  return WriteJson(body);
}

std::string WriteAnthropicError(const HttpError& error) {
  std::string message = error.message;
  if (const std::optional<ContextOverflow>& overflow = error.overflow) {
    // Agents know this error by its wording, and read the two numbers from it.
    if (overflow->prompt_token_count > 0) {
      message = fmt::format("{} tokens > {} maximum ({})", overflow->prompt_token_count,
                            overflow->context_token_count - 1, message);
    }
    message.insert(0, "prompt is too long: ");
  }
  json::object body = {{"type", "error"}};
  body["error"] = {{"type", AnthropicTypeOf(error.status)}, {"message", message}};
  return WriteJson(body);
}

HttpError ToHttpError(const absl::Status& error) {
  return {.status = HttpStatusOf(error.code()),
          .message = WireMessage(error),
          .overflow = ContextOverflowOf(error)};
}

Part ErrorPart(HttpError error, ErrorWriter write) {
  error.message = WireMessage(InvalidArgument("{}", error.message));
  return {.status = error.status, .bytes = write(error)};
}

}  // namespace lockstep::compute::http
