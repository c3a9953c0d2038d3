// Converts subschemas to a NormalForm. Not thread-safe.
//
// Each distinct conjunction of subschemas becomes one Value. Expander splits it into alternatives,
// and the keywords of each alternative are intersected into scalar constraints and shapes. A
// shape's members are conjunctions again, which are memoized and put on a work list. So a recursive
// schema gives a finite, cyclic form.

#pragma once

#include <deque>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/grammar/limits.h"
#include "grammar_service/grammar/source.h"
#include "grammar_service/schema/alternatives.h"
#include "grammar_service/schema/closing.h"
#include "grammar_service/schema/key_plans.h"
#include "grammar_service/schema/normal_form.h"

namespace lockstep::grammar {

// A shape with `uniqueItems`, and the pointer of that keyword.
using UniqueShapes = std::vector<std::pair<ShapeId, std::string>>;

class Normalizer {
 public:
  // `contents` works on the form's terms.
  Normalizer(Subschemas& subschemas, Contents& contents, const CompileOptions& options,
             Narrowing narrowing, const Limits& limits, NormalForm& form)
      : subschemas_(subschemas),
        contents_(contents),
        options_(options),
        narrowing_(narrowing),
        form_(form),
        expander_(subschemas, contents, narrowing, limits.max_schema_alternatives),
        planner_(subschemas, expander_, contents.budget()) {}

  // If Subschemas::stopped() is true afterwards, the form is meaningless.
  void Run(SubschemaId root);

  const UniqueShapes& unique_shapes() const { return unique_shapes_; }
  // The objects that CloseObjects should close. They are still open in the form.
  const std::vector<ClosableShape>& closable_shapes() const { return closable_shapes_; }
  // Returns the JSON pointer of the value's first subschema, or an empty string if it has none.
  const std::string& PointerOfValue(ValueId value) const {
    return subschemas_[std::cmp_less(value, first_parts_.size()) ? first_parts_[value]
                                                                 : Subschemas::kFalse]
        .pointer;
  }
  // The pointer of the value that was built last.
  const std::string& last_pointer() const { return last_pointer_; }

 private:
  // The subschemas of one array or object.
  struct Container {
    // An `unevaluated` keyword: `value` applies to the members that none of `evaluators` covers.
    struct Leftover {
      SubschemaId value;
      Conjunction evaluators;
      bool is_taken = false;  // A nested `unevaluated` keyword already covers them.
    };

    Conjunction parts;
    Conjunction ordering_parts;
    std::vector<Leftover> leftovers;
    std::vector<const Tally*> tallies;
    std::optional<KeyPlan> plan;  // Set for an object, except under `literal_schema`.
  };
  // Keys that the same patterns match.
  struct KeyClass {
    TermId keys;
    std::vector<TermId> patterns;
  };

  using KeyIndices = absl::flat_hash_map<std::string_view, size_t>;

  ValueId ValueOf(Conjunction conjunction);
  // `parts` are those of an alternative of `roots`.
  ShapeId ShapeOf(Types type, const Conjunction& roots, const Conjunction& parts);
  Container Gather(Types type, const Conjunction& parts);
  // `tallies` has a bit for each tally that selects the member.
  Shape::Member MemberOf(const Conjunction& value, uint32_t tallies, const Container& container);
  Shape BuildArray(const Container& container);
  Shape BuildObject(ShapeId shape_id, const Container& container);
  // `shared` is a further subschema that the value must meet.
  Shape::Member NamedMember(std::string_view name, const Container& container,
                            SubschemaId shared = kNoSubschema);
  void OrderRequiredKeys(const KeyPlan& plan, const KeyIndices& indices, Shape& shape);
  // Adds the keys that other branches share, and records the shape for CloseObjects.
  void PrepareClosing(ShapeId id, const Container& container, KeyIndices& indices, Shape& shape);
  template <typename Matches>
  Shape::Member PropertyOf(const std::string_view* name, Matches matches,
                           const Container& container, SubschemaId shared = kNoSubschema);
  std::vector<KeyClass> SplitKeys(TermId keys, const Container& container);
  // The strings that meet a subschema, as one term.
  TermId StringsOf(SubschemaId id, Narrowing narrowing = Narrowing::kNone);
  TermId KeysOf(const Tally& tally);

  Subschemas& subschemas_;
  Contents& contents_;
  const CompileOptions& options_;
  Narrowing narrowing_;
  NormalForm& form_;
  Expander expander_;
  KeyPlanner planner_;
  absl::flat_hash_map<Conjunction, ValueId> value_ids_;
  absl::flat_hash_map<std::tuple<Types, Conjunction, std::vector<int32_t>>, ShapeId> shape_ids_;
  absl::flat_hash_map<std::pair<SubschemaId, Narrowing>, TermId> strings_;
  absl::flat_hash_map<Conjunction, int32_t> group_ids_;
  std::vector<SubschemaId> first_parts_;  // By value.
  std::deque<Conjunction> unbuilt_;       // The values that have an id, and are not in `form_` yet.
  UniqueShapes unique_shapes_;
  std::vector<ClosableShape> closable_shapes_;
  std::string last_pointer_ = "#";
};

}  // namespace lockstep::grammar
