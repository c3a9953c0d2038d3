// Works out the links between subschemas: which sets of them a value can meet. What is plainly
// impossible is dropped on the way, so a `oneOf` whose branches exclude each other costs no more
// than an `anyOf`. Not thread-safe.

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

// Values of these types that meet the parts' own keywords.
struct Alternative {
  Types types;
  // Those that only a negation brought in come last, after a kNoSubschema.
  Conjunction parts;
};

// Refuses links that go round in a circle, or that nest too deep. `culprit` then gets the pointer
// of the keyword that makes the last link.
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

  // Together they hold just the values of these types that meet the conjunction.
  std::vector<Alternative> Expand(const Conjunction& conjunction, Types types);

  // The parts that the roots lead to by links that are no negations, depth first.
  Conjunction Reached(const Conjunction& roots, const Conjunction& parts);
  // Whether listed values, or those of a required property, tell all the branches apart.
  bool IsTagged(const Link& link, Types types);

 private:
  struct Choice {
    const Link* link;
    size_t first = 0;  // If past 0, a branch before this one has been chosen, and more may be.
  };
  struct Negation {
    SubschemaId id;
    const std::string* pointer;
  };
  // An alternative in the making.
  struct Partial {
    Types types;
    Conjunction parts;
    std::vector<Choice> choices;  // The next is last.
    std::vector<Negation> negations;
  };
  // How hard a search tries to find that there is no value. It is exact only for kList.
  enum class SearchGoal { kList, kOverlap, kShallow, kDeep };

  void AddPart(SubschemaId id, Partial& partial);
  // Calls found(draft) for each finished draft until it returns true, and returns whether it did.
  bool Search(Partial start, SearchGoal goal, absl::FunctionRef<bool(Partial&)> found);
  bool LeadsToUnevaluated(SubschemaId id);
  void Branch(Partial partial, SearchGoal goal, std::vector<Partial>& pending);
  // Turns the next denial that could fail into a choice.
  void ApplyNegations(Partial& partial, SearchGoal goal);
  // Empty if the ways in which AddFailures lets the denied subschema fail are enough.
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
