#include "grammar_service/schema/keyword_tracker.h"

#include <algorithm>

#include "grammar_service/schema/keywords.h"

namespace lockstep::grammar {
namespace {

constexpr int kWhollyRefused = 2;

// The keywords that an outline keeps. Compiling only these takes time linear in the schema's size.
bool IsInOutline(std::string_view name) {
  return GivesStructure(name) ||
         IsOneOf(name, {"enum", "const", "anyOf", "nullable", "additionalProperties"});
}

}  // namespace

KeywordTracker::KeywordTracker(const ReaderOptions& options, std::span<const Refusal> refused,
                               CompileReport& report)
    : options_(options), refusals_(refused), report_(report) {
  for (const Refusal& refusal : refused) ++refused_[refusal.pointer].count;
}

const json::value* KeywordTracker::Peek(const SchemaLocation& schema, std::string_view name) const {
  const json::value* value = schema.value->get_object().if_contains(name);
  return value != nullptr && !options_.literal_schema && IsMisplacedNull(name, *value) ? nullptr
                                                                                       : value;
}

// The older form of a tuple is read in 2020-12 too.
bool KeywordTracker::Reads(const SchemaLocation& schema, std::string_view name) const {
  if (name == "nullable") return !options_.literal_schema;
  if (HasKeyword(*schema.document, name)) return true;
  const json::value* items = Peek(schema, "items");
  return name == "additionalItems" && items != nullptr && items->is_array();
}

std::optional<SchemaLocation> KeywordTracker::Find(const SchemaLocation& schema,
                                                   std::string_view name, Subschema& read) {
  const json::value* value = Peek(schema, name);
  if (value == nullptr || !Reads(schema, name)) return std::nullopt;
  SchemaLocation keyword = schema.Inside(name, *value);
  if (options_.is_outline && !IsInOutline(name) && RefusalCount(keyword) < kWhollyRefused) {
    Drop(keyword,
         InvalidArgument("{}: the schema is too costly to enforce with it", keyword.pointer));
  }
  const int refusal_count = RefusalCount(keyword);
  if (refusal_count > (name == "oneOf" ? 1 : 0)) {
    read.is_widened = true;
    read.keeps_open |= !options_.literal_schema && CanNameKeys(name);
    return std::nullopt;
  }
  read.is_widened |= refusal_count > 0;
  if (refusal_count == 0) used_.emplace_back(name, value);
  return keyword;
}

int KeywordTracker::RefusalCount(const SchemaLocation& location) {
  const auto refused = refused_.find(location.pointer);
  if (refused == refused_.end()) return 0;
  refused->second.is_met = true;
  return refused->second.count;
}

void KeywordTracker::Report(const std::string& pointer, std::string line) {
  if (left_out_.insert(pointer).second) report_.left_out.push_back(std::move(line));
}

absl::Status KeywordTracker::LeaveOut(const SchemaLocation& keyword, std::string_view why,
                                      Subschema& read) {
  if (!options_.lenient) return ErrorOf({keyword.pointer, std::string(why)});
  Report(keyword.pointer, fmt::format("{}: {}", keyword.pointer, why));
  unenforced_.insert(keyword.value);
  read.is_widened = true;
  read.keeps_open = !options_.literal_schema;
  return absl::OkStatus();
}

bool KeywordTracker::Drop(const SchemaLocation& location, const absl::Status& error) {
  Report(location.pointer, std::string(Message(error)));
  unenforced_.insert(location.value);
  return std::exchange(refused_[location.pointer].count, kWhollyRefused) < kWhollyRefused;
}

void KeywordTracker::Ignore(const SchemaLocation& keyword, std::string_view why) {
  if (unenforced_.insert(keyword.value).second)
    report_.ignored.push_back(fmt::format("{}: {}", keyword.pointer, why));
}

void KeywordTracker::NoteIgnored(const SchemaLocation& schema, Types types, bool is_reference) {
  for (const auto& member : schema.value->get_object()) {
    const std::string_view name = member.key();
    if (name == "nullable" && !options_.literal_schema && member.value().is_bool()) continue;
    std::string_view why;
    if (!IsKnownKeyword(name)) {
      why = "not a keyword of JSON Schema";
    } else if (name == "$ref" || !Asserts(name) || Peek(schema, name) == nullptr) {
      continue;
    } else if (is_reference) {
      why = "this draft ignores what stands beside \"$ref\"";
    } else if (!Reads(schema, name)) {
      why = "not a keyword of this draft";
    } else if (name == "format" && (types & kStringType) == 0) {
      why = "a format applies only to strings";
    }
    if (why.empty() || !ignored_.emplace(name, why).second) continue;
    report_.ignored.push_back(
        fmt::format("{}: {}", schema.Inside(name, member.value()).pointer, why));
  }
}

void KeywordTracker::Finish() {
  for (const auto& [pointer, why] : refusals_) {
    if (refused_[pointer].is_met) Report(pointer, fmt::format("{}: {}", pointer, why));
  }
  std::erase_if(used_, [&](const auto& keyword) { return unenforced_.contains(keyword.second); });
  std::ranges::sort(used_);
  used_.erase(std::unique(used_.begin(), used_.end()), used_.end());
  for (size_t first = 0, end = 0; first < used_.size(); first = end) {
    while (end < used_.size() && used_[end].first == used_[first].first) ++end;
    report_.enforced.push_back(fmt::format("{}: {} place{}", used_[first].first, end - first,
                                           end - first == 1 ? "" : "s"));
  }
}

absl::Status ErrorOf(const Refusal& refusal) {
  return InvalidArgument("{}: {}; the lenient option leaves it out", refusal.pointer, refusal.why);
}

}  // namespace lockstep::grammar
