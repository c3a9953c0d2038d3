// Finds which values of a normal form can be written in an automaton's alphabet and at what cost,
// and which next members leave a way to close an array or an object. This keeps a schema free of
// dead ends. Not thread-safe.
//
// Costs are a least fixed point, like the search for a grammar's productive nonterminals. Every
// shape starts as unsatisfiable, and is evaluated again when one of its members gets cheaper. So an
// object that requires a copy of itself stays unsatisfiable. Within a shape, the cost of the
// remaining members is found by dynamic programming over Counts.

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

// Roughly the size in bytes of a shortest text, or kNever if there is none.
using Cost = int64_t;
inline constexpr Cost kNever = kUnbounded;
Cost Sum(Cost first, Cost second);

// Counts of the members started so far. Each saturates where it stops mattering to the shape, so
// that more states are equal.
struct Counts {
  auto operator<=>(const Counts&) const = default;

  int64_t members = 0;
  int64_t others = 0;  // Undeclared keys.
  std::array<int32_t, kMaxTallyCount> tallies = {};
};

inline constexpr ShapeId kWholeText = -1;  // Stands for the shape around the top-level value.

// How far one shape has been written.
struct Progress {
  bool IsPassed(size_t member) const { return (passed[member / 64] >> member % 64 & 1) != 0; }
  void Pass(size_t member) { passed[member / 64] |= uint64_t{1} << member % 64; }
  void AddTo(Fingerprinter& fingerprinter) const;

  ShapeId shape;
  ValueId value = kRootValue;  // What the member that is being written must be.
  // The values that it must not equal: see UniquenessTracker.
  ItemList initial_forbidden = kNoItems;
  ItemList forbidden = kNoItems;  // Those that agree with its members so far.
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
    kExistence,  // Only whether a cost is kNever is meaningful.
    kBytes,
  };
  struct Costs {
    std::vector<Cost> values;
    std::vector<Cost> shapes;
  };

  // Computes the costs, or copies them from `known`.
  Viability(const NormalForm& form, Lexemes& lexemes, Automaton& automaton, Measure measure,
            const Costs* known = nullptr);

  const Costs& costs() const { return costs_; }
  bool HasValue(ValueId value) const { return costs_.values[value] != kNever; }
  bool HasShape(ShapeId shape) const { return costs_.shapes[shape] != kNever; }

  // The value that the constructor worked on last.
  ValueId last_value() const { return last_value_; }

  Progress Begin(ShapeId shape) const;
  // Returns the steps after which the shape can still be closed, ignoring uniqueness.
  std::vector<Step> NextSteps(const Progress& progress);
  Progress After(Progress progress, const Step& step) const;
  bool CanClose(const Progress& progress) const;
  // CostOf is the cost of one member with its key. Rest is that of all the members still needed.
  Cost CostOf(ShapeId shape, const Step& step);
  Cost Rest(const Progress& progress);
  // Returns Rest after each of the steps. With kRelative, the results may all be too low by the
  // same amount, unless the shape can close. In return, the time does not grow with the number of
  // keys still required.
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
  // Adds to `to` each way to write the member after `counts`. Unless `is_forced`, it adds only
  // those that help to reach a minimum count.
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
