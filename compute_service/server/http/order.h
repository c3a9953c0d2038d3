// Reads a request to OpenAI's chat or completions route. docs/openai.md lists the fields.

#pragma once

#include <string>
#include <vector>

#include "common/base/json.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep::compute::http {

enum class Route { kChat, kCompletion };

struct Order {
  // An error begins with the field at fault.
  static absl::StatusOr<Order> Read(Route route, json::object request);

  Route route = Route::kChat;
  std::vector<v1::Generation> generations;  // One for each prompt.
  bool is_streamed = false;
  bool streams_usage = false;
  bool echoes = false;
};

}  // namespace lockstep::compute::http
