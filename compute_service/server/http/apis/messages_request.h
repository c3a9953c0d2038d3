// Reads a request to Anthropic's Messages API. docs/agent-apis.md lists the fields.

#pragma once

#include "compute_service/server/http/apis/openai_request.h"

namespace lockstep::compute::http {

struct MessagesRequest {
  OpenAiRequest chat;
  bool has_cache_control = false;
};

// It does not insist on `max_tokens`, which a request to count tokens lacks.
absl::StatusOr<MessagesRequest> ReadMessagesRequest(json::object body);

}  // namespace lockstep::compute::http
