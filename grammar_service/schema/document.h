// A schema's parsed JSON, with its JSON Schema draft and its numbers as exact decimals. Immutable.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/base/status.h"
#include "grammar_service/schema/decimal.h"

namespace lockstep::grammar {

enum class Draft { k4, k6, k7, k2019, k2020 };

class SchemaDocument;

// A JSON value together with its pointer. The document must not move while this is in use.
struct SchemaLocation {
  // `child` is the member or item that `key` names.
  SchemaLocation Inside(std::string_view key, const json::value& child) const;
  // The error for a value that is not `what`.
  absl::Status Expected(std::string_view what) const {
    return InvalidArgument("{}: expected {}", pointer, what);
  }

  const SchemaDocument* document;
  const json::value* value;
  std::string pointer;          // "#/properties/name"
  const json::value* resource;  // The nearest schema, from here up, that has an id.
  size_t resource_pointer_size = 1;
};

class SchemaDocument {
 public:
  static absl::StatusOr<SchemaDocument> Parse(std::string_view text, int max_depth);

  // The latest, unless `$schema` names another.
  Draft draft() const { return draft_; }
  bool names_draft() const { return names_draft_; }
  // Returns an error if the draft is too old. A caller that goes on treats the draft as unnamed.
  absl::Status CheckDraft() const;

  SchemaLocation Root() const { return {this, &root_, "#", &root_}; }
  // Returns a schema's id with its fragment, or an empty string if the draft sees none.
  std::string_view IdOf(const json::value& schema) const;

  // Returns a number's exact value. A double would round it, so the parsed JSON holds only an
  // index.
  const Decimal& NumberOf(const json::value& number) const { return numbers_[number.get_int64()]; }

 private:
  SchemaDocument() = default;

  std::string IndexNumbers(std::string_view text);
  void ReadDraft();

  json::value root_;
  std::vector<Decimal> numbers_;
  Draft draft_ = Draft::k2020;
  bool names_draft_ = false;
};

// The draft whose metaschema has this address.
std::optional<Draft> DraftAt(std::string_view address);

}  // namespace lockstep::grammar
