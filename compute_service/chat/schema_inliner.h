// Resolves the references in a tool's parameters, for templates that cannot follow them.

#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "common/base/json.h"

namespace lockstep::compute {

class SchemaInliner {
 public:
  // Within a scope, the targets that have been inlined count as open, so that a reference back to
  // one of them is not inlined again.
  class Scope {
   public:
    explicit Scope(SchemaInliner& inliner) : open_(inliner.open_), count_(open_.size()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { open_.resize(count_); }

   private:
    std::vector<const json::value*>& open_;
    const size_t count_;
  };

  // `root` must outlive this.
  explicit SchemaInliner(const json::value& root) : root_(root), open_({&root}) {}

  // The schema with its own `$ref` and `allOf` merged into it. `depth` is how far it lies below the
  // root.
  json::object Flatten(const json::value& schema, int depth);

 private:
  // Null for a reference that is not a JSON pointer into the root.
  const json::value& TargetOf(std::string_view reference) const;

  const json::value& root_;
  std::vector<const json::value*> open_;
  int64_t inlined_size_bytes_ = 0;
};

}  // namespace lockstep::compute
