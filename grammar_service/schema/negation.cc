#include "grammar_service/schema/negation.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace lockstep::grammar {
namespace {

std::vector<Bounds> Outside(const Bounds& bounds) {
  std::vector<Bounds> outside;
  if (bounds.min > 0) outside.push_back({.max = bounds.min - 1});
  if (bounds.max != kUnbounded) outside.push_back({.min = bounds.max + 1});
  return outside;
}

class Failures {
 public:
  Failures(const Subschema& schema, const std::string& pointer, Subschemas& subschemas,
           TermPool& terms)
      : schema_(schema), pointer_(pointer), subschemas_(subschemas), terms_(terms) {}

  std::vector<SubschemaId> Find() {
    Add({.types = kAllTypes & ~schema_.types});
    OfScalars();
    OfArrays();
    OfObjects();
    for (const Link& link : schema_.links) OfLink(link);
    return std::move(failures_);
  }

 private:
  void Add(Subschema failure) {
    failure.pointer = pointer_;
    if (failure.types != 0 && !subschemas_.stopped())
      failures_.push_back(subschemas_.Add(std::move(failure)));
  }
  SubschemaId Not(SubschemaId id) { return subschemas_.Not(id, pointer_); }
  bool CanFail(SubschemaId id) const {
    if (id == kNoSubschema) return false;
    const Subschema& schema = subschemas_[id];
    return schema.types != kAllTypes || schema.Constrains(kAllTypes) || !schema.links.empty() ||
           schema.is_widened;
  }

  void OfScalars() {
    if (schema_.listed) Add({.types = kScalarTypes, .unlisted = schema_.listed});
    if (schema_.content != kAnyText)
      Add({.types = kStringType, .content = terms_.Not(schema_.content)});
    for (const Bounds& length : Outside(schema_.length))
      Add({.types = kStringType, .length = length});
    const auto& [low, high, steps, non_steps] = schema_.numbers;
    if (low) Add({.types = kNumberTypes, .numbers = {.high = {{low->value, !low->is_open}}}});
    if (high) Add({.types = kNumberTypes, .numbers = {.low = {{high->value, !high->is_open}}}});
    for (const Decimal& step : steps)
      Add({.types = kNumberTypes, .numbers = {.non_steps = {step}}});
  }

  void OfArrays() {
    for (const Bounds& count : Outside(schema_.item_count))
      Add({.types = kArrayType, .item_count = count});
    for (size_t i = 0; i < schema_.prefix_items.size() && !subschemas_.stopped(); ++i) {
      if (!CanFail(schema_.prefix_items[i])) continue;
      Subschema failure = {.types = kArrayType, .prefix_items = std::vector(i, kNoSubschema)};
      failure.prefix_items.push_back(Not(schema_.prefix_items[i]));
      failure.item_count.min = std::ssize(failure.prefix_items);
      Add(std::move(failure));
    }
    if (CanFail(schema_.other_items)) {
      Add({.types = kArrayType,
           .item_tallies = {{.value = Not(schema_.other_items),
                             .first_item = schema_.prefix_items.size(),
                             .pointer = pointer_}}});
    }
    for (const Tally& tally : schema_.item_tallies) {
      for (const Bounds& count : Outside(tally.count)) {
        Add({.types = kArrayType,
             .item_tallies = {{.value = tally.value, .count = count, .pointer = pointer_}}});
      }
    }
  }

  void OfObjects() {
    for (const Bounds& count : Outside(schema_.property_count))
      Add({.types = kObjectType, .property_count = count});
    const absl::flat_hash_set<std::string_view> required(schema_.required.begin(),
                                                         schema_.required.end());
    for (const std::string_view name : schema_.required) {
      const auto declared = schema_.properties.find(name);
      const bool can_fail = declared != schema_.properties.end() && CanFail(declared->second);
      Subschema failure = {.types = kObjectType};
      failure.AddProperty(name, Not(can_fail ? declared->second : kNoSubschema));
      Add(std::move(failure));
    }
    for (const std::string_view name : schema_.names) {
      if (required.contains(name) || !CanFail(schema_.properties.at(name))) continue;
      Subschema failure = {.types = kObjectType, .required = {name}};
      failure.AddProperty(name, Not(schema_.properties.at(name)));
      Add(std::move(failure));
    }
    TermIds declared_keys;
    for (const auto& [keys, value] : schema_.pattern_properties) {
      if (CanFail(value)) AddSomeProperty({.value = Not(value), .keys = keys}, {});
      declared_keys.push_back(keys);
    }
    if (CanFail(schema_.other_properties)) {
      declared_keys.push_back(terms_.Literals({schema_.names.begin(), schema_.names.end()}));
      AddSomeProperty(
          {.value = Not(schema_.other_properties), .keys = terms_.Not(terms_.Union(declared_keys))},
          schema_.names);
    }
    if (CanFail(schema_.property_names))
      AddSomeProperty({.names = Not(schema_.property_names)}, {});
  }

  // Declaring the keys that the tally excludes keeps them from forming a small class of other keys.
  void AddSomeProperty(Tally tally, const std::vector<std::string_view>& names) {
    tally.pointer = pointer_;
    Subschema failure = {.types = kObjectType, .property_tallies = {std::move(tally)}};
    for (const std::string_view name : names) failure.AddProperty(name, kNoSubschema);
    Add(std::move(failure));
  }

  void OfLink(const Link& link) {
    const std::vector<SubschemaId>& branches = link.branches;
    if (link.adds_null) {
      failures_.push_back(Not(branches[0]));
      return;
    }
    if (link.kind == Link::Kind::kAny || link.kind == Link::Kind::kOne)
      Add({.links = {{Link::Kind::kNone, branches, pointer_}}});
    for (auto branch = branches.begin(); branch != branches.end() && !subschemas_.stopped();
         ++branch) {
      if (link.kind == Link::Kind::kAll) failures_.push_back(Not(*branch));
      if (link.kind == Link::Kind::kNone) failures_.push_back(*branch);
      if (link.kind == Link::Kind::kOne && branch + 1 != branches.end()) {
        Add({.links = {{Link::Kind::kAll, {*branch}},
                       {Link::Kind::kAny, {branch + 1, branches.end()}, pointer_}}});
      }
    }
  }

  const Subschema& schema_;
  const std::string& pointer_;
  Subschemas& subschemas_;
  TermPool& terms_;
  std::vector<SubschemaId> failures_;
};

}  // namespace

std::string_view ObstacleToNegation(const Subschema& schema, Types types) {
  if (schema.is_widened) return "a keyword that is left out";
  if ((types & kArrayType) != 0 && schema.unevaluated_items != kNoSubschema)
    return "\"unevaluatedItems\"";
  if ((types & kObjectType) != 0 && schema.unevaluated_properties != kNoSubschema)
    return "\"unevaluatedProperties\"";
  return "";
}

std::vector<SubschemaId> AddFailures(SubschemaId id, const std::string& pointer,
                                     Subschemas& subschemas, TermPool& terms) {
  return Failures(subschemas[id], pointer, subschemas, terms).Find();
}

}  // namespace lockstep::grammar
