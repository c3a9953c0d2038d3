// The fields that a batch line and a request over HTTP have in common. A null is an absent field,
// and a value of the wrong type is refused by name.

#pragma once

#include <span>
#include <string_view>

#include "common/base/json.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute {

using FieldNames = std::span<const std::string_view>;

// The messages and the tools, as OpenAI's API has them, and the date.
FieldNames ConversationFields();
absl::Status ReadConversation(const json::object& request, v1::Chat& chat);

// A JSON Schema's options.
FieldNames SpellingFields();
// They go into the constraint, which must have been read, and apply to the tools too. With neither,
// an option is refused, but for `literal_schema`, which a client may send with every request.
absl::Status ReadSchemaOptions(const json::object& request, v1::Generation& out);

// Sampling, budgets and what to report.
FieldNames SettingFields();
absl::Status ReadSettings(const json::object& request, v1::Generation& out);

}  // namespace lockstep::compute
