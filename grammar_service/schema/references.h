// Resolves a `$ref` to a location in the schema, by pointer, id or anchor, or to a built-in
// metaschema. Nothing is ever fetched. Not thread-safe.

#pragma once

#include <map>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "grammar_service/regex/budget.h"
#include "grammar_service/schema/document.h"

namespace lockstep::grammar {

// Follows a JSON pointer, given without its `#`, from `location`.
absl::StatusOr<SchemaLocation> Follow(SchemaLocation location, std::string_view pointer);

class References {
 public:
  // The document and the budget must outlive this object, which must outlive the locations it
  // returns.
  References(const SchemaDocument& document, Budget& budget)
      : document_(document), budget_(budget) {}

  // `from` is the schema that holds the reference. Another document is an Unimplemented error.
  absl::StatusOr<SchemaLocation> Resolve(const SchemaLocation& from, std::string_view reference);
  // Whether a dynamic reference that resolves to `target` could end up anywhere else.
  bool IsAmbiguous(const SchemaLocation& target, std::string_view reference);

 private:
  void Index();
  void IndexSchema(const SchemaLocation& schema, std::string base);
  absl::StatusOr<SchemaLocation> Resource(const std::string& address);

  const SchemaDocument& document_;
  Budget& budget_;
  std::map<std::string, SchemaLocation, std::less<>>
      by_address_;  // Resources, and anchors after a `#`.
  std::map<const json::value*, std::string> addresses_;
  std::map<std::string, int, std::less<>> dynamic_anchor_counts_;  // A recursive one's name is "".
  std::map<Draft, SchemaDocument> metaschemas_;
};

}  // namespace lockstep::grammar
