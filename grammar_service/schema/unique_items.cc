#include "grammar_service/schema/unique_items.h"

#include <algorithm>
#include <map>

namespace lockstep::grammar {
namespace {

// Counts different values, up to a cap. It may count too few.
class ValueCounter {
 public:
  ValueCounter(const NormalForm& form, Viability& viability, int64_t cap)
      : form_(form), viability_(viability), cap_(cap) {}

  int64_t CountOf(ValueId value) {
    if (!viability_.HasValue(value)) return 0;
    // A value that holds itself, or lies too deep, counts as one there.
    if (const auto [known, is_new] = counts_.try_emplace(value, 1); !is_new || depth_ == kMaxDepth)
      return known->second;
    ++depth_;
    // Two shapes of one type may have the same values.
    int64_t arrays = 0;
    int64_t objects = 0;
    for (const ShapeId id : form_.values[value].shapes) {
      int64_t& most = form_.shapes[id].is_object ? objects : arrays;
      if (viability_.HasShape(id)) most = std::max(most, CountOf(form_.shapes[id]));
    }
    --depth_;
    const int64_t containers = std::min(arrays + objects, cap_);
    return counts_[value] = containers + viability_.CountScalars(value, cap_ - containers);
  }

 private:
  static constexpr int kMaxDepth = 32;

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
    int64_t count = 1;  // Of the arrays of one length, were it allowed.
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
    if (!form.contents.is_first_reading()) continue;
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
