#include "grammar_service/schema/document.h"

#include <algorithm>
#include <utility>

#include "common/base/json_string_tracker.h"

namespace lockstep::grammar {
namespace {

const json::string* StringIn(const json::value& schema, std::string_view key) {
  const json::value* value = schema.is_object() ? schema.get_object().if_contains(key) : nullptr;
  return value == nullptr ? nullptr : value->if_string();
}

}  // namespace

SchemaLocation SchemaLocation::Inside(std::string_view key, const json::value& child) const {
  SchemaLocation location = {document, &child, "", resource, resource_pointer_size};
  location.pointer.reserve(pointer.size() + key.size() + 1);
  location.pointer.append(pointer) += '/';
  for (const char byte : key) {
    location.pointer += byte == '/' ? '~' : byte;
    if (byte == '/' || byte == '~') location.pointer += byte == '/' ? '1' : '0';
  }
  if (const std::string_view id = document->IdOf(child); !id.empty() && !id.starts_with('#')) {
    location.resource = &child;
    location.resource_pointer_size = location.pointer.size();
  }
  return location;
}

std::optional<Draft> DraftAt(std::string_view address) {
  constexpr std::pair<std::string_view, Draft> kDrafts[] = {{"/draft-04/", Draft::k4},
                                                            {"/draft-06/", Draft::k6},
                                                            {"/draft-07/", Draft::k7},
                                                            {"/draft/2019-09/", Draft::k2019},
                                                            {"/draft/2020-12/", Draft::k2020}};
  for (const auto& [part, draft] : kDrafts) {
    if (address.find(part) != std::string_view::npos) return draft;
  }
  return std::nullopt;
}

absl::StatusOr<SchemaDocument> SchemaDocument::Parse(std::string_view text, int max_depth) {
  SchemaDocument document;
  absl::StatusOr<json::value> root = ParseJson(document.IndexNumbers(text), max_depth);
  if (!root.ok()) {
    // Its error has the position in the original text.
    RETURN_IF_ERROR(ParseJson(text, max_depth).status());
    return root.status();
  }
  document.root_ = *std::move(root);
  document.ReadDraft();
  return document;
}

// Returns `text` with each number replaced by its index. It is JSON only if `text` is.
std::string SchemaDocument::IndexNumbers(std::string_view text) {
  std::string indexed;
  indexed.reserve(text.size());
  size_t copied = 0;
  JsonStringTracker strings;
  for (size_t at = 0; at < text.size(); ++at) {
    if (strings.Take(text[at])) continue;
    if (text[at] == '-' || (text[at] >= '0' && text[at] <= '9')) {
      indexed.append(text.substr(copied, at - copied)).append(std::to_string(numbers_.size()));
      copied = std::min(text.find_first_not_of("0123456789+-.eE", at), text.size());
      if (!IsJsonNumber(text.substr(at, copied - at))) return "";
      numbers_.push_back(Decimal::Parse(text.substr(at, copied - at)));
      at = copied - 1;
    }
  }
  return indexed.append(text.substr(copied));
}

void SchemaDocument::ReadDraft() {
  const json::string* name = StringIn(root_, "$schema");
  const std::optional<Draft> draft = name == nullptr ? std::nullopt : DraftAt(*name);
  names_draft_ = draft.has_value();
  draft_ = draft.value_or(Draft::k2020);
}

absl::Status SchemaDocument::CheckDraft() const {
  const json::string* name = StringIn(root_, "$schema");
  if (name == nullptr) return absl::OkStatus();
  const std::string_view address = *name;
  if (!names_draft_ && address.find("json-schema.org/draft-0") != std::string_view::npos &&
      address.find("/draft-05/") == std::string_view::npos) {
    return InvalidArgument("#/$schema: \"{}\" is not supported; drafts 4 to 2020-12 are", address);
  }
  return absl::OkStatus();
}

std::string_view SchemaDocument::IdOf(const json::value& schema) const {
  const json::string* id = StringIn(schema, draft_ == Draft::k4 ? "id" : "$id");
  if (id == nullptr) return {};
  if (draft_ <= Draft::k7 && &schema != &root_ && StringIn(schema, "$ref") != nullptr) return {};
  return *id;
}

}  // namespace lockstep::grammar
