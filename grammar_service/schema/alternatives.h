// Expands `allOf`, `anyOf`, `oneOf`, `not` and `$ref` into disjunctive normal form: a list of
// alternatives, each a set of subschemas whose own keywords must all hold. Not thread-safe.
//
// For example, `allOf: [A, {anyOf: [B, C]}]` gives the alternatives {A, B} and {A, C}. The search
// is depth first. A negation becomes a choice among the ways to fail the subschema (see
// negation.h), and `oneOf` chooses one branch and negates the others. Clearly unsatisfiable
// alternatives and unnecessary negations are dropped on the way, so a `oneOf` whose branches
// exclude each other costs no more than an `anyOf`.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "grammar_service/schema/parts.h"

namespace lockstep::grammar {

// The values of these types that meet the keywords of all the parts, ignoring the parts' links.
struct Alternative {
  Types types;
  // The parts that came only from a negation are last, after a kNoSubschema separator.
  Conjunction parts;
};

// Returns an error if links form a cycle or nest too deeply, and sets `error_pointer` to the
// keyword that makes the last link.
absl::Status CheckLinks(Subschemas& subschemas, int64_t max_depth, std::string& error_pointer);

class Expander {
 public:
  // The links must have passed CheckLinks.
  Expander(Subschemas& subschemas, Contents& contents, Narrowing narrowing,
           int64_t max_alternative_count)
      : subschemas_(subschemas),
        contents_(contents),
        narrowing_(narrowing),
        max_alternative_count_(max_alternative_count) {}

  // Returns alternatives whose union is exactly the values of these types that meet the
  // conjunction.
  std::vector<Alternative> Expand(const Conjunction& conjunction, Types types);

  // Returns the parts that are reachable from the roots without a negation, in depth-first order.
  Conjunction Reached(const Conjunction& roots, const Conjunction& parts);
  // Whether the link is a discriminated union: `const` or `enum` values, of the value itself or of
  // a required property, tell all its branches apart.
  bool IsTagged(const Link& link, Types types);

 private:
  struct Choice {
    const Link* link;
    // If above 0, an earlier branch has been chosen, and later ones may be added.
    size_t first = 0;
  };
  struct Negation {
    SubschemaId id;
    const std::string* pointer;
  };
  // A partly expanded alternative, with the choices and negations that are still to be applied.
  struct Partial {
    Types types;
    Conjunction parts;
    std::vector<Choice> choices;  // The next is last.
    std::vector<Negation> negations;
  };
  // kList enumerates the alternatives exactly. The other goals are cheaper probes for whether a
  // value exists, and may wrongly answer yes.
  enum class SearchGoal { kList, kOverlap, kShallow, kDeep };

  void AddPart(SubschemaId id, Partial& partial);
  // Calls found(partial) for each finished alternative until it returns true. Returns whether it
  // did.
  bool Search(Partial start, SearchGoal goal, absl::FunctionRef<bool(Partial&)> found);
  bool LeadsToUnevaluated(SubschemaId id);
  void Branch(Partial partial, SearchGoal goal, std::vector<Partial>& pending);
  // Turns the next negation that makes a difference into a choice among the ways to fail it.
  void ApplyNegations(Partial& partial, SearchGoal goal);
  // Returns the keyword that cannot be negated, or an empty string if AddFailures is sufficient.
  std::string_view ObstacleTo(const Negation& negation, const Partial& partial);
  bool MayHold(const Partial& partial, SearchGoal goal);
  bool MayHoldContainer(const Partial& partial);
  std::vector<Conjunction> NeededMembers(const Partial& partial);
  bool MayMeet(Conjunction conjunction, SearchGoal goal);

  Subschemas& subschemas_;
  Contents& contents_;
  Narrowing narrowing_;
  int64_t max_alternative_count_;
  int probe_depth_ = 0;
  absl::flat_hash_map<const Link*, absl::flat_hash_set<SubschemaId>> branch_sets_;
  absl::flat_hash_map<SubschemaId, bool> leads_to_unevaluated_;
  absl::node_hash_map<SubschemaId, Link> failures_;
  absl::flat_hash_map<std::pair<Conjunction, SearchGoal>, bool> may_meet_;
};

}  // namespace lockstep::grammar
