#include "grammar_service/schema/distinctness.h"

#include <algorithm>
#include <set>

#include "grammar_service/schema/unique_items.h"

namespace lockstep::grammar {
namespace {

constexpr int64_t kUniquenessEntrySizeBytes = 48;
// The search takes thread stack for each member that has no value but its rivals'.
constexpr int kMaxSearchDepth = 1000;

}  // namespace

bool Distinctness::IsContested(const Progress& progress) const {
  return progress.rivals != kNoItems && !IsExtensible(form_.shapes[progress.shape], viability_);
}

bool Distinctness::AwaitsInexhaustible(const Progress& progress) const {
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

std::vector<Step> Distinctness::NextSteps(const Progress& progress, const Memory& memory) {
  std::vector<Step> steps = viability_.NextSteps(progress);
  if (memory.taken != Taken() || IsContested(progress))
    std::erase_if(steps, [&](const Step& step) { return !CanTake(progress, step, memory); });
  return steps;
}

bool Distinctness::CanTake(const Progress& progress, const Step& step, Memory memory) {
  const Shape& shape = form_.shapes[progress.shape];
  if (!shape.is_object) return HasValue(viability_.After(progress, step), memory);
  if (!shape.IsNamed(step.member)) return KeyOf(progress, step, memory) != kNoText;
  if (!IsContested(progress)) return true;
  memory.key = items_.KeyNamed(shape.members[step.member].name);
  return HasValue(viability_.After(progress, step), memory);
}

TermId Distinctness::KeyOf(const Progress& progress, const Step& step, const Memory& memory) {
  TermId seen = memory.taken.seen;
  if (!form_.shapes[progress.shape].IsNamed(step.member) && IsContested(progress)) {
    std::set<MemberKey> keys;
    for (const ItemStore::Member& rival : items_.MembersOf(progress.rivals)) {
      for (const ItemStore::Member& member : items_[rival.value].members) keys.insert(member.key);
    }
    for (const ItemStore::Member& member : items_.MembersOf(memory.members)) keys.erase(member.key);
    for (const MemberKey key : keys) {
      const std::string_view name = std::string_view(items_[key].identity).substr(1);
      Memory next = memory;
      next.key = key;
      next.taken.seen = lexemes_.With(memory.taken.seen, name);
      if (!HasValue(viability_.After(progress, step), next)) seen = lexemes_.With(seen, name);
    }
  }
  return lexemes_.Key(progress.shape, step.member, seen);
}

bool Distinctness::CanClose(const Progress& progress, const Memory& memory) {
  if (!viability_.CanClose(progress)) return false;
  return memory.lacks_record ||
         std::ranges::none_of(items_.MembersOf(progress.rivals), [&](const auto& rival) {
           return std::ssize(items_[rival.value].members) == items_.SizeOf(memory.members);
         });
}

std::map<ItemId, ItemList> Distinctness::RivalsByValue(const Progress& begun,
                                                       const Memory& memory) {
  std::map<ItemId, ItemList> groups;
  if (!IsContested(begun) || AwaitsInexhaustible(begun)) return groups;
  const MemberKey key = NextKey(form_.shapes[begun.shape].is_object, memory);
  for (const ItemStore::Member& rival : items_.MembersOf(begun.rivals)) {
    const std::optional<ItemId> value = items_[rival.value].Find(key);
    if (!value || !budget_.Spend(3)) continue;
    ItemList& group = groups.try_emplace(*value, kNoItems).first->second;
    group = items_.With(group, rival.value);
  }
  return groups;
}

Fingerprint Distinctness::KeyOf(const Progress& progress, const Memory& memory) const {
  Fingerprinter fingerprinter;
  progress.AddTo(fingerprinter);
  const auto& [seen, containers] = memory.taken;
  return fingerprinter
      .Add(seen, containers[0], containers[1], items_.SizeOf(memory.members), memory.key)
      .Finish();
}

Taken Distinctness::TakenFor(const Progress& begun, const Memory& memory) {
  Taken taken = IsUnique(begun) ? memory.taken : Taken();
  if (!IsContested(begun)) return taken;
  const Fingerprint key = KeyOf(begun, memory);
  if (const auto known = taken_.find(key); known != taken_.end()) return known->second;
  for (const auto& [value, rivals] : RivalsByValue(begun, memory)) {
    Progress next = begun;
    next.rivals = rivals;
    Memory after = memory;
    if (IsUnique(begun)) Take(value, after.taken);
    Record(value, form_.shapes[begun.shape].is_object, after);
    if (!CanFinish(next, after)) Take(value, taken);
  }
  budget_.Allocate(kUniquenessEntrySizeBytes);
  return budget_.spent() ? taken : taken_[key] = taken;
}

bool Distinctness::HasValue(const Progress& begun, const Memory& memory) {
  if (lexemes_.IsInexhaustible(begun.value)) return true;
  // A value that no rival has will do, and spares the search.
  Taken known = IsUnique(begun) ? memory.taken : Taken();
  const std::map<ItemId, ItemList> groups = RivalsByValue(begun, memory);
  for (const auto& [value, rivals] : groups) Take(value, known);
  return HasValueBesides(begun.value, known) ||
         (!groups.empty() && HasValueBesides(begun.value, TakenFor(begun, memory)));
}

bool Distinctness::HasValueBesides(ValueId value, const Taken& taken) {
  return !lexemes_.Scalars(value, taken.seen).empty() ||
         std::ranges::any_of(form_.values[value].shapes,
                             [&](ShapeId shape) { return Open(shape, taken).has_value(); });
}

std::optional<Progress> Distinctness::Open(ShapeId shape, const Taken& taken) {
  if (!viability_.HasShape(shape)) return std::nullopt;
  Progress progress = viability_.Begin(shape);
  progress.rivals = progress.first_rivals = taken.containers[form_.shapes[shape].is_object ? 1 : 0];
  if (!CanFinish(progress, {})) return std::nullopt;
  return progress;
}

bool Distinctness::CanFinish(const Progress& progress, const Memory& memory) {
  if (!IsContested(progress) || AwaitsInexhaustible(progress)) return true;
  if (!budget_.Spend(10)) return false;
  const Fingerprint key = KeyOf(progress, memory);
  if (const auto known = can_finish_.find(key); known != can_finish_.end()) return known->second;
  if (CanClose(progress, memory)) return true;

  // A key that must come may as well come now, if the order allows. That spares trying all orders.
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
  const bool can_finish =
      std::ranges::any_of(steps, [&](const Step& step) { return CanTake(progress, step, memory); });
  --depth_;
  budget_.Allocate(kUniquenessEntrySizeBytes);
  if (!budget_.spent()) can_finish_[key] = can_finish;
  return can_finish;
}

void Distinctness::NarrowRivals(ItemId value, const Memory& memory, Progress& begun) {
  if (begun.rivals == kNoItems) return;
  const MemberKey key = NextKey(form_.shapes[begun.shape].is_object, memory);
  const ItemList rivals = std::exchange(begun.rivals, kNoItems);
  if (!items_.IsKnown({key, value})) return;
  for (const ItemStore::Member& rival : items_.MembersOf(rivals)) {
    if (items_[rival.value].Find(key) == value)
      begun.rivals = items_.With(begun.rivals, rival.value);
  }
}

void Distinctness::Record(ItemId value, bool is_object, Memory& memory) {
  memory.members = items_.With(memory.members, value, NextKey(is_object, memory));
  memory.key = 0;
}

void Distinctness::Take(ItemId item, Taken& taken) {
  const ItemStore::Item& whole = items_[item];
  if (whole.identity.empty()) {
    ItemList& list = taken.containers[whole.is_object ? 1 : 0];
    list = items_.With(list, item);
    return;
  }
  const std::pair key(taken.seen, item);
  const auto known = seen_with_.find(key);
  taken.seen = known != seen_with_.end() ? known->second : lexemes_.With(key.first, whole.identity);
  if (known != seen_with_.end() || budget_.spent()) return;
  budget_.Allocate(kUniquenessEntrySizeBytes);
  seen_with_[key] = taken.seen;
}

}  // namespace lockstep::grammar
