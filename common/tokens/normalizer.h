// The "normalizer" of a tokenizer.json: rewrites text before it is split into words. Immutable.

#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/base/status.h"
#include "common/tokens/marked_text.h"

namespace lockstep {

class Normalizer {
 public:
  // Changes nothing.
  Normalizer() = default;

  static absl::StatusOr<Normalizer> FromJson(const json::value& description);

  // `text` must be UTF-8. Text that replaces a user's text is also marked as the user's.
  absl::StatusOr<MarkedText> Apply(MarkedText text) const;

  // What a space is replaced with, such as "▁"; or empty.
  const std::string& space_mark() const { return space_mark_; }

 private:
  absl::Status AddSteps(const json::value& description);

  std::vector<std::function<absl::StatusOr<MarkedText>(const MarkedText&)>> steps_;
  std::string space_mark_;
};

}  // namespace lockstep
