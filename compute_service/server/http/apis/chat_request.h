// Reads a request for a chat completion. The other chat APIs rewrite their requests as one of
// these, so the same conversation gives the same prompt and digest over each of them.

#pragma once

#include "compute_service/server/http/apis/openai_request.h"

namespace lockstep::compute::http {

// The result has one generation.
absl::StatusOr<OpenAiRequest> ReadChatRequest(json::object body);

// Removes a field, and returns it. An absent field is null.
json::value TakeField(json::object& body, std::string_view name);
// Sets a field that another API's field translates to, unless `value` is null. It is an error if
// the client has set that field too.
absl::Status PutField(json::object& body, std::string_view name, json::value value);

// A function in the form of chat completions. Members that are null are left out.
json::object FunctionTool(const json::value& name, const json::value& description,
                          const json::value& parameters, const json::value& strict);
json::object FunctionCall(const json::value& id, std::string_view name, std::string_view arguments);

}  // namespace lockstep::compute::http
