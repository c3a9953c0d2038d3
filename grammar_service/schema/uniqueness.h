// Keeps a text from repeating a key or a unique item, without leading it into a dead end. Not
// thread-safe.
//
// An array or an object that is being written has rivals: the values that it must not equal, and
// that agree with its members so far. A value for its next member is taken if every way to go on
// after it ends in a rival. With the items {"a": true, "b": true} and {"a": true, "b": false},
// `true` is taken for "a" in the next item. Taken scalars are left out of the member's lexeme, and
// taken arrays and objects are the member's own rivals.
//
// The search for a way to go on ends as soon as it has left all rivals behind, so its work is
// bounded by their size.

#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/schema/item_store.h"
#include "grammar_service/schema/viability.h"

namespace lockstep::grammar {

// What may not be written at one place.
struct Exclusions {
  bool operator==(const Exclusions&) const = default;

  TermId seen = kNoText;                                      // Scalars or keys, as in Lexemes.
  std::array<ItemList, 2> containers = {kNoItems, kNoItems};  // Arrays, then objects.
};

// What an array or an object keeps of its text.
struct ContainerHistory {
  Exclusions exclusions;  // Its undeclared keys, or its items if they must be unique.

  bool is_recorded = false;     // It lies inside a unique item, so the next two are kept.
  ItemList members = kNoItems;  // Those that are whole.
  MemberKey key = 0;            // Of the object's member that is being written.

  // Masks do without the text: see FrameRules.
  bool lacks_member = false;  // One is missing from `taken`.
  bool lacks_record = false;  // One is missing from `members`.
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

  // For the member that `begun` has begun.
  Exclusions ExclusionsFor(const Progress& begun, const ContainerHistory& history);
  // The start of a member of this shape. Nothing if all its values are taken.
  std::optional<Progress> Open(ShapeId shape, const Exclusions& exclusions);

  // These two move past the member's value.
  void NarrowForbidden(ItemId value, const ContainerHistory& history, Progress& begun);
  void Record(ItemId value, bool is_object, ContainerHistory& history);

  void Exclude(ItemId item, Exclusions& exclusions);
  // Whether a rival can still have a say before the container closes.
  bool MayEqualForbidden(const Progress& progress) const;

 private:
  bool IsUnique(const Progress& progress) const {
    return progress.shape != kWholeText && form_.shapes[progress.shape].has_unique_items;
  }
  MemberKey NextKey(bool is_object, const ContainerHistory& history) const {
    return is_object ? history.key : items_.SizeOf(history.members);
  }
  // The rivals by their value for the member that is begun.
  std::map<ItemId, ItemList> ForbiddenByValue(const Progress& begun,
                                              const ContainerHistory& history);
  Fingerprint KeyOf(const Progress& progress, const ContainerHistory& history) const;

  // Whether a member is still to come that can always make the container differ from its rivals.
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
