#include "grammar_service/schema/normalizer.h"

#include <algorithm>
#include <bit>
#include <ranges>

namespace lockstep::grammar {
namespace {

constexpr size_t kMaxKeyClassCount = 256;

}  // namespace

void Normalizer::Run(SubschemaId root) {
  for (ValueOf({root}); !unbuilt_.empty() && !subschemas_.stopped(); unbuilt_.pop_front()) {
    const Conjunction& conjunction = unbuilt_.front();
    Value value;
    for (auto& [types, parts] : expander_.Expand(conjunction, kAllTypes)) {
      if (subschemas_.stopped()) break;
      for (const Types type : {kArrayType, kObjectType}) {
        if ((types & type) != 0) value.shapes.push_back(ShapeOf(type, conjunction, parts));
      }
      std::erase(parts, kNoSubschema);
      AddScalars(types, parts, subschemas_, contents_, value, narrowing_);
    }
    std::ranges::sort(value.shapes);
    value.shapes.erase(std::unique(value.shapes.begin(), value.shapes.end()), value.shapes.end());
    size_t size_bytes = sizeof(value) + std::span(value.strings).size_bytes() +
                        std::span(value.numbers).size_bytes();
    for (const Value::Listed& listed : value.listed)
      size_bytes += sizeof(listed) + listed.identity.size();
    contents_.budget().Allocate(size_bytes);
    form_.values.push_back(std::move(value));
    if (subschemas_.stopped() && !conjunction.empty())
      last_pointer_ = subschemas_[conjunction[0]].pointer;
  }
}

// Only queues the value, so that a recursive schema causes no recursion here.
ValueId Normalizer::ValueOf(Conjunction conjunction) {
  Simplify(conjunction, subschemas_);
  contents_.budget().Spend(10 + conjunction.size());
  const auto [entry, is_new] = value_ids_.try_emplace(conjunction, value_ids_.size());
  if (!is_new) return entry->second;
  first_parts_.push_back(conjunction.empty() ? Subschemas::kFalse : conjunction[0]);
  unbuilt_.push_back(std::move(conjunction));
  return entry->second;
}

ShapeId Normalizer::ShapeOf(Types type, const Conjunction& roots, const Conjunction& parts) {
  Container container = Gather(type, parts);
  if (type == kObjectType && !options_.literal_schema)
    container.plan = planner_.Plan(roots, parts, narrowing_ == Narrowing::kAsMeant);
  Conjunction key = container.leftovers.empty() ? container.parts : parts;
  key.push_back(static_cast<SubschemaId>(container.ordering_parts.size()));
  const auto [entry, is_new] = shape_ids_.try_emplace(
      {type, std::move(key), container.plan ? container.plan->Identity() : std::vector<int32_t>()},
      shape_ids_.size());
  const ShapeId id = entry->second;
  if (!is_new) return id;

  Shape shape = type == kArrayType ? BuildArray(container) : BuildObject(id, container);
  for (const Tally* tally : container.tallies) shape.tallies.push_back(tally->count);
  for (const SubschemaId part_id : container.parts) {
    const Subschema& part = subschemas_[part_id];
    shape.count.Narrow(type == kArrayType ? part.item_count : part.property_count);
    if (type == kArrayType && part.has_unique_items &&
        !std::exchange(shape.has_unique_items, true)) {
      unique_shapes_.emplace_back(id, part.pointer + "/uniqueItems");
    }
  }
  contents_.budget().Allocate(sizeof(Shape) + std::span(shape.members).size_bytes());
  form_.shapes.push_back(std::move(shape));
  return id;
}

Normalizer::Container Normalizer::Gather(Types type, const Conjunction& parts) {
  const auto unevaluated = [&](SubschemaId id) {
    return type == kArrayType ? subschemas_[id].unevaluated_items
                              : subschemas_[id].unevaluated_properties;
  };
  Container container;
  bool may_order = !options_.any_key_order;
  for (const SubschemaId id : parts) {
    if (id == kNoSubschema) may_order = false;
    if (id == kNoSubschema || !subschemas_[id].Constrains(type)) continue;
    const Subschema& part = subschemas_[id];
    container.parts.push_back(id);
    if (may_order && part.orders_keys) container.ordering_parts.push_back(id);
    for (const Tally& tally : type == kArrayType ? part.item_tallies : part.property_tallies) {
      if (tally.count == Bounds()) continue;
      if (container.tallies.size() < kMaxTallyCount) {
        container.tallies.push_back(&tally);
      } else {
        subschemas_.Refuse(
            tally.pointer,
            fmt::format("one value would have to count its members in more than {} ways",
                        kMaxTallyCount));
      }
    }
    if (unevaluated(id) == kNoSubschema) continue;
    Container::Leftover leftover = {unevaluated(id), expander_.Reached({id}, parts)};
    for (const SubschemaId evaluator : leftover.evaluators) {
      leftover.is_taken |= evaluator != id && unevaluated(evaluator) != kNoSubschema;
      if (subschemas_[evaluator].is_widened) {
        subschemas_.Refuse(
            part.pointer + (type == kArrayType ? "/unevaluatedItems" : "/unevaluatedProperties"),
            "it depends on a keyword that is left out");
      }
    }
    std::erase_if(leftover.evaluators,
                  [&](SubschemaId one) { return !subschemas_[one].evaluates; });
    if (!leftover.is_taken) container.leftovers.push_back(std::move(leftover));
  }
  return container;
}

Shape::Member Normalizer::MemberOf(const Conjunction& value, uint32_t tallies,
                                   const Container& container) {
  Shape::Member member;
  for (uint32_t counted = tallies; !subschemas_.stopped(); counted = (counted - 1) & tallies) {
    Conjunction option = value;
    for (size_t i = 0; i < container.tallies.size(); ++i) {
      const Tally& tally = *container.tallies[i];
      if ((counted >> i & 1) != 0) {
        option.push_back(tally.value);
      } else if ((tallies >> i & 1) != 0 && tally.count.max != kUnbounded) {
        option.push_back(subschemas_.Not(tally.value, tally.pointer));
      }
    }
    member.options.push_back({ValueOf(std::move(option)), counted});
    if (counted == 0) break;
  }
  return member;
}

Shape Normalizer::BuildArray(const Container& container) {
  Shape shape;
  for (const SubschemaId id : container.parts)
    shape.named_count = std::max(shape.named_count, subschemas_[id].prefix_items.size());
  for (const Tally* tally : container.tallies)
    shape.named_count = std::max(shape.named_count, tally->first_item);
  for (size_t index = 0;
       index <= shape.named_count && contents_.budget().Spend(container.parts.size()); ++index) {
    Conjunction value;
    for (const SubschemaId id : container.parts) AddItem(subschemas_[id], index, value);
    for (const Container::Leftover& leftover : container.leftovers) {
      Link either = {Link::Kind::kAny, {leftover.value}};
      Conjunction evaluating;
      for (const SubschemaId id : leftover.evaluators) {
        AddItem(subschemas_[id], index, evaluating);
        for (const Tally& tally : subschemas_[id].item_tallies) {
          if (!tally.evaluates) continue;
          either.branches.push_back(tally.value);
          either.pointer = tally.pointer;
        }
      }
      if (evaluating.empty()) value.push_back(subschemas_.Add({.links = {std::move(either)}}));
    }
    uint32_t tallies = 0;
    for (size_t i = 0; i < container.tallies.size(); ++i) {
      if (index >= container.tallies[i]->first_item) tallies |= 1U << i;
    }
    shape.members.push_back(MemberOf(value, tallies, container));
  }
  return shape;
}

template <typename Matches>
Shape::Member Normalizer::PropertyOf(const std::string_view* name, Matches matches,
                                     const Container& container, SubschemaId shared) {
  contents_.budget().Spend(2 * container.parts.size());
  Conjunction value;
  for (const SubschemaId id : container.parts) {
    const Subschema& part = subschemas_[id];
    AddProperty(part, name, matches, value);
    if (name != nullptr && part.property_names != kNoSubschema &&
        !matches(StringsOf(part.property_names))) {
      value.push_back(Subschemas::kFalse);
    }
  }
  for (const Container::Leftover& leftover : container.leftovers) {
    Conjunction evaluating;
    for (const SubschemaId id : leftover.evaluators)
      AddProperty(subschemas_[id], name, matches, evaluating);
    if (evaluating.empty()) value.push_back(leftover.value);
  }
  if (shared != kNoSubschema) value.push_back(shared);
  uint32_t tallies = 0;
  for (size_t i = 0; i < container.tallies.size(); ++i) {
    if (matches(KeysOf(*container.tallies[i]))) tallies |= 1U << i;
  }
  return MemberOf(value, tallies, container);
}

Shape::Member Normalizer::NamedMember(std::string_view name, const Container& container,
                                      SubschemaId shared) {
  const auto matches = [&](TermId keys) { return contents_.deriver.Matches(keys, name); };
  Shape::Member member =
      subschemas_.stopped() ? Shape::Member() : PropertyOf(&name, matches, container, shared);
  member.name = name;
  return member;
}

// Marks the required keys that must keep the schema's order. A key that is required only by a
// branch chosen later still looks optional when the model writes it, so it may come anywhere.
void Normalizer::OrderRequiredKeys(const KeyPlan& plan, const KeyIndices& indices, Shape& shape) {
  std::vector<int32_t> naming_scopes(std::exchange(shape.ordered_count, 0), -1);
  if (naming_scopes.empty()) return;
  for (size_t i = 0; i < plan.parts.size(); ++i) {
    for (const std::string_view name : subschemas_[plan.parts[i]].names) {
      const size_t member = indices.at(name);
      if (member < naming_scopes.size() && naming_scopes[member] < 0)
        naming_scopes[member] = plan.scopes[i];
    }
  }
  for (size_t i = 0; i < plan.parts.size(); ++i) {
    const Subschema& part = subschemas_[plan.parts[i]];
    for (const std::string_view name : part.required) {
      const size_t member = indices.at(name);
      if (!part.is_condition && member < naming_scopes.size() &&
          (plan.scopes[i] == 0 || plan.scopes[i] == naming_scopes[member]))
        shape.members[member].is_ordered_required = true;
    }
  }
}

void Normalizer::PrepareClosing(ShapeId id, const Container& container, KeyIndices& indices,
                                Shape& shape) {
  std::vector<bool> is_declared(indices.size());
  for (const SubschemaId part : container.plan->parts) {
    for (const auto* names : {&subschemas_[part].names, &subschemas_[part].required}) {
      for (const std::string_view name : *names) is_declared[indices.at(name)] = true;
    }
  }
  for (const int32_t key_set : container.plan->key_sets) {
    contents_.budget().Spend(planner_.KeysOf(key_set).size());
    for (const auto& [name, value, is_tested] : planner_.KeysOf(key_set)) {
      const auto [entry, is_new] = indices.try_emplace(name, indices.size());
      if (is_new) {
        shape.members.push_back(NamedMember(name, container, value));
        is_declared.push_back(true);
      } else if (is_tested) {
        // If no condition tests it, only a negation names it, and asks for a value that the sharing
        // branch does not allow.
        is_declared[entry->second] = true;
      }
    }
  }
  const int32_t group =
      group_ids_.try_emplace(container.plan->parts, group_ids_.size()).first->second;
  closable_shapes_.push_back({id, group, std::move(is_declared)});
}

Shape Normalizer::BuildObject(ShapeId shape_id, const Container& container) {
  Shape shape = {.is_object = true};
  KeyIndices indices;
  const auto member_named = [&](std::string_view name) -> Shape::Member& {
    const auto [entry, is_new] = indices.try_emplace(name, indices.size());
    if (is_new) shape.members.push_back(NamedMember(name, container));
    return shape.members[entry->second];
  };
  for (const SubschemaId id : container.ordering_parts) {
    for (const std::string_view name : subschemas_[id].names) member_named(name);
  }
  shape.ordered_count = indices.size();
  TermIds allowed;  // What an undeclared key must be.
  for (const SubschemaId id : container.parts) {
    const Subschema& part = subschemas_[id];
    for (const std::string_view name : part.names) member_named(name);
    for (const std::string_view name : part.required) member_named(name).is_required = true;
    if (part.property_names != kNoSubschema)
      allowed.push_back(StringsOf(part.property_names, narrowing_));
    if (part.other_properties != Subschemas::kFalse) continue;
    TermIds patterns;
    for (const auto& [keys, value] : part.pattern_properties) patterns.push_back(keys);
    allowed.push_back(contents_.terms.Union(patterns));
  }
  if (container.plan) OrderRequiredKeys(*container.plan, indices, shape);
  if (container.plan && container.plan->closes) PrepareClosing(shape_id, container, indices, shape);
  shape.named_count = indices.size();

  for (const KeyClass& others : SplitKeys(contents_.terms.And(allowed), container)) {
    const auto matches = [&](TermId keys) { return std::ranges::count(others.patterns, keys) > 0; };
    Shape::Member& member = shape.members.emplace_back(PropertyOf(nullptr, matches, container));
    member.keys = others.keys;
    member.is_infinite = others.keys == kAnyText || contents_.IsSurelyInfinite(others.keys);
    // The keys of a small class could all be used up on values that do not count.
    if (member.options.size() > 1 && !member.is_infinite) {
      const TermId unnamed = contents_.terms.Not(contents_.terms.Literals(
          {std::views::keys(indices).begin(), std::views::keys(indices).end()}));
      if (!contents_.HasText(contents_.terms.And({others.keys, unnamed}))) continue;
      subschemas_.Refuse(
          container.tallies[std::countr_zero(member.options[0].tallies)]->pointer,
          "it would need one of finitely many undeclared keys, which is not supported");
    }
  }
  return shape;
}

std::vector<Normalizer::KeyClass> Normalizer::SplitKeys(TermId keys, const Container& container) {
  if (!contents_.HasText(keys)) return {};
  std::vector<KeyClass> classes = {{keys}};
  TermPool& terms = contents_.terms;
  const auto split = [&](TermId pattern, const std::string& pointer) {
    for (size_t i = classes.size(); i-- > 0 && !subschemas_.stopped();) {
      const TermId inside = terms.And({classes[i].keys, pattern});
      if (!contents_.HasText(inside)) continue;
      const TermId outside = terms.And({classes[i].keys, terms.Not(pattern)});
      if (contents_.HasText(outside)) {
        classes.push_back({outside, classes[i].patterns});
        classes[i].keys = inside;
      }
      classes[i].patterns.push_back(pattern);
    }
    if (classes.size() > kMaxKeyClassCount) {
      subschemas_.Refuse(pointer, fmt::format("the patterns of keys overlap in more than {} ways",
                                              kMaxKeyClassCount));
    }
  };
  for (const SubschemaId id : container.parts) {
    const Subschema& part = subschemas_[id];
    for (const auto& [pattern, value] : part.pattern_properties)
      split(pattern, part.pointer + "/patternProperties");
  }
  for (const Tally* tally : container.tallies) split(KeysOf(*tally), tally->pointer);
  // A class that is just its one pattern is quicker to match as that.
  for (KeyClass& one : classes) {
    if (one.patterns.size() != 1 || one.keys == one.patterns[0]) continue;
    if (!contents_.HasText(terms.And({one.patterns[0], terms.Not(one.keys)})))
      one.keys = one.patterns[0];
  }
  return classes;
}

TermId Normalizer::KeysOf(const Tally& tally) {
  return tally.names == kNoSubschema ? tally.keys
                                     : contents_.terms.And({tally.keys, StringsOf(tally.names)});
}

TermId Normalizer::StringsOf(SubschemaId id, Narrowing narrowing) {
  if (const auto known = strings_.find({id, narrowing}); known != strings_.end())
    return known->second;
  Value value;
  for (auto& [types, parts] : expander_.Expand({id}, kStringType)) {
    std::erase(parts, kNoSubschema);
    AddScalars(types, parts, subschemas_, contents_, value, narrowing);
  }
  TermPool& terms = contents_.terms;
  std::vector<std::string> texts;
  texts.reserve(value.listed.size());
  for (const Value::Listed& listed : value.listed) texts.push_back(listed.identity.substr(1));
  TermIds ways = {terms.Literals(std::move(texts))};
  for (const auto& [content, excluded, length, is_unescaped] : value.strings) {
    const TermId counted = length == Bounds()
                               ? kAnyText
                               : terms.Repeat((~CharSet()).ToTerm(terms), length.min, length.max);
    ways.push_back(terms.And({content, terms.Not(excluded), counted}));
  }
  return strings_[{id, narrowing}] = terms.Union(ways);
}

}  // namespace lockstep::grammar
