#include "grammar_service/schema/alternatives.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <ranges>
#include <utility>

#include "grammar_service/schema/negation.h"

namespace lockstep::grammar {
namespace {

// Past these, a probe answers that there may be a value.
constexpr int kMaxProbeDepth = 5;
constexpr int kMaxProbePartialCount = 1000;

constexpr Types kKinds[] = {kNullType,   kBooleanType, kNumberTypes,
                            kStringType, kArrayType,   kObjectType};

bool Has(const Conjunction& parts, SubschemaId id) {
  return std::ranges::find(parts, id) != parts.end();
}

bool IsOneKind(Types types) {
  return std::ranges::any_of(kKinds, [&](Types kind) { return (types & ~kind) == 0; });
}

bool IsSmall(const Subschema& schema) {
  return schema.links.empty() && schema.names.size() <= 1 && schema.required.size() <= 1;
}

// `heights` holds 0 for a subschema not met yet, and -1 for one that is being checked.
absl::Status CheckLinksOf(SubschemaId id, int64_t depth, int64_t max_depth, Subschemas& subschemas,
                          std::vector<int64_t>& heights, std::string& error_pointer) {
  const Subschema& schema = subschemas[id];
  if (heights[id] < 0) {
    return InvalidArgument("{}: the schema refers to itself with no array or object between",
                           schema.pointer);
  }
  if (depth + heights[id] > max_depth) {
    return ResourceExhausted("{}: schemas nest deeper than the limit of {} (max_nesting_depth)",
                             schema.pointer, max_depth);
  }
  if (heights[id] > 0) return absl::OkStatus();
  heights[id] = -1;
  int64_t height = 1;
  for (const Link& link : schema.links) {
    for (const SubschemaId branch : link.branches) {
      absl::Status status =
          CheckLinksOf(branch, depth + 1, max_depth, subschemas, heights, error_pointer);
      if (!status.ok()) {
        if (error_pointer == "#")
          error_pointer = link.pointer.empty() ? schema.pointer : link.pointer;
        return status;
      }
      height = std::max(height, heights[branch] + 1);
    }
  }
  heights[id] = height;
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckLinks(Subschemas& subschemas, int64_t max_depth, std::string& error_pointer) {
  std::vector<int64_t> heights(subschemas.size());
  for (SubschemaId id = 0; std::cmp_less(id, heights.size()); ++id) {
    RETURN_IF_ERROR(CheckLinksOf(id, 0, max_depth, subschemas, heights, error_pointer));
  }
  return absl::OkStatus();
}

std::vector<Alternative> Expander::Expand(const Conjunction& conjunction, Types types) {
  Partial start = {types};
  for (const SubschemaId id : conjunction) AddPart(id, start);
  std::vector<Alternative> alternatives;
  Search(std::move(start), SearchGoal::kList, [&](Partial& partial) {
    Conjunction parts =
        partial.parts.size() < 2 ? partial.parts : Reached(conjunction, partial.parts);
    if (parts.size() < partial.parts.size()) {
      parts.push_back(kNoSubschema);
      std::erase_if(partial.parts, [&](SubschemaId id) { return Has(parts, id); });
      parts.insert(parts.end(), partial.parts.begin(), partial.parts.end());
    }
    alternatives.push_back({partial.types, std::move(parts)});
    return false;
  });
  return alternatives;
}

Conjunction Expander::Reached(const Conjunction& roots, const Conjunction& parts) {
  absl::flat_hash_set<SubschemaId> unreached(parts.begin(), parts.end());
  Conjunction reached;
  for (Conjunction pending(roots.rbegin(), roots.rend());
       !pending.empty() && contents_.budget().Spend();) {
    const SubschemaId id = pending.back();
    pending.pop_back();
    if (unreached.erase(id) == 0) continue;
    reached.push_back(id);
    const std::vector<Link>& links = subschemas_[id].links;
    for (const Link& link : std::views::reverse(links)) {
      if (link.kind == Link::Kind::kNone) continue;
      if (link.branches.size() <= parts.size()) {
        pending.insert(pending.end(), link.branches.rbegin(), link.branches.rend());
        continue;
      }
      // Of a huge union, an alternative has only one branch, so look up the parts instead.
      absl::flat_hash_set<SubschemaId>& branches = branch_sets_[&link];
      if (branches.empty()) branches.insert(link.branches.begin(), link.branches.end());
      std::ranges::copy_if(parts | std::views::reverse, std::back_inserter(pending),
                           [&](SubschemaId part) { return branches.contains(part); });
    }
  }
  return reached;
}

void Expander::AddPart(SubschemaId id, Partial& partial) {
  if (!contents_.budget().Spend(2 + partial.parts.size() / 32)) partial.types = 0;
  if (partial.types == 0 || Has(partial.parts, id)) return;
  const Subschema& schema = subschemas_[id];
  partial.types &= schema.types;
  partial.parts.push_back(id);
  for (const Link& link : schema.links) {
    if (link.kind == Link::Kind::kNone) {
      for (const SubschemaId branch : link.branches)
        partial.negations.push_back({branch, &link.pointer});
    } else if (link.kind == Link::Kind::kAll || link.branches.size() == 1) {
      for (const SubschemaId branch : link.branches) AddPart(branch, partial);
    } else {
      partial.choices.push_back({&link});
    }
  }
}

bool Expander::Search(Partial start, SearchGoal goal, absl::FunctionRef<bool(Partial&)> found) {
  const bool must_prune =
      goal != SearchGoal::kList || !start.choices.empty() || !start.negations.empty();
  const std::string* last_pointer = nullptr;
  int64_t partial_count = 0;
  int64_t found_count = 0;
  std::vector<Partial> pending;
  for (pending.push_back(std::move(start)); !pending.empty() && !subschemas_.stopped();) {
    Partial partial = std::move(pending.back());
    pending.pop_back();
    if (goal != SearchGoal::kList && ++partial_count > kMaxProbePartialCount) return true;
    if (partial.types == 0 || (must_prune && !MayHold(partial, goal))) continue;
    if (goal == SearchGoal::kOverlap ||
        (goal == SearchGoal::kShallow && (partial.types & kScalarTypes) == 0))
      partial.negations.clear();
    // A negation is applied after the choices, which may make it unnecessary, unless it is very
    // small.
    const bool negates =
        !partial.negations.empty() &&
        (partial.choices.empty() || IsSmall(subschemas_[partial.negations.back().id]));
    if (negates && !IsOneKind(partial.types)) {
      for (const Types kind : kKinds) {
        if ((partial.types & kind) != 0) pending.emplace_back(partial).types &= kind;
      }
      continue;
    }
    if (negates) ApplyNegations(partial, goal);
    if (partial.types == 0) continue;
    if (!partial.choices.empty()) {
      last_pointer = &partial.choices.back().link->pointer;
      Branch(std::move(partial), goal, pending);
    } else {
      if (found(partial)) return true;
      if (++found_count > max_alternative_count_ && last_pointer != nullptr) {
        subschemas_.Refuse(*last_pointer, fmt::format("the value would have more than the limit of "
                                                      "{} alternatives (max_schema_alternatives)",
                                                      max_alternative_count_));
      }
    }
  }
  return false;
}

bool Expander::IsTagged(const Link& link, Types types) {
  const auto listed_by = [&](const Partial& partial) -> const Scalars* {
    const auto lists = [&](SubschemaId id) { return subschemas_[id].listed != nullptr; };
    const auto part = std::ranges::find_if(partial.parts, lists);
    return part == partial.parts.end() ? nullptr : subschemas_[*part].listed.get();
  };
  // Candidate discriminators, by property name. The absent name stands for the value itself.
  struct Tag {
    size_t branch_count = 0;
    absl::flat_hash_set<std::string_view> identities;
  };
  std::map<std::optional<std::string_view>, Tag> tags;
  size_t count = 0;
  for (const SubschemaId id : link.branches) {
    Partial branch = {types};
    AddPart(id, branch);
    if (branch.types == 0) continue;
    const auto note = [&](std::optional<std::string_view> name, const Scalars* listed) {
      if (listed == nullptr || !contents_.budget().Spend(2 * listed->size())) return;
      Tag& tag = tags[name];
      const auto is_new = [&](const auto& scalar) {
        return tag.identities.insert(scalar.first).second;
      };
      if (tag.branch_count == count && std::ranges::all_of(*listed, is_new)) ++tag.branch_count;
    };
    note(std::nullopt, listed_by(branch));
    for (size_t i = 0; i < branch.parts.size() && branch.types == kObjectType; ++i) {
      const Subschema& part = subschemas_[branch.parts[i]];
      for (const std::string_view name : part.required) {
        const auto declared = part.properties.find(name);
        if (declared == part.properties.end() || declared->second == kNoSubschema) continue;
        Partial member = {kAllTypes};
        AddPart(declared->second, member);
        note(name, listed_by(member));
      }
    }
    ++count;
  }
  return std::ranges::any_of(tags,
                             [&](const auto& tag) { return tag.second.branch_count == count; });
}

bool Expander::LeadsToUnevaluated(SubschemaId id) {
  if (const auto known = leads_to_unevaluated_.find(id); known != leads_to_unevaluated_.end())
    return known->second;
  const Subschema& schema = subschemas_[id];
  bool leads =
      schema.unevaluated_items != kNoSubschema || schema.unevaluated_properties != kNoSubschema;
  for (const Link& link : schema.links) {
    for (const SubschemaId branch : link.branches) leads = leads || LeadsToUnevaluated(branch);
  }
  return leads_to_unevaluated_[id] = leads;
}

void Expander::Branch(Partial partial, SearchGoal goal, std::vector<Partial>& pending) {
  const auto [link, first] = partial.choices.back();
  partial.choices.pop_back();
  const std::vector<SubschemaId>& branches = link->branches;
  // For `unevaluated` keywords every matching branch counts, so combinations must be tried too.
  const bool collects =
      link->kind == Link::Kind::kAny && goal == SearchGoal::kList && link->may_overlap &&
      std::ranges::any_of(partial.parts, [&](SubschemaId id) { return LeadsToUnevaluated(id); });
  const auto is_added = [&](SubschemaId id) { return Has(partial.parts, id); };
  const bool is_met =
      link->kind == Link::Kind::kAny && !collects && std::ranges::any_of(branches, is_added);
  const bool negates = link->kind == Link::Kind::kOne && goal != SearchGoal::kOverlap &&
                       !IsTagged(*link, partial.types);
  if (first > 0 || is_met) pending.push_back(partial);
  for (size_t i = branches.size(); i-- > first && !is_met;) {
    if ((subschemas_[branches[i]].types & partial.types) == 0) continue;
    const size_t size =
        partial.parts.size() + 4 * (partial.choices.size() + partial.negations.size());
    if (!contents_.budget().Spend(10 + size / 2 + (negates ? 8 * branches.size() : 0))) return;
    Partial& next = pending.emplace_back(partial);
    if (collects && i + 1 < branches.size()) next.choices.push_back({link, i + 1});
    AddPart(branches[i], next);
    for (size_t other = 0; other < branches.size() && negates; ++other) {
      if (other != i) next.negations.push_back({branches[other], &link->pointer});
    }
  }
}

std::string_view Expander::ObstacleTo(const Negation& negation, const Partial& partial) {
  const Subschema& negated = subschemas_[negation.id];
  if (const std::string_view obstacle = ObstacleToNegation(negated, partial.types);
      !obstacle.empty())
    return obstacle;
  // No author intends a duplicate item or an invalid format to be what separates two branches.
  if (narrowing_ == Narrowing::kAsMeant && negation.pointer->ends_with("/oneOf")) return "";
  if ((partial.types & kStringType) != 0 && negated.known_texts) return "this \"format\"";
  const auto repeats_no_item = [&](SubschemaId id) {
    return subschemas_[id].has_unique_items || subschemas_[id].item_count.max < 2;
  };
  const bool may_repeat = contents_.terms.is_reading_version_1() ||
                          std::ranges::none_of(partial.parts, repeats_no_item);
  return (partial.types & kArrayType) != 0 && negated.has_unique_items && may_repeat
             ? "\"uniqueItems\""
             : "";
}

void Expander::ApplyNegations(Partial& partial, SearchGoal goal) {
  while (!partial.negations.empty() && !subschemas_.stopped() &&
         (partial.choices.empty() || IsSmall(subschemas_[partial.negations.back().id]))) {
    const auto [id, pointer] = partial.negations.back();
    partial.negations.pop_back();
    const Subschema& negated = subschemas_[id];
    if ((negated.types & partial.types) == 0) continue;
    Partial both = {partial.types, partial.parts};
    AddPart(id, both);
    if (!Search(std::move(both), SearchGoal::kOverlap, [](Partial&) { return true; })) continue;

    if (const std::string_view obstacle = ObstacleTo({id, pointer}, partial); !obstacle.empty()) {
      if (goal != SearchGoal::kList) continue;
      subschemas_.Refuse(*pointer,
                         fmt::format("it would have to negate {} at {}, which is not supported",
                                     obstacle, negated.pointer));
    } else if (Has(partial.parts, id)) {
      partial.types = 0;
    } else {
      const auto [entry, is_new] = failures_.try_emplace(id, Link{Link::Kind::kAny, {}, *pointer});
      if (is_new) entry->second.branches = AddFailures(id, *pointer, subschemas_, contents_.terms);
      partial.choices.push_back({&entry->second});
    }
    return;
  }
}

bool Expander::MayHold(const Partial& partial, SearchGoal goal) {
  contents_.budget().Spend(5 + partial.parts.size());
  if ((partial.types & kScalarTypes) == 0) {
    return goal == SearchGoal::kShallow || !IsOneKind(partial.types) || MayHoldContainer(partial);
  }
  if ((partial.types & ~kScalarTypes) != 0) return true;
  Value value;
  AddScalars(partial.types, partial.parts, subschemas_, contents_, value, Narrowing::kForProofs);
  return !value.listed.empty() || !value.strings.empty() || !value.numbers.empty();
}

bool Expander::MayHoldContainer(const Partial& partial) {
  Bounds count;
  for (const SubschemaId id : partial.parts) {
    count.Narrow(partial.types == kArrayType ? subschemas_[id].item_count
                                             : subschemas_[id].property_count);
  }
  if (count.min > count.max) return false;
  // The shallow pass finds a mismatched discriminator without descending into other members.
  const std::vector<Conjunction> members = NeededMembers(partial);
  return std::ranges::all_of(
             members, [&](const Conjunction& one) { return MayMeet(one, SearchGoal::kShallow); }) &&
         std::ranges::all_of(members, [&](const Conjunction& one) {
           return one.size() < 2 || MayMeet(one, SearchGoal::kDeep);
         });
}

// Returns the constraints on some of the members that the container is required to have.
std::vector<Conjunction> Expander::NeededMembers(const Partial& partial) {
  std::vector<Conjunction> members;
  const auto add = [&](SubschemaId also, auto add_part) {
    contents_.budget().Spend(5 + 2 * partial.parts.size());
    Conjunction member = {also};
    for (const SubschemaId id : partial.parts) add_part(subschemas_[id], member);
    Simplify(member, subschemas_);
    members.push_back(std::move(member));
  };
  size_t prefix_size = 0;
  for (const SubschemaId id : partial.parts)
    prefix_size = std::max(prefix_size, subschemas_[id].prefix_items.size());
  for (const SubschemaId id : partial.parts) {
    const Subschema& part = subschemas_[id];
    if (partial.types == kArrayType) {
      const auto add_item = [&](SubschemaId also, size_t index) {
        add(also, [&](const Subschema& one, Conjunction& member) { AddItem(one, index, member); });
      };
      for (size_t i = 0;
           i <= prefix_size && std::cmp_less(i, part.item_count.min) && !subschemas_.stopped(); ++i)
        add_item(kNoSubschema, i);
      for (const Tally& tally : part.item_tallies) {
        if (tally.count.min > 0 && tally.first_item >= prefix_size)
          add_item(tally.value, prefix_size);
      }
      continue;
    }
    for (const std::string_view name : part.required) {
      if (subschemas_.stopped()) break;
      const auto matches = [&](TermId keys) { return contents_.deriver.Matches(keys, name); };
      add(kNoSubschema, [&](const Subschema& one, Conjunction& member) {
        AddProperty(one, &name, matches, member);
      });
    }
    for (const Tally& tally : part.property_tallies) {
      const auto is_selected = [&](std::string_view name) {
        return contents_.deriver.Matches(tally.keys, name);
      };
      add(tally.value, [&](const Subschema& one, Conjunction& member) {
        const bool has_only_others = one.other_properties != kNoSubschema &&
                                     one.pattern_properties.empty() &&
                                     std::ranges::none_of(one.names, is_selected);
        if (has_only_others) member.push_back(one.other_properties);
      });
    }
  }
  return members;
}

bool Expander::MayMeet(Conjunction conjunction, SearchGoal goal) {
  if (goal == SearchGoal::kDeep && probe_depth_ == kMaxProbeDepth) return true;
  std::ranges::sort(conjunction);
  // A recursive probe for the same conjunction assumes that the answer is yes.
  if (const auto [known, is_new] = may_meet_.try_emplace({conjunction, goal}, true); !is_new)
    return known->second;
  Partial partial = {kAllTypes};
  for (const SubschemaId id : conjunction) AddPart(id, partial);
  ++probe_depth_;
  const bool may_meet = Search(std::move(partial), goal, [](Partial&) { return true; });
  --probe_depth_;
  return may_meet_[{std::move(conjunction), goal}] = may_meet;
}

}  // namespace lockstep::grammar
