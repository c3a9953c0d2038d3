#include "compute_service/chat/schema_inliner.h"

#include <algorithm>
#include <span>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/json_access.h"

namespace lockstep::compute {
namespace {

// Past either limit, a schema is left empty. Inlined references could otherwise grow
// exponentially.
constexpr int kMaxDepth = 32;
constexpr int64_t kMaxInlinedSizeBytes = 256 << 10;

// Copies into `whole` whatever `part` has and `whole` lacks.
void Merge(const json::object& part, json::object& whole) {
  for (const json::key_value_pair& member : part) {
    const auto [own, is_new] = whole.insert(member);
    if (is_new) continue;
    if (member.key() == "properties" && own->value().is_object()) {
      for (const auto& each : MembersOf(member.value())) own->value().get_object().insert(each);
    } else if (member.key() == "required" && own->value().is_array()) {
      for (const json::value& name : ItemsOf(member.value()))
        own->value().get_array().push_back(name);
    }
  }
}

}  // namespace

json::object SchemaInliner::Flatten(const json::value& schema, int depth) {
  json::object flat;
  if (depth > kMaxDepth) return flat;
  for (const json::key_value_pair& member : MembersOf(schema)) {
    if (member.key() != "$ref" && member.key() != "allOf") flat.insert(member);
  }
  const json::value& target = TargetOf(StringOf(Member(schema, "$ref")));
  if (std::ranges::count(open_, &target) > 0) {
    flat.emplace("type", Member(target, "type"));  // The reference is recursive.
  } else if (target.is_object() && inlined_size_bytes_ <= kMaxInlinedSizeBytes) {
    inlined_size_bytes_ += std::ssize(WriteJson(target));
    open_.push_back(&target);
    Merge(Flatten(target, depth + 1), flat);
  }
  const size_t open_count = open_.size();
  std::vector<const json::value*> opened;
  for (const json::value& part : ItemsOf(Member(schema, "allOf"))) {
    Merge(Flatten(part, depth + 1), flat);
    opened.insert(opened.end(), open_.begin() + open_count, open_.end());
    open_.resize(open_count);
  }
  open_.insert(open_.end(), opened.begin(), opened.end());
  return flat;
}

const json::value& SchemaInliner::TargetOf(std::string_view reference) const {
  static const json::value nothing;
  if (reference != "#" && !reference.starts_with("#/")) return nothing;
  const json::value* target = &root_;
  const std::vector<std::string> steps = absl::StrSplit(std::string(reference), '/');
  for (const std::string& step : std::span(steps).subspan(1)) {
    size_t index = 0;
    const bool is_item = absl::SimpleAtoi(step, &index) && index < ItemsOf(*target).size();
    target = is_item ? &ItemsOf(*target)[index]
                     : &Member(*target, absl::StrReplaceAll(step, {{"~1", "/"}, {"~0", "~"}}));
  }
  return *target;
}

}  // namespace lockstep::compute
