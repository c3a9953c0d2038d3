#include "grammar_service/schema/key_plans.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace lockstep::grammar {
namespace {

// Every branch gets every shared key. Past this many pairs of branch and key, none are shared.
constexpr size_t kMaxSharedPairCount = 20'000;
// A bound for the whole schema, so that sharing keys takes only a small part of a compile's steps.
constexpr size_t kMaxSharedKeyCount = 200'000;

bool IsChoice(const Link& link) {
  return (link.kind == Link::Kind::kAny || link.kind == Link::Kind::kOne) &&
         link.branches.size() > 1;
}

// Parts that hold under the same choices of branches.
struct Scope {
  bool is_condition = false;
  bool describes_object = false;
  int32_t first_part = -1;
};

}  // namespace

std::vector<int32_t> KeyPlan::Identity() const {
  std::vector<int32_t> identity = {closes ? 1 : 0, static_cast<int32_t>(scopes.size())};
  identity.insert(identity.end(), scopes.begin(), scopes.end());
  identity.insert(identity.end(), key_sets.begin(), key_sets.end());
  return identity;
}

KeyPlan KeyPlanner::Plan(const Conjunction& roots, const Conjunction& parts, bool may_close) {
  const std::span own(parts.begin(), std::ranges::find(parts, kNoSubschema));
  budget_.Spend(2 * own.size());
  KeyPlan plan;
  std::vector<Scope> scopes(1);
  absl::flat_hash_map<SubschemaId, size_t> scope_ids;
  for (const SubschemaId id : roots) scope_ids[id] = 0;
  // A part comes after the one that links to it.
  for (const SubschemaId id : own) {
    const Subschema& part = subschemas_[id];
    const size_t scope_id = scope_ids.try_emplace(id, scopes.size()).first->second;
    if (scope_id == scopes.size()) scopes.push_back({.is_condition = part.is_condition});
    for (const Link& link : part.links) {
      if (link.kind == Link::Kind::kNone || IsChoice(link)) continue;
      for (const SubschemaId branch : link.branches) scope_ids.try_emplace(branch, scope_id);
    }
    Scope& scope = scopes[scope_id];
    scope.describes_object |= part.types == kObjectType || part.ConstrainsObjects();
    if (!part.ConstrainsObjects()) continue;
    if (scope.first_part < 0) scope.first_part = static_cast<int32_t>(plan.parts.size());
    plan.parts.push_back(id);
    plan.scopes.push_back(scope.first_part);
    plan.closes |= part.closes && !scope.is_condition;
    const bool is_closed =
        part.other_properties == Subschemas::kFalse && part.pattern_properties.empty();
    may_close &= !is_closed && (!part.keeps_open || part.is_condition);
  }
  plan.closes &= may_close;
  if (!plan.closes) return plan;

  for (const SubschemaId id : own) {
    const bool is_outside = scopes[0].describes_object || scopes[scope_ids[id]].describes_object;
    for (const Link& link : subschemas_[id].links) {
      if (!IsChoice(link) || link.adds_null || (link.may_overlap && !is_outside)) continue;
      const std::optional<int32_t> key_set = KeySetOf(link);
      if (!key_set || shared_count_ > kMaxSharedKeyCount) continue;
      plan.key_sets.push_back(*key_set);
      shared_count_ += key_sets_[*key_set].size();
    }
  }
  return plan;
}

std::optional<int32_t> KeyPlanner::KeySetOf(const Link& link) {
  if (const auto known = key_set_ids_.find(&link); known != key_set_ids_.end())
    return known->second;
  std::optional<int32_t> key_set;
  if (!link.may_overlap || !expander_.IsTagged(link, kObjectType)) {
    std::vector<SharedKey> keys = FindKeys(link);
    if (!keys.empty() && keys.size() * link.branches.size() <= kMaxSharedPairCount) {
      key_set = static_cast<int32_t>(key_sets_.size());
      key_sets_.push_back(std::move(keys));
    }
  }
  return key_set_ids_[&link] = key_set;
}

std::vector<SharedKey> KeyPlanner::FindKeys(const Link& link) {
  std::vector<SharedKey> keys;
  std::vector<Conjunction> values;  // For each key. It may take any one of them.
  absl::flat_hash_map<std::string_view, size_t> indices;
  const auto note = [&](std::string_view name, const Subschema& part) -> Conjunction& {
    const auto [entry, is_new] = indices.try_emplace(name, keys.size());
    if (is_new) {
      keys.push_back({name});
      values.emplace_back();
    }
    keys[entry->second].is_tested |= part.is_condition;
    return values[entry->second];
  };
  absl::flat_hash_set<SubschemaId> seen;
  for (Conjunction pending(link.branches.rbegin(), link.branches.rend());
       !pending.empty() && budget_.Spend();) {
    const Subschema& part = subschemas_[pending.back()];
    const bool is_new = seen.insert(pending.back()).second;
    pending.pop_back();
    if (!is_new || (part.types & kObjectType) == 0) continue;
    budget_.Spend(part.names.size() + part.required.size());
    for (const std::string_view name : part.names) {
      const SubschemaId value = part.properties.at(name);
      if (value != Subschemas::kFalse)
        note(name, part).push_back(part.is_condition ? kNoSubschema : value);
    }
    for (const std::string_view name : part.required) note(name, part);
    for (const Link& inner : part.links) {
      if (inner.kind != Link::Kind::kNone)
        pending.insert(pending.end(), inner.branches.rbegin(), inner.branches.rend());
    }
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    if (values[i].empty() || std::ranges::count(values[i], kNoSubschema) > 0) continue;
    keys[i].value = values[i][0];
    if (values[i].size() == 1) continue;
    keys[i].value =
        subschemas_.Add({.links = {{Link::Kind::kAny, std::move(values[i]), link.pointer}}});
    // If this union shared keys too, a recursive schema would create new unions without end.
    key_set_ids_[subschemas_[keys[i].value].links.data()] = std::nullopt;
  }
  return keys;
}

}  // namespace lockstep::grammar
