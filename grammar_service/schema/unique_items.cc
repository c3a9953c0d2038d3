#include "grammar_service/schema/unique_items.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <vector>

namespace lockstep::grammar {
namespace {

// Counts different values, up to a cap. It may count too few.
class ValueCounter {
 public:
  ValueCounter(const NormalForm& form, Viability& viability, int64_t cap)
      : form_(form), viability_(viability), cap_(cap) {}

  int64_t CountOf(ValueId value) {
    if (!viability_.HasValue(value)) return 0;
    // A recursive or very deep occurrence counts as one value.
    if (const auto [known, is_new] = counts_.try_emplace(value, 1); !is_new || depth_ == kMaxDepth)
      return known->second;
    ++depth_;
    // Shapes may overlap, so only the counts of shapes known to be disjoint are added.
    std::vector<const Shape*> apart;
    int64_t sum = 0;
    int64_t most = 0;
    for (const ShapeId id : form_.values[value].shapes) {
      if (!viability_.HasShape(id) || std::max(sum, most) == cap_) continue;
      const Shape& shape = form_.shapes[id];
      const int64_t count = CountOf(shape);
      most = std::max(most, count);
      const auto is_apart = [&](const Shape* other) {
        return Excludes(shape, *other) || Excludes(*other, shape);
      };
      if (apart.size() == kMaxComparedCount || !std::ranges::all_of(apart, is_apart)) continue;
      apart.push_back(&shape);
      sum = std::min(sum + count, cap_);
    }
    --depth_;
    const int64_t containers = std::max(sum, most);
    return counts_[value] = containers + viability_.CountScalars(value, cap_ - containers);
  }

 private:
  static constexpr int kMaxDepth = 32;
  static constexpr size_t kMaxComparedCount = 64;

  // Whether `shape` needs a member that `other` cannot have, or cannot have with such a value.
  bool Excludes(const Shape& shape, const Shape& other) const {
    if (shape.is_object != other.is_object || shape.count.min > other.count.max) return true;
    const auto named = std::span(other.members).first(other.named_count);
    for (size_t i = 0; i < std::min(shape.named_count, kMaxComparedCount); ++i) {
      const Shape::Member& member = shape.members[i];
      if (shape.is_object ? !member.is_required : std::cmp_greater_equal(i, shape.count.min))
        continue;
      const size_t same =
          shape.is_object
              ? std::ranges::find(named, member.name, &Shape::Member::name) - named.begin()
              : std::min(i, other.named_count);
      if (same == other.members.size()) return true;
      if ((same < other.named_count || !shape.is_object) && AreApart(member, other.members[same]))
        return true;
    }
    return false;
  }

  // True only if both have just listed scalars, and none in common.
  bool AreApart(const Shape::Member& first, const Shape::Member& second) const {
    std::set<std::string_view> identities;
    for (const Shape::Member* member : {&first, &second}) {
      const Value& value = form_.values[member->options.back().value];
      if (member->options.size() > 1 || value.listed.size() > kMaxComparedCount ||
          value.strings.size() + value.numbers.size() + value.shapes.size() > 0) {
        return false;
      }
      for (const Value::Listed& listed : value.listed) {
        if (!identities.insert(listed.identity).second) return false;
      }
    }
    return true;
  }

  int64_t Product(int64_t first, int64_t second) const {
    return second != 0 && first > cap_ / second ? cap_ : first * second;
  }
  int64_t CountOf(const Shape::Member& member) { return CountOf(member.options.back().value); }

  int64_t CountOf(const Shape& shape) {
    if (IsExtensible(shape, viability_)) return cap_;
    if (!shape.tallies.empty()) return 1;
    return std::max<int64_t>(shape.is_object ? CountObjects(shape) : CountArrays(shape), 1);
  }

  int64_t CountObjects(const Shape& shape) {
    if (shape.count.min > std::ranges::count_if(shape.members, &Shape::Member::is_required))
      return 1;
    const bool has_room = std::cmp_greater_equal(shape.count.max, shape.named_count);
    int64_t count = 1;
    for (size_t i = 0; i < shape.named_count && count < cap_; ++i) {
      const Shape::Member& member = shape.members[i];
      if (member.is_required || has_room)
        count = Product(count, CountOf(member) + (member.is_required ? 0 : 1));
    }
    return count;
  }

  int64_t CountArrays(const Shape& shape) {
    constexpr int64_t kMaxCountedLength = 1000;
    int64_t total = 0;
    int64_t count = 1;  // The number of arrays of the current length, ignoring the bounds.
    for (int64_t length = 0; length <= std::min(shape.count.max, kMaxCountedLength); ++length) {
      if (length >= shape.count.min) total = std::min(total + count, cap_);
      if (count == 0 || total == cap_) break;
      const int64_t choices = CountOf(shape.members[std::min<size_t>(length, shape.named_count)]);
      // A capped count of choices says nothing about how few are left.
      const bool runs_low = shape.has_unique_items && (choices < cap_ || length >= shape.count.min);
      count = Product(count, std::max<int64_t>(choices - (runs_low ? length : 0), 0));
    }
    return shape.count.min > kMaxCountedLength ? count : total;
  }

  const NormalForm& form_;
  Viability& viability_;
  int64_t cap_;
  int depth_ = 0;
  std::map<ValueId, int64_t> counts_;
};

}  // namespace

bool IsExtensible(const Shape& shape, const Viability& viability) {
  const auto is_writable = [&](const Shape::Member& member) {
    return viability.HasValue(member.options.back().value);
  };
  const auto is_limited = [](const Bounds& tally) { return tally.max != kUnbounded; };
  if (shape.count.max != kUnbounded || shape.has_unique_items ||
      std::ranges::any_of(shape.tallies, is_limited))
    return false;
  if (!shape.is_object) return std::ranges::all_of(shape.members, is_writable);
  return std::any_of(
      shape.members.begin() + shape.named_count, shape.members.end(),
      [&](const Shape::Member& member) { return member.is_infinite && is_writable(member); });
}

std::string_view ObstacleToUniqueItems(const NormalForm& form, ShapeId array,
                                       Viability& viability) {
  const Shape& shape = form.shapes[array];
  if (shape.count.max < 2) return "";
  const bool is_one_plain_tally =
      shape.tallies.size() == 1 && shape.tallies[0] == Bounds{.min = 1} && shape.named_count == 0;
  if (!shape.tallies.empty() && !is_one_plain_tally)
    return "beside counts of what the array contains";
  ValueCounter counter(form, viability, shape.count.min);
  for (size_t i = 0; i < shape.members.size(); ++i) {
    const ValueId value = shape.members[i].options.back().value;
    // An array with too few scalars for its items simply has no text.
    const bool is_needed = std::cmp_less(i, shape.count.min) && viability.HasValue(value) &&
                           (shape.named_count > 0 || viability.HasShape(array));
    if (is_needed && counter.CountOf(value) < shape.count.min) {
      return shape.named_count > 0
                 ? "for a tuple that needs more items than one of them has values"
                 : "where \"minItems\" may be more than there are different items";
    }
    if (!form.contents.is_reading_version_1()) continue;
    for (const Shape::Option& option : shape.members[i].options) {
      for (const ShapeId item : form.values[option.value].shapes) {
        if (viability.HasShape(item) && !IsExtensible(form.shapes[item], viability))
          return "by reading version 1 for objects or arrays with a limit on their members";
      }
    }
  }
  return "";
}

}  // namespace lockstep::grammar
