#include "grammar_service/schema/uniqueness.h"

#include <algorithm>
#include <set>

#include "grammar_service/schema/unique_items.h"

namespace lockstep::grammar {
namespace {

constexpr int64_t kUniquenessEntrySizeBytes = 48;
// The search recurses once for each member whose every value occurs in a forbidden value.
constexpr int kMaxSearchDepth = 1000;

}  // namespace

bool UniquenessTracker::MayEqualForbidden(const Progress& progress) const {
  return progress.forbidden != kNoItems && !IsExtensible(form_.shapes[progress.shape], viability_);
}

bool UniquenessTracker::AwaitsInexhaustible(const Progress& progress) const {
  const Shape& shape = form_.shapes[progress.shape];
  if (!shape.tallies.empty()) return false;
  for (size_t i = 0; i < shape.named_count; ++i) {
    const bool is_to_come = shape.is_object ? shape.members[i].is_required && !progress.IsPassed(i)
                                            : std::cmp_greater_equal(i, progress.counts.members) &&
                                                  std::cmp_less(i, shape.count.min);
    if (is_to_come && lexemes_.IsInexhaustible(shape.members[i].options[0].value)) return true;
  }
  return false;
}

std::vector<Step> UniquenessTracker::NextSteps(const Progress& progress,
                                               const ContainerHistory& history) {
  std::vector<Step> steps = viability_.NextSteps(progress);
  if (history.exclusions != Exclusions() || MayEqualForbidden(progress))
    std::erase_if(steps, [&](const Step& step) { return !CanTake(progress, step, history); });
  return steps;
}

bool UniquenessTracker::CanTake(const Progress& progress, const Step& step,
                                ContainerHistory history) {
  const Shape& shape = form_.shapes[progress.shape];
  if (!shape.is_object) return HasValue(viability_.After(progress, step), history);
  if (!shape.IsNamed(step.member)) return KeyOf(progress, step, history) != kNoText;
  if (!MayEqualForbidden(progress)) return true;
  history.key = items_.KeyNamed(shape.members[step.member].name);
  return HasValue(viability_.After(progress, step), history);
}

TermId UniquenessTracker::KeyOf(const Progress& progress, const Step& step,
                                const ContainerHistory& history) {
  TermId seen = history.exclusions.seen;
  if (!form_.shapes[progress.shape].IsNamed(step.member) && MayEqualForbidden(progress)) {
    std::set<MemberKey> keys;
    for (const ItemStore::Member& forbidden_item : items_.MembersOf(progress.forbidden)) {
      for (const ItemStore::Member& member : items_[forbidden_item.value].members)
        keys.insert(member.key);
    }
    for (const ItemStore::Member& member : items_.MembersOf(history.members))
      keys.erase(member.key);
    for (const MemberKey key : keys) {
      const std::string_view name = std::string_view(items_[key].identity).substr(1);
      ContainerHistory next = history;
      next.key = key;
      next.exclusions.seen = lexemes_.With(history.exclusions.seen, name);
      if (!HasValue(viability_.After(progress, step), next)) seen = lexemes_.With(seen, name);
    }
  }
  return lexemes_.Key(progress.shape, step.member, seen);
}

bool UniquenessTracker::CanClose(const Progress& progress, const ContainerHistory& history) {
  if (!viability_.CanClose(progress)) return false;
  return history.lacks_record ||
         std::ranges::none_of(items_.MembersOf(progress.forbidden),
                              [&](const auto& forbidden_item) {
                                return std::ssize(items_[forbidden_item.value].members) ==
                                       items_.SizeOf(history.members);
                              });
}

std::map<ItemId, ItemList> UniquenessTracker::ForbiddenByValue(const Progress& begun,
                                                               const ContainerHistory& history) {
  std::map<ItemId, ItemList> groups;
  if (!MayEqualForbidden(begun) || AwaitsInexhaustible(begun)) return groups;
  const MemberKey key = NextKey(form_.shapes[begun.shape].is_object, history);
  for (const ItemStore::Member& forbidden_item : items_.MembersOf(begun.forbidden)) {
    const std::optional<ItemId> value = items_[forbidden_item.value].Find(key);
    if (!value || !budget_.Spend(3)) continue;
    ItemList& group = groups.try_emplace(*value, kNoItems).first->second;
    group = items_.With(group, forbidden_item.value);
  }
  return groups;
}

Fingerprint UniquenessTracker::KeyOf(const Progress& progress,
                                     const ContainerHistory& history) const {
  Fingerprinter fingerprinter;
  progress.AddTo(fingerprinter);
  const auto& [seen, containers] = history.exclusions;
  return fingerprinter
      .Add(seen, containers[0], containers[1], items_.SizeOf(history.members), history.key)
      .Finish();
}

Exclusions UniquenessTracker::ExclusionsFor(const Progress& begun,
                                            const ContainerHistory& history) {
  Exclusions exclusions = IsUnique(begun) ? history.exclusions : Exclusions();
  if (!MayEqualForbidden(begun)) return exclusions;
  const Fingerprint key = KeyOf(begun, history);
  if (const auto known = exclusions_.find(key); known != exclusions_.end()) return known->second;
  for (const auto& [value, forbidden] : ForbiddenByValue(begun, history)) {
    Progress next = begun;
    next.forbidden = forbidden;
    ContainerHistory after = history;
    if (IsUnique(begun)) Exclude(value, after.exclusions);
    Record(value, form_.shapes[begun.shape].is_object, after);
    if (!CanFinish(next, after)) Exclude(value, exclusions);
  }
  budget_.Allocate(kUniquenessEntrySizeBytes);
  return budget_.spent() ? exclusions : exclusions_[key] = exclusions;
}

bool UniquenessTracker::HasValue(const Progress& begun, const ContainerHistory& history) {
  if (lexemes_.IsInexhaustible(begun.value)) return true;
  // A value that occurs in no forbidden value is enough, and avoids the search.
  Exclusions known = IsUnique(begun) ? history.exclusions : Exclusions();
  const std::map<ItemId, ItemList> groups = ForbiddenByValue(begun, history);
  for (const auto& [value, forbidden] : groups) Exclude(value, known);
  return HasValueBesides(begun.value, known) ||
         (!groups.empty() && HasValueBesides(begun.value, ExclusionsFor(begun, history)));
}

bool UniquenessTracker::HasValueBesides(ValueId value, const Exclusions& exclusions) {
  return !lexemes_.Scalars(value, exclusions.seen).empty() ||
         std::ranges::any_of(form_.values[value].shapes,
                             [&](ShapeId shape) { return Open(shape, exclusions).has_value(); });
}

std::optional<Progress> UniquenessTracker::Open(ShapeId shape, const Exclusions& exclusions) {
  if (!viability_.HasShape(shape)) return std::nullopt;
  Progress progress = viability_.Begin(shape);
  progress.forbidden = progress.initial_forbidden =
      exclusions.containers[form_.shapes[shape].is_object ? 1 : 0];
  if (!CanFinish(progress, {})) return std::nullopt;
  return progress;
}

bool UniquenessTracker::CanFinish(const Progress& progress, const ContainerHistory& history) {
  if (!MayEqualForbidden(progress) || AwaitsInexhaustible(progress)) return true;
  if (!budget_.Spend(10)) return false;
  const Fingerprint key = KeyOf(progress, history);
  if (const auto known = can_finish_.find(key); known != can_finish_.end()) return known->second;
  if (CanClose(progress, history)) return true;

  // If any order is allowed, try a required key first. That avoids trying every order.
  const Shape& shape = form_.shapes[progress.shape];
  std::vector<Step> steps = viability_.NextSteps(progress);
  const auto required = std::ranges::find_if(
      steps, [&](const Step& step) { return shape.members[step.member].is_required; });
  if (required != steps.end() && shape.ordered_count == 0) {
    std::erase_if(steps,
                  [member = required->member](const Step& step) { return step.member != member; });
  }
  if (++depth_ > kMaxSearchDepth) {
    budget_.Fail(ResourceExhausted("unique items agree in more than the limit of {} members",
                                   kMaxSearchDepth));
  }
  const bool can_finish = std::ranges::any_of(
      steps, [&](const Step& step) { return CanTake(progress, step, history); });
  --depth_;
  budget_.Allocate(kUniquenessEntrySizeBytes);
  if (!budget_.spent()) can_finish_[key] = can_finish;
  return can_finish;
}

void UniquenessTracker::NarrowForbidden(ItemId value, const ContainerHistory& history,
                                        Progress& begun) {
  if (begun.forbidden == kNoItems) return;
  const MemberKey key = NextKey(form_.shapes[begun.shape].is_object, history);
  const ItemList forbidden = std::exchange(begun.forbidden, kNoItems);
  if (!items_.IsKnown({key, value})) return;
  for (const ItemStore::Member& forbidden_item : items_.MembersOf(forbidden)) {
    if (items_[forbidden_item.value].Find(key) == value)
      begun.forbidden = items_.With(begun.forbidden, forbidden_item.value);
  }
}

void UniquenessTracker::Record(ItemId value, bool is_object, ContainerHistory& history) {
  history.members = items_.With(history.members, value, NextKey(is_object, history));
  history.key = 0;
}

void UniquenessTracker::Exclude(ItemId item, Exclusions& exclusions) {
  const ItemStore::Item& whole = items_[item];
  if (whole.identity.empty()) {
    ItemList& list = exclusions.containers[whole.is_object ? 1 : 0];
    list = items_.With(list, item);
    return;
  }
  const std::pair key(exclusions.seen, item);
  const auto known = seen_with_.find(key);
  exclusions.seen =
      known != seen_with_.end() ? known->second : lexemes_.With(key.first, whole.identity);
  if (known != seen_with_.end() || budget_.spent()) return;
  budget_.Allocate(kUniquenessEntrySizeBytes);
  seen_with_[key] = exclusions.seen;
}

}  // namespace lockstep::grammar
