// Reads the fields that a batch line and an HTTP request have in common into the typed request. A
// null is an absent field. Every error records the field that it is about.

#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute {

// Takes a string, or a list of text parts as OpenAI's API has them.
absl::StatusOr<std::string> ContentOf(const json::value& content);

// The messages and the tools, as OpenAI's API has them, and the date.
std::span<const std::string_view> ConversationFieldNames();
absl::Status ReadConversation(const json::object& request, v1::Chat& chat);

// The names of all fields in field_table.h, which the next two functions read.
std::vector<std::string_view> TableFieldNames();
absl::Status ReadSettings(const json::object& request, v1::Generation& out);
// A JSON Schema's options go into the constraint, which must have been read, and apply to the tools
// too. With neither, an option is refused. The exception is `literal_schema`, which a client may
// send with every request.
absl::Status ReadSchemaOptions(const json::object& request, v1::Generation& out);

}  // namespace lockstep::compute
