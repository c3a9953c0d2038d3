// The interface between an HTTP connection (connection.h) and the router (router.h): a request, and
// a response that is handed over in parts.

#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "compute_service/engine/request.h"

namespace lockstep::compute::http {

inline constexpr std::string_view kHealthPath = "/health";

struct Request {
  std::string method;
  std::string path;           // Without its query.
  std::string authorization;  // An x-api-key header counts as a bearer token.
  std::string host;
  std::string origin;
  std::string body;
};

struct HttpError {
  int status;
  std::string message;
  std::string field;  // The field of the request that is at fault, if one is known.
  std::optional<ContextOverflow> overflow;
};

enum class ContentType { kJson, kEventStream, kPage };

// A whole response, or a piece of a stream of events.
struct Part {
  int status = 200;  // Read from the first part.
  ContentType type = ContentType::kJson;
  std::string bytes;
  bool is_last = true;
};

// A response in progress. Destroying it cancels its work.
class Response {
 public:
  virtual ~Response() = default;

  // All that has come since the last call, if anything has.
  virtual std::optional<Part> Take() = 0;
};

// Thread-safe.
class Handler {
 public:
  virtual ~Handler() = default;

  // Sees a request before its body is read, and may refuse it. Must not block.
  virtual std::optional<HttpError> CheckHeaders(const Request& request) = 0;
  // Writes an error in the form of the API that the path belongs to.
  virtual Part Refusal(std::string_view path, const HttpError& error) const = 0;
  // The response calls `wake`, from any thread, when it has more to take, and never after its end.
  virtual std::unique_ptr<Response> Handle(const Request& request, std::function<void()> wake) = 0;
};

}  // namespace lockstep::compute::http
