// What the default reading makes of the keys of one way to be an object: whether it is closed to
// the keys that the schema names for it, and which those are. Not thread-safe.
//
// The subschemas that hold for the object name its keys. So do the branches that were not chosen,
// where they belong to an object that is described outside them: in
//
//   {"properties": {"a": {}}, "anyOf": [{"required": ["b"]}, {"required": ["c"]}]}
//
// either branch lends its key to the other. The branches of a bare union are objects of their own,
// as are those that a tag tells apart, and lend nothing.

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
  SubschemaId value = kNoSubschema;  // What one of those branches allows.
  bool is_tested = false;            // A condition names it.
};

struct KeyPlan {
  // Equal exactly for equal plans.
  std::vector<int32_t> Identity() const;

  // The parts that constrain objects, less those that a negation brought in.
  Conjunction parts;
  // For each, the index of the first that holds under the same choices of branches.
  std::vector<int32_t> scopes;
  bool closes = false;
  std::vector<int32_t> key_sets;  // For KeyPlanner::KeysOf.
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
  // Nothing if the branches lend no keys.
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
