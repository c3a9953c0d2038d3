#include "grammar_service/schema/viability.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

namespace lockstep::grammar {
namespace {

constexpr Cost kHighest = kNever / 2;

Cost Product(int64_t count, Cost cost) {
  if (count <= 0) return 0;
  return cost == kNever ? kNever : cost > kHighest / count ? kHighest : count * cost;
}

bool HasBytes(const Automaton& automaton, std::string_view bytes) {
  return std::ranges::all_of(bytes,
                             [&](char byte) { return automaton.terms.alphabet().Has(byte); });
}

// The tallies that are still too low.
uint32_t Wanting(const Shape& shape, const Counts& counts) {
  uint32_t wanting = 0;
  for (size_t i = 0; i < shape.tallies.size(); ++i) {
    if (counts.tallies[i] < shape.tallies[i].min) wanting |= 1U << i;
  }
  return wanting;
}

Counts Counted(const Shape& shape, Counts counts, const Step& step) {
  const int64_t last_telling_count = std::max<int64_t>(
      {shape.count.min, shape.is_object ? 0 : static_cast<int64_t>(shape.named_count), 1});
  if (shape.is_object && !shape.IsNamed(step.member) && counts.members < shape.count.min)
    ++counts.others;
  if (shape.count.max != kUnbounded || counts.members < last_telling_count) ++counts.members;
  for (size_t i = 0; i < shape.tallies.size(); ++i) {
    const Bounds& tally = shape.tallies[i];
    if ((step.option.tallies >> i & 1) != 0 &&
        (tally.max != kUnbounded || counts.tallies[i] < tally.min))
      ++counts.tallies[i];
  }
  return counts;
}

bool IsOverdrawn(const Shape& shape, const Counts& counts) {
  for (size_t i = 0; i < shape.tallies.size(); ++i) {
    if (counts.tallies[i] > shape.tallies[i].max) return true;
  }
  return false;
}

}  // namespace

Cost Sum(Cost first, Cost second) {
  return first == kNever || second == kNever ? kNever : std::min(first + second, kHighest);
}

void Progress::AddTo(Fingerprinter& fingerprinter) const {
  fingerprinter.Add(shape, value, initial_forbidden, forbidden, counts.members, counts.others);
  if (counts.tallies != Counts().tallies) {
    for (const int32_t count : counts.tallies) fingerprinter.Add(count);
  }
  for (const uint64_t word : passed) fingerprinter.Add(word);
}

Viability::Viability(const NormalForm& form, Lexemes& lexemes, Automaton& automaton,
                     Measure measure, const Costs* known)
    : form_(form), lexemes_(lexemes), automaton_(automaton), measure_(measure) {
  if (known != nullptr) {
    costs_ = *known;
  } else {
    FindCosts();
  }
}

void Viability::FindCosts() {
  costs_.shapes.assign(form_.shapes.size(), kNever);
  std::vector<absl::InlinedVector<ValueId, 2>> holders(form_.shapes.size());
  std::vector<absl::InlinedVector<ShapeId, 2>> users(form_.values.size());
  std::set<ShapeId> stale;
  for (ValueId id = 0; std::cmp_less(id, form_.values.size()); ++id) {
    if (!automaton_.budget.spent()) last_value_ = id;
    costs_.values.push_back(ScalarCost(id));
    for (const ShapeId shape : form_.values[id].shapes) holders[shape].push_back(id);
  }
  for (ShapeId id = 0; std::cmp_less(id, form_.shapes.size()); ++id) {
    stale.insert(stale.end(), id);
    for (const Shape::Member& member : form_.shapes[id].members) {
      for (const Shape::Option& option : member.options) users[option.value].push_back(id);
    }
  }
  // A shape usually has a higher id than those that contain it, so going backwards repeats little.
  while (!stale.empty() && automaton_.budget.Spend(5)) {
    const ShapeId shape = stale.extract(std::prev(stale.end())).value();
    if (measure_ == Measure::kExistence && HasShape(shape)) continue;
    if (!holders[shape].empty()) last_value_ = holders[shape][0];
    Cost cost = ShapeCost(shape);
    if (cost >= costs_.shapes[shape]) continue;
    if (measure_ == Measure::kExistence) cost = 0;
    costs_.shapes[shape] = cost;
    for (const ValueId value : holders[shape]) {
      // An array of unique items may depend on this shape, even if the value got no cheaper.
      const bool is_first_shape =
          std::ranges::none_of(form_.values[value].shapes,
                               [&](ShapeId other) { return other != shape && HasShape(other); });
      if (cost >= costs_.values[value] && !is_first_shape) continue;
      costs_.values[value] = std::min(costs_.values[value], cost);
      automaton_.budget.Spend(users[value].size());
      stale.insert(users[value].begin(), users[value].end());
    }
  }
}

Cost Viability::ScalarCost(ValueId value) {
  if (measure_ == Measure::kExistence) return lexemes_.HasScalar(value) ? 0 : kNever;
  Cost cost = kNever;
  for (const TermId term : lexemes_.Scalars(value))
    cost = std::min(cost, std::ssize(lexemes_.Shortest(term)));
  return cost;
}

Cost Viability::ShapeCost(ShapeId shape) {
  const Shape& whole = form_.shapes[shape];
  if (!HasBytes(automaton_, whole.is_object ? "{}" : "[]")) return kNever;
  if (whole.has_unique_items && whole.count.min > 1) {
    for (size_t i = 0; i < whole.members.size() && std::cmp_less(i, whole.count.min); ++i) {
      // ObstacleToUniqueItems counts the arrays and objects.
      const ValueId value = whole.members[i].options.back().value;
      const auto has_text = [&](ShapeId item) { return HasShape(item); };
      if (std::ranges::none_of(form_.values[value].shapes, has_text) &&
          CountScalars(value, whole.count.min) < whole.count.min)
        return kNever;
    }
  }
  return Sum(2, Rest(Begin(shape)));
}

int64_t Viability::CountScalars(ValueId value, int64_t cap) {
  int64_t count = 0;
  for (TermId seen = kNoText; count < cap && !lexemes_.Scalars(value, seen).empty(); ++count) {
    const std::string& text = lexemes_.Shortest(lexemes_.Scalars(value, seen)[0]);
    if (!automaton_.budget.Spend(100)) break;
    seen = lexemes_.With(seen, IdentityOf(text));
  }
  return count;
}

int64_t Viability::CountOtherKeys(ShapeId shape) {
  const Shape& whole = form_.shapes[shape];
  int64_t total = 0;
  for (size_t i = whole.named_count; i < whole.members.size() && total < whole.count.min; ++i) {
    if (!HasValue(whole.members[i].options.back().value)) continue;
    if (whole.members[i].keys == kAnyText && lexemes_.has_all_utf8_bytes()) return kUnbounded;
    if (!key_counts_.contains({shape, i})) {
      int64_t count = 0;
      for (TermId seen = kNoText;
           count < whole.count.min && lexemes_.Key(shape, i, seen) != kNoText; ++count) {
        const std::string& text = lexemes_.Shortest(lexemes_.Key(shape, i, seen));
        if (!automaton_.budget.Spend(100)) break;
        seen = lexemes_.With(seen, lexemes_.NameOfKey(shape, text));
      }
      if (automaton_.budget.spent()) return 0;
      key_counts_[{shape, i}] = count;
    }
    total += key_counts_[{shape, i}];
  }
  return total;
}

Progress Viability::Begin(ShapeId shape) const {
  Progress progress = {.shape = shape};
  if (form_.shapes[shape].is_object)
    progress.passed.resize((form_.shapes[shape].named_count + 63) / 64);
  return progress;
}

int64_t Viability::MaxCount(const Shape& shape) const {
  if (shape.is_object && !automaton_.terms.alphabet().Has(':')) return 0;
  return std::min(shape.count.max, automaton_.terms.alphabet().Has(',') ? kUnbounded : 1);
}

Cost Viability::CostOf(ShapeId shape, const Step& step) {
  const Cost value = Sum(costs_.values[step.option.value], 1);
  const Shape& whole = form_.shapes[shape];
  if (value == kNever || !whole.is_object) return value;
  if (!lexemes_.HasKey(shape, step.member)) return kNever;
  if (measure_ == Measure::kExistence) return value;
  const size_t key_size = whole.IsNamed(step.member)
                              ? Quote(whole.members[step.member].name).size()
                              : lexemes_.Shortest(lexemes_.Key(shape, step.member)).size();
  return Sum(value, static_cast<Cost>(key_size) + 1);
}

void Viability::Take(ShapeId shape, size_t member, const Counts& counts, Cost cost, bool is_forced,
                     Reached& to) {
  const Shape& whole = form_.shapes[shape];
  if (counts.members >= MaxCount(whole)) return;
  for (const Shape::Option& option : whole.members[member].options) {
    const bool meets_need =
        counts.members < whole.count.min || (option.tallies & Wanting(whole, counts)) != 0;
    if (!automaton_.budget.Spend(3) || (!is_forced && !meets_need)) continue;
    const Cost total = Sum(cost, CostOf(shape, {member, option}));
    const Counts next = Counted(whole, counts, {member, option});
    if (total == kNever || IsOverdrawn(whole, next)) continue;
    Cost& least = to.try_emplace(next, kNever).first->second;
    least = std::min(least, total);
  }
}

Cost Viability::Rest(const Progress& progress) {
  const Shape& shape = form_.shapes[progress.shape];
  const auto is_met = [&](const Counts& counts) {
    return counts.members >= shape.count.min && Wanting(shape, counts) == 0;
  };
  int64_t sure_count = progress.counts.members;  // With the required keys that are left.
  for (size_t i = 0; shape.is_object && i < shape.named_count && sure_count < shape.count.min; ++i)
    sure_count += shape.members[i].is_required && !progress.IsPassed(i) ? 1 : 0;
  const bool needs_optional = !shape.tallies.empty() || sure_count < shape.count.min;
  Cost best = kNever;
  Reached reached = {{progress.counts, 0}};
  for (size_t i = shape.is_object ? 0 : progress.counts.members;
       i < shape.named_count && automaton_.budget.Spend(); ++i) {
    if (shape.is_object && progress.IsPassed(i)) continue;
    const bool is_forced = !shape.is_object || shape.members[i].is_required;
    if (!is_forced && (!needs_optional || (reached.size() == 1 && is_met(reached.begin()->first))))
      continue;
    Reached next = is_forced ? Reached() : reached;
    for (const auto& [counts, cost] : reached) {
      if (!shape.is_object && is_met(counts)) {
        best = std::min(best, cost);
      } else {
        Take(progress.shape, i, counts, cost, is_forced, next);
      }
    }
    reached = std::move(next);
    if (reached.empty()) break;
  }
  return std::min(best, RestOfOthers(progress.shape, std::move(reached)));
}

Cost Viability::RestOfOthers(ShapeId shape, Reached reached) {
  const Shape& whole = form_.shapes[shape];
  Cost best = kNever;
  // Counts only increase, so the cost of the smallest entry is final.
  while (!reached.empty() && automaton_.budget.Spend()) {
    const auto [counts, cost] = *reached.begin();
    reached.erase(reached.begin());
    const int64_t missing_count = whole.count.min - counts.members;
    if (missing_count <= 0 && Wanting(whole, counts) == 0) {
      best = std::min(best, cost);
    } else if (!whole.tallies.empty()) {
      const bool has_key =
          missing_count <= 0 || !whole.is_object || counts.others < CountOtherKeys(shape);
      for (size_t i = whole.named_count; has_key && i < whole.members.size(); ++i)
        Take(shape, i, counts, cost, /*is_forced=*/false, reached);
    } else if (whole.count.min <= MaxCount(whole) &&
               (!whole.is_object || counts.others + missing_count <= CountOtherKeys(shape))) {
      for (size_t i = whole.named_count; i < whole.members.size(); ++i) {
        best = std::min(best, Sum(cost, Product(missing_count,
                                                CostOf(shape, {i, whole.members[i].options[0]}))));
      }
    }
  }
  return best;
}

// For an object with no bounds on its count of members, the rest is the sum of the required ones.
std::vector<Cost> Viability::RestsAfterUncounted(const Progress& progress,
                                                 std::span<const Step> steps, Rests kind) {
  std::vector<Cost> rests;
  rests.reserve(steps.size());
  Cost total = kind == Rests::kWhole ? Rest(progress) : 0;
  for (const Step& step : steps) {
    const bool is_required = form_.shapes[progress.shape].members[step.member].is_required;
    total = std::max(total, rests.emplace_back(is_required ? CostOf(progress.shape, step) : 0));
  }
  for (Cost& rest : rests) rest = total == kNever ? kNever : total - rest;
  return rests;
}

std::vector<Cost> Viability::RestsAfter(const Progress& progress, std::span<const Step> steps,
                                        Rests kind) {
  const Shape& shape = form_.shapes[progress.shape];
  if (shape.is_object && shape.tallies.empty() && shape.count.min == 0 &&
      MaxCount(shape) == kUnbounded) {
    return RestsAfterUncounted(progress, steps, kind);
  }
  // If keys are unordered and no tally counts them, they differ only in cost. The total for any
  // required key is then the same, whichever comes first.
  const bool has_like_keys = shape.is_object && shape.ordered_count == 0 && shape.tallies.empty();
  std::optional<Cost> total_with_required;
  std::map<Cost, Cost> after_optional;
  std::vector<Cost> rests;
  rests.reserve(steps.size());
  for (const Step& step : steps) {
    const auto find = [&] {
      const Progress next = After(progress, step);
      return IsOverdrawn(shape, next.counts) ? kNever : Rest(next);
    };
    if (!has_like_keys || !shape.IsNamed(step.member) || steps.size() == 1) {
      rests.push_back(find());
      continue;
    }
    const Cost own = CostOf(progress.shape, step);
    if (shape.members[step.member].is_required) {
      if (!total_with_required) total_with_required = Sum(own, find());
      rests.push_back(*total_with_required == kNever ? kNever : *total_with_required - own);
    } else {
      const auto [entry, is_new] = after_optional.try_emplace(own);
      if (is_new) entry->second = find();
      rests.push_back(entry->second);
    }
  }
  return rests;
}

std::vector<Step> Viability::NextSteps(const Progress& progress) {
  const Shape& shape = form_.shapes[progress.shape];
  std::vector<Step> steps;
  if (progress.counts.members >= MaxCount(shape)) return steps;
  const bool may_get_stuck = !shape.tallies.empty() ||
                             (shape.is_object && (MaxCount(shape) != kUnbounded ||
                                                  progress.counts.members + 1 < shape.count.min));
  const auto offer = [&](size_t member) {
    for (const Shape::Option& option : shape.members[member].options) {
      if (automaton_.budget.Spend() && CostOf(progress.shape, {member, option}) != kNever)
        steps.push_back({member, option});
    }
  };
  if (!shape.is_object) offer(std::min<size_t>(progress.counts.members, shape.named_count));
  automaton_.budget.Spend(shape.members.size() / 8);
  bool is_turn_taken = false;
  for (size_t i = 0; shape.is_object && i < shape.members.size(); ++i) {
    if (shape.IsNamed(i) && progress.IsPassed(i)) continue;
    if (shape.members[i].is_ordered_required && std::exchange(is_turn_taken, true)) continue;
    offer(i);
    if (i < shape.ordered_count && shape.members[i].is_required) break;
  }
  if (!may_get_stuck) return steps;
  const std::vector<Cost> rests = RestsAfter(progress, steps);
  std::vector<Step> viable;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (rests[i] != kNever) viable.push_back(steps[i]);
  }
  return viable;
}

Progress Viability::After(Progress progress, const Step& step) const {
  const Shape& shape = form_.shapes[progress.shape];
  progress.value = step.option.value;
  progress.counts = Counted(shape, progress.counts, step);
  if (shape.is_object) {
    const size_t skipped_count = std::min(step.member, shape.ordered_count);
    std::fill_n(progress.passed.begin(), skipped_count / 64, ~uint64_t{0});
    if (skipped_count % 64 != 0)
      progress.passed[skipped_count / 64] |= (uint64_t{1} << skipped_count % 64) - 1;
    if (shape.IsNamed(step.member)) progress.Pass(step.member);
  }
  return progress;
}

bool Viability::CanClose(const Progress& progress) const {
  const Shape& shape = form_.shapes[progress.shape];
  for (size_t i = 0; shape.is_object && i < shape.named_count; ++i) {
    if (shape.members[i].is_required && !progress.IsPassed(i)) return false;
  }
  return progress.counts.members >= shape.count.min && Wanting(shape, progress.counts) == 0;
}

}  // namespace lockstep::grammar
