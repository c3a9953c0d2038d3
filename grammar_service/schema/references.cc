#include "grammar_service/schema/references.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <utility>

#include "grammar_service/schema/keywords.h"
#include "grammar_service/schema/metaschemas.h"

namespace lockstep::grammar {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

std::string DecodePercents(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    uint8_t byte = 0;
    const std::string_view hex = text.substr(at + 1, 2);
    const bool is_escape = text[at] == '%' && hex.size() == 2 &&
                           std::from_chars(hex.begin(), hex.end(), byte, 16).ptr == hex.end();
    decoded += is_escape ? static_cast<char>(byte) : text[at];
    if (is_escape) at += 2;
  }
  return decoded;
}

std::string DecodePointerToken(std::string_view token) {
  std::string key;
  for (size_t at = 0; at < token.size(); ++at) {
    const std::string_view pair = token.substr(at, 2);
    key += pair == "~1" ? '/' : token[at];
    if (pair == "~0" || pair == "~1") ++at;
  }
  return key;
}

const json::value* Child(const json::value& parent, std::string_view key) {
  if (parent.is_object()) return parent.get_object().if_contains(key);
  size_t index = 0;
  const auto [end, error] = std::from_chars(key.begin(), key.end(), index);
  const bool is_index = error == std::errc() && end == key.end();
  return parent.is_array() && is_index ? parent.get_array().if_contains(index) : nullptr;
}

std::string_view WithoutFragment(std::string_view uri) { return uri.substr(0, uri.find('#')); }

std::string_view FragmentOf(std::string_view uri) {
  return uri.substr(std::min(WithoutFragment(uri).size() + 1, uri.size()));
}

// RFC 3986, section 5.2. Neither has a fragment.
std::string Absolute(std::string_view base, std::string_view relative) {
  if (relative.empty()) return std::string(base);
  if (relative.find(':') < relative.find_first_of("/?")) return std::string(relative);
  const size_t scheme_size = base.find(':') + 1;
  if (relative.starts_with("//")) return fmt::format("{}{}", base.substr(0, scheme_size), relative);
  base = base.substr(0, base.find('?'));
  if (relative.starts_with('?')) return fmt::format("{}{}", base, relative);
  const bool has_host = base.substr(scheme_size).starts_with("//");
  const size_t path_start =
      has_host ? std::min(base.find('/', scheme_size + 2), base.size()) : scheme_size;
  std::filesystem::path path = base.substr(path_start);
  path = (path.empty() && has_host ? "/" : path.parent_path()) / relative;
  return fmt::format("{}{}", base.substr(0, path_start), path.lexically_normal().native());
}

}  // namespace

absl::StatusOr<SchemaLocation> Follow(SchemaLocation location, std::string_view pointer) {
  for (size_t at = 0; at < pointer.size();) {
    const size_t end = std::min(pointer.find('/', at + 1), pointer.size());
    const std::string key = DecodePointerToken(pointer.substr(at + 1, end - at - 1));
    const json::value* child = Child(*location.value, key);
    if (child == nullptr) return NotFound("{} has no \"{}\"", location.pointer, key);
    location = location.Inside(key, *child);
    at = end;
  }
  return location;
}

void References::Index() {
  if (addresses_.empty()) IndexSchema(document_.Root(), "");
}

void References::IndexSchema(const SchemaLocation& schema, std::string base) {
  if (!budget_.Spend(10 + (schema.pointer.size() + base.size()) / 8)) return;
  if (const json::array* list = schema.value->if_array()) {
    for (size_t i = 0; i < list->size() && !budget_.spent(); ++i)
      IndexSchema(schema.Inside(std::to_string(i), (*list)[i]), base);
  }
  if (!schema.value->is_object()) return;
  const std::string_view id = document_.IdOf(*schema.value);
  if (schema.resource == schema.value) {
    base = addresses_[schema.value] = Absolute(base, WithoutFragment(id));
    by_address_.emplace(base, schema);
  }
  if (id.find('#') != kNotFound)
    by_address_.emplace(fmt::format("{}#{}", base, FragmentOf(id)), schema);
  for (const auto& member : schema.value->get_object()) {
    const std::string_view keyword = member.key();
    const json::value& value = member.value();
    if (!budget_.Spend(1 + schema.pointer.size() / 8)) return;
    if (value.is_string() && IsOneOf(keyword, {"$anchor", "$dynamicAnchor"})) {
      const std::string_view name = value.get_string();
      by_address_.emplace(fmt::format("{}#{}", base, name), schema);
      if (keyword == "$dynamicAnchor") ++dynamic_anchor_counts_[std::string(name)];
    }
    if (keyword == "$recursiveAnchor" && value == true) ++dynamic_anchor_counts_[""];
    if (!value.is_structured() || IsOneOf(keyword, {"enum", "const", "default", "examples"}))
      continue;
    const SchemaLocation inside = schema.Inside(keyword, value);
    if (value.is_object() && IsOneOf(keyword, {"properties", "patternProperties", "definitions",
                                               "$defs", "dependencies", "dependentSchemas"})) {
      for (const auto& named : value.get_object()) {
        if (!budget_.spent()) IndexSchema(inside.Inside(named.key(), named.value()), base);
      }
    } else {
      IndexSchema(inside, base);
    }
  }
}

absl::StatusOr<SchemaLocation> References::Resource(const std::string& address) {
  if (const auto own = by_address_.find(address); own != by_address_.end()) return own->second;
  const std::optional<Draft> draft = DraftAt(address);
  const bool is_metaschema = (address.starts_with("http://json-schema.org/") ||
                              address.starts_with("https://json-schema.org/")) &&
                             address.ends_with("/schema");
  if (!draft || !is_metaschema) {
    return absl::UnimplementedError("the schema holds no such id, and nothing is fetched");
  }
  if (!metaschemas_.contains(*draft)) {
    ASSIGN_OR_RETURN(SchemaDocument metaschema,
                     SchemaDocument::Parse(Metaschema(*draft), kDefaultMaxJsonDepth));
    metaschemas_.emplace(*draft, std::move(metaschema));
  }
  SchemaLocation root = metaschemas_.at(*draft).Root();
  root.pointer.insert(0, address);
  root.resource_pointer_size = root.pointer.size();
  return root;
}

absl::StatusOr<SchemaLocation> References::Resolve(const SchemaLocation& from,
                                                   std::string_view reference) {
  const std::string fragment = DecodePercents(FragmentOf(reference));
  const bool is_pointer = fragment.empty() || fragment.starts_with('/');
  if (is_pointer && WithoutFragment(reference).empty()) {
    absl::StatusOr<SchemaLocation> target =
        Follow({from.document, from.resource, from.pointer.substr(0, from.resource_pointer_size),
                from.resource, from.resource_pointer_size},
               fragment);
    if (target.ok()) return target;
    // Many schemas use ids as mere labels, and mean the root.
    absl::StatusOr<SchemaLocation> from_root = Follow(from.document->Root(), fragment);
    return from_root.ok() ? from_root : target;
  }
  Index();
  const std::string address = Absolute(addresses_[from.resource], WithoutFragment(reference));
  ASSIGN_OR_RETURN(SchemaLocation resource, Resource(address));
  if (is_pointer) return Follow(std::move(resource), fragment);
  const auto anchor = by_address_.find(fmt::format("{}#{}", address, fragment));
  if (anchor == by_address_.end()) return NotFound("there is no anchor \"{}\"", fragment);
  return anchor->second;
}

bool References::IsAmbiguous(const SchemaLocation& target, std::string_view reference) {
  Index();
  const std::string_view name = FragmentOf(reference);
  const json::value* anchor =
      Child(*target.value, name.empty() ? "$recursiveAnchor" : "$dynamicAnchor");
  const auto count = dynamic_anchor_counts_.find(name);
  return anchor != nullptr && *anchor != false && count != dynamic_anchor_counts_.end() &&
         count->second > 1;
}

}  // namespace lockstep::grammar
