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
absl::Status CheckLinks(Subschemas& subschemas, int64_t max_depth, std::string& culprit);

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
  struct Denial {
    SubschemaId id;
    const std::string* pointer;
  };
  // An alternative in the making.
  struct Draft {
    Types types;
    Conjunction parts;
    std::vector<Choice> choices;  // The next is last.
    std::vector<Denial> denials;
  };
  // How hard a search tries to find that there is no value. It is exact only for kList.
  enum class Aim { kList, kOverlap, kShallow, kDeep };

  void Absorb(SubschemaId id, Draft& draft);
  // Calls found(draft) for each finished draft until it returns true, and returns whether it did.
  bool Search(Draft start, Aim aim, absl::FunctionRef<bool(Draft&)> found);
  bool LeadsToUnevaluated(SubschemaId id);
  void Branch(Draft draft, Aim aim, std::vector<Draft>& pending);
  // Turns the next denial that could fail into a choice.
  void Deny(Draft& draft, Aim aim);
  // Empty if the ways in which AddFailures lets the denied subschema fail are enough.
  std::string_view ObstacleTo(const Denial& denial, const Draft& draft);
  bool MayHold(const Draft& draft, Aim aim);
  bool MayHoldContainer(const Draft& draft);
  std::vector<Conjunction> NeededMembers(const Draft& draft);
  bool MayMeet(Conjunction conjunction, Aim aim);

  Subschemas& subschemas_;
  Contents& contents_;
  Narrowing narrowing_;
  int64_t max_alternative_count_;
  int probe_depth_ = 0;
  absl::flat_hash_map<const Link*, absl::flat_hash_set<SubschemaId>> branch_sets_;
  absl::flat_hash_map<SubschemaId, bool> leads_to_unevaluated_;
  absl::node_hash_map<SubschemaId, Link> failures_;
  absl::flat_hash_map<std::pair<Conjunction, Aim>, bool> may_meet_;
};

}  // namespace lockstep::grammar
