// Prevents duplicate keys and enforces `uniqueItems`, without leading the output into a dead end.
// Not thread-safe.
//
// Rejecting a duplicate item at its closing bracket would be too late, since nothing else might be
// allowed by then. So an array or object that is being written has a list of forbidden values: the
// earlier items that it must not equal, and that agree with its members so far. A value for its
// next member is excluded if every way to continue after it ends in a forbidden value.
//
// For example, let items have exactly the boolean keys "a" and "b". After {"a": true, "b": true}
// and {"a": true, "b": false}, `true` is excluded for "a" in the next item. Excluded scalars are
// removed from the member's lexeme. Excluded arrays and objects become the member's own forbidden
// values.
//
// The search for a way to continue stops as soon as it differs from every forbidden value, so its
// work is bounded by their size.

#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/schema/item_store.h"
#include "grammar_service/schema/viability.h"

namespace lockstep::grammar {

// The values that may not be written at one position.
struct Exclusions {
  bool operator==(const Exclusions&) const = default;

  TermId seen = kNoText;                                      // Scalars or keys, as in Lexemes.
  std::array<ItemList, 2> containers = {kNoItems, kNoItems};  // Arrays, then objects.
};

// What an open array or object records about its text so far.
struct ContainerHistory {
  Exclusions exclusions;  // Its undeclared keys, or its items if they must be unique.

  bool is_recorded = false;     // It lies inside a unique item, so the next two are kept.
  ItemList members = kNoItems;  // The finished members.
  MemberKey key = 0;            // The key of the member that is being written.

  // These are set while a mask is computed without the text: see FrameRules.
  bool lacks_member = false;  // A member is missing from `exclusions`.
  bool lacks_record = false;  // A member is missing from `members`.
  bool is_approximate = false;
};

class UniquenessTracker {
 public:
  // All must outlive this object.
  UniquenessTracker(const NormalForm& form, Lexemes& lexemes, Viability& viability, Budget& budget)
      : form_(form), lexemes_(lexemes), viability_(viability), budget_(budget), items_(budget) {}

  ItemStore& items() { return items_; }

  // The steps after which the container can still be completed.
  std::vector<Step> NextSteps(const Progress& progress, const ContainerHistory& history);
  // The lexeme for such a step's key.
  TermId KeyOf(const Progress& progress, const Step& step, const ContainerHistory& history);
  bool CanClose(const Progress& progress, const ContainerHistory& history);

  // Returns the values excluded for the member that `begun` has just started.
  Exclusions ExclusionsFor(const Progress& begun, const ContainerHistory& history);
  // Starts a nested container of this shape. Returns nothing if all its values are excluded.
  std::optional<Progress> Open(ShapeId shape, const Exclusions& exclusions);

  // These two update the state after a member's value has been written.
  void NarrowForbidden(ItemId value, const ContainerHistory& history, Progress& begun);
  void Record(ItemId value, bool is_object, ContainerHistory& history);

  void Exclude(ItemId item, Exclusions& exclusions);
  // Whether a forbidden value can still restrict the container's members. It cannot if another
  // member can always be added.
  bool MayEqualForbidden(const Progress& progress) const;

 private:
  bool IsUnique(const Progress& progress) const {
    return progress.shape != kWholeText && form_.shapes[progress.shape].has_unique_items;
  }
  MemberKey NextKey(bool is_object, const ContainerHistory& history) const {
    return is_object ? history.key : items_.SizeOf(history.members);
  }
  // Groups the forbidden values by what they have for the member that was just started.
  std::map<ItemId, ItemList> ForbiddenByValue(const Progress& begun,
                                              const ContainerHistory& history);
  Fingerprint KeyOf(const Progress& progress, const ContainerHistory& history) const;

  // Whether a required member is still to come that has enough values to make the container unique.
  bool AwaitsInexhaustible(const Progress& progress) const;
  bool CanTake(const Progress& progress, const Step& step, ContainerHistory history);
  bool HasValue(const Progress& begun, const ContainerHistory& history);
  bool HasValueBesides(ValueId value, const Exclusions& exclusions);
  bool CanFinish(const Progress& progress, const ContainerHistory& history);

  const NormalForm& form_;
  Lexemes& lexemes_;
  Viability& viability_;
  Budget& budget_;
  ItemStore items_;
  int depth_ = 0;
  absl::flat_hash_map<std::pair<TermId, ItemId>, TermId> seen_with_;
  absl::flat_hash_map<Fingerprint, Exclusions> exclusions_;
  absl::flat_hash_map<Fingerprint, bool> can_finish_;
};

}  // namespace lockstep::grammar
