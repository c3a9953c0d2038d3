// The subset of Jinja that chat templates use, configured as in `transformers`. A template either
// renders exactly as in Jinja, or fails with an error that names the unsupported feature. Immutable
// and thread-safe.

#pragma once

#include <string>
#include <string_view>

#include "common/base/status.h"
#include "compute_service/chat/jinja/syntax.h"
#include "compute_service/chat/jinja/value.h"

namespace lockstep::compute::jinja {

class Template {
 public:
  // An error gives its line and column, here and in Render.
  static absl::StatusOr<Template> Parse(std::string_view source);

  // The error of a function among `variables` keeps its code. limits.h bounds the work.
  absl::StatusOr<MarkedText> Render(const Dict& variables) const;

  // With its line ends normalized.
  const std::string& source() const { return source_; }

 private:
  Template() = default;

  std::string source_;
  Block body_;
};

}  // namespace lockstep::compute::jinja
