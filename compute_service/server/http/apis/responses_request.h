// Reads a request to OpenAI's Responses API. docs/agent-apis.md lists the fields.

#pragma once

#include <map>
#include <string>

#include "compute_service/server/http/apis/openai_request.h"

namespace lockstep::compute::http {

struct ResponsesRequest {
  OpenAiRequest chat;
  json::object echoed_fields;  // Those that each response object repeats.
  // The model knows a tool in a namespace as NAMESPACE.NAME. This gives the namespace by that name.
  std::map<std::string, std::string> namespaces;
};

absl::StatusOr<ResponsesRequest> ReadResponsesRequest(json::object body);

}  // namespace lockstep::compute::http
