// Which values of a normal form can be written in an automaton's alphabet and at what cost, and
// which steps inside an array or an object leave a way to close it. Not thread-safe.

#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "grammar_service/schema/item_store.h"
#include "grammar_service/schema/lexemes.h"
#include "grammar_service/schema/normal_form.h"

namespace lockstep::grammar {

// About the bytes of a shortest text.
using Cost = int64_t;
inline constexpr Cost kNever = kUnbounded;
Cost Sum(Cost first, Cost second);

// The members begun. Each count stops where the shape no longer cares.
struct Counts {
  auto operator<=>(const Counts&) const = default;

  int64_t members = 0;
  int64_t others = 0;  // Undeclared keys.
  std::array<int32_t, kMaxTallyCount> tallies = {};
};

inline constexpr ShapeId kWholeText = -1;  // In place of a shape, for the value that nothing holds.

// How far one shape has been written.
struct Progress {
  bool IsPassed(size_t member) const { return (passed[member / 64] >> member % 64 & 1) != 0; }
  void Pass(size_t member) { passed[member / 64] |= uint64_t{1} << member % 64; }
  void AddTo(Fingerprinter& fingerprinter) const;

  ShapeId shape;
  ValueId value = kRootValue;             // What the member that is being written must be.
  ItemList initial_forbidden = kNoItems;  // The values that it must not equal: see Distinctness.
  ItemList forbidden = kNoItems;          // Those that agree with its members so far.
  Counts counts;
  absl::InlinedVector<uint64_t, 1> passed;  // A bit for each key that was written or skipped.
};

// A member, and which of its options it takes.
struct Step {
  size_t member;
  Shape::Option option;
};

class Viability {
 public:
  enum class Measure {
    kExistence,  // Any cost but kNever only says that there is a text.
    kBytes,
  };
  struct Costs {
    std::vector<Cost> values;
    std::vector<Cost> shapes;
  };

  // Finds the least fixed point, unless it is `known`: a recursive value counts only if some finite
  // text is one.
  Viability(const NormalForm& form, Lexemes& lexemes, Automaton& automaton, Measure measure,
            const Costs* known = nullptr);

  const Costs& costs() const { return costs_; }
  bool HasValue(ValueId value) const { return costs_.values[value] != kNever; }
  bool HasShape(ShapeId shape) const { return costs_.shapes[shape] != kNever; }

  // The value that the constructor worked on last.
  ValueId last_value() const { return last_value_; }

  Progress Begin(ShapeId shape) const;
  // The steps after which the shape can still be closed, whatever was seen before.
  std::vector<Step> NextSteps(const Progress& progress);
  Progress After(Progress progress, const Step& step) const;
  bool CanClose(const Progress& progress) const;
  // Of a member with its key, and of the members that are still needed.
  Cost CostOf(ShapeId shape, const Step& step);
  Cost Rest(const Progress& progress);
  // The rest after each of the steps. Relative rests may all be too low by one amount, unless the
  // shape can close, and do not take longer to find for each key that is still required.
  enum class Rests : bool { kWhole, kRelative };
  std::vector<Cost> RestsAfter(const Progress& progress, std::span<const Step> steps,
                               Rests kind = Rests::kWhole);
  // How many different scalars the value has, up to `cap`.
  int64_t CountScalars(ValueId value, int64_t cap);

 private:
  using Reached = std::map<Counts, Cost>;

  void FindCosts();
  Cost ScalarCost(ValueId value);
  Cost ShapeCost(ShapeId shape);
  int64_t MaxCount(const Shape& shape) const;
  int64_t CountOtherKeys(ShapeId shape);
  // Adds to `to` each way to write the member after `counts`: all, or those that meet a need.
  void Take(ShapeId shape, size_t member, const Counts& counts, Cost cost, bool is_forced,
            Reached& to);
  std::vector<Cost> RestsAfterUncounted(const Progress& progress, std::span<const Step> steps,
                                        Rests kind);
  Cost RestOfOthers(ShapeId shape, Reached reached);

  const NormalForm& form_;
  Lexemes& lexemes_;
  Automaton& automaton_;
  Measure measure_;
  Costs costs_;
  ValueId last_value_ = kRootValue;
  absl::flat_hash_map<std::pair<ShapeId, size_t>, int64_t> key_counts_;
};

}  // namespace lockstep::grammar
