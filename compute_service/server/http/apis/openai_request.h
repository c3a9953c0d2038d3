// Reads what OpenAI's chat completions and completions requests have in common. docs/openai.md
// lists the fields.

#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute::http {

struct OpenAiRequest {
  std::vector<v1::Generation> generations;  // One for each prompt.
  bool is_streamed = false;
  bool streams_usage = false;
  bool has_usage_in_each_chunk = false;
};

// Refuses any member of `value` that is set and is not among `names`.
absl::Status CheckMembers(const json::value& value, std::initializer_list<std::string_view> names);

// Refuses a field that is neither common nor among `own_names`, and reads whether to stream. The
// result has no generations yet.
absl::StatusOr<OpenAiRequest> StartOpenAiRequest(const json::object& body,
                                                 std::span<const std::string_view> own_names);

// Reads everything but the prompt. It rewrites some fields of `body` in their usual form.
absl::StatusOr<v1::Generation> ReadOpenAiSettings(json::object& body);

}  // namespace lockstep::compute::http
