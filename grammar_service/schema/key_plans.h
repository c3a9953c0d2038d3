// Decides, for one alternative of an object, whether it is closed to the keys that the schema
// names, and which keys those are. It is not used under `literal_schema`. Not thread-safe.
//
// The named keys are those of the subschemas that apply to the object. Branches that were not
// chosen contribute their keys too, if the object is also described outside the union. In
//
//   {"properties": {"a": {}}, "anyOf": [{"required": ["b"]}, {"required": ["c"]}]}
//
// each branch shares its key with the other. The branches of a bare union or a discriminated union
// describe separate objects, and share nothing.

#pragma once

#include <deque>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/schema/alternatives.h"

namespace lockstep::grammar {

// A key that some branch names.
struct SharedKey {
  std::string_view name;
  SubschemaId value = kNoSubschema;  // The values allowed by some branch that names it.
  bool is_tested = false;            // A condition names it.
};

struct KeyPlan {
  // Equal exactly for equal plans.
  std::vector<int32_t> Identity() const;

  // The parts that constrain objects, except those that came from a negation.
  Conjunction parts;
  // For each part, the index of the first part that applies under the same choices of branches.
  std::vector<int32_t> scopes;
  bool closes = false;
  std::vector<int32_t> key_sets;  // The sets of shared keys: see KeyPlanner::KeysOf.
};

class KeyPlanner {
 public:
  // All must outlive this object.
  KeyPlanner(Subschemas& subschemas, Expander& expander, Budget& budget)
      : subschemas_(subschemas), expander_(expander), budget_(budget) {}

  // `parts` are those of an alternative of `roots`. Without `may_close` the object stays open.
  KeyPlan Plan(const Conjunction& roots, const Conjunction& parts, bool may_close);
  const std::vector<SharedKey>& KeysOf(int32_t key_set) const { return key_sets_[key_set]; }

 private:
  // Returns the id of the keys that the link's branches share, or nothing if they share none.
  std::optional<int32_t> KeySetOf(const Link& link);
  std::vector<SharedKey> FindKeys(const Link& link);

  Subschemas& subschemas_;
  Expander& expander_;
  Budget& budget_;
  size_t shared_count_ = 0;
  std::deque<std::vector<SharedKey>> key_sets_;
  absl::flat_hash_map<const Link*, std::optional<int32_t>> key_set_ids_;
};

}  // namespace lockstep::grammar
