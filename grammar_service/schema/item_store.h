// Interns the JSON values that an output has written inside arrays with `uniqueItems`, and lists of
// such values. Equal values have one id however they were serialized, and so do equal lists. Not
// thread-safe.

#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "grammar_service/regex/budget.h"
#include "grammar_service/regex/fingerprint.h"

namespace lockstep::grammar {

using ItemId = int32_t;
using ItemList = int32_t;
inline constexpr ItemList kNoItems = -1;

// An index into an array, or the ItemId of an object's key as a string.
using MemberKey = int32_t;

class ItemStore {
 public:
  struct Member {
    auto operator<=>(const Member&) const = default;

    MemberKey key;
    ItemId value;
  };
  struct Item {
    std::optional<ItemId> Find(MemberKey key) const;

    std::string identity;  // As in Scalars. Empty for an array or an object.
    bool is_object = false;
    std::vector<Member> members;  // Sorted.
  };

  explicit ItemStore(Budget& budget) : budget_(budget) {}

  // The reference lasts as long as the store.
  const Item& operator[](ItemId id) const { return items_[id]; }
  ItemId Scalar(std::string identity);
  MemberKey KeyNamed(std::string_view name) { return Scalar('"' + std::string(name)); }
  ItemId Container(bool is_object, ItemList members);

  // Whether any array or object has had this member.
  bool IsKnown(Member member) const { return members_.contains({member.key, member.value}); }

  // Returns the list with one more element. `key` is used only in lists of a container's members.
  ItemList With(ItemList list, ItemId value, MemberKey key = 0);
  int32_t SizeOf(ItemList list) const { return list == kNoItems ? 0 : links_[list].size; }
  // In the order in which they were added.
  std::vector<Member> MembersOf(ItemList list);

 private:
  struct Link {
    Member last;
    ItemList earlier;
    int32_t size;
  };

  ItemId Intern(Item item);

  Budget& budget_;
  std::deque<Item> items_;
  absl::flat_hash_map<Fingerprint, ItemId> item_ids_;
  absl::flat_hash_set<std::pair<MemberKey, ItemId>> members_;
  std::vector<Link> links_;
  absl::flat_hash_map<std::tuple<ItemList, ItemId, MemberKey>, ItemList> list_ids_;
};

}  // namespace lockstep::grammar
