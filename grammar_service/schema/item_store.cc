#include "grammar_service/schema/item_store.h"

#include <algorithm>
#include <span>
#include <utility>

namespace lockstep::grammar {

std::optional<ItemId> ItemStore::Item::Find(MemberKey key) const {
  const auto member = std::ranges::lower_bound(members, key, {}, &Member::key);
  if (member == members.end() || member->key != key) return std::nullopt;
  return member->value;
}

ItemId ItemStore::Intern(Item item) {
  const auto text = std::as_bytes(std::span(item.identity));
  const auto members = std::as_bytes(std::span(item.members));
  const Fingerprint key =
      Fingerprinter().Add(item.is_object, Fingerprint::Of(text), Fingerprint::Of(members)).Finish();
  budget_.Spend(3);
  const auto [entry, is_new] = item_ids_.try_emplace(key, items_.size());
  if (is_new) {
    budget_.Allocate(sizeof(item) + 2 * sizeof(*entry) + text.size() + 3 * members.size());
    for (const Member& member : item.members) members_.emplace(member.key, member.value);
    items_.push_back(std::move(item));
  }
  return entry->second;
}

ItemId ItemStore::Scalar(std::string identity) { return Intern({std::move(identity)}); }

ItemId ItemStore::Container(bool is_object, ItemList members) {
  Item item = {.is_object = is_object, .members = MembersOf(members)};
  std::ranges::sort(item.members);
  return Intern(std::move(item));
}

ItemList ItemStore::With(ItemList list, ItemId value, MemberKey key) {
  budget_.Spend();
  const auto [entry, is_new] = list_ids_.try_emplace({list, value, key}, links_.size());
  if (is_new) {
    budget_.Allocate(sizeof(Link) + 2 * sizeof(*entry));
    links_.push_back({{key, value}, list, SizeOf(list) + 1});
  }
  return entry->second;
}

std::vector<ItemStore::Member> ItemStore::MembersOf(ItemList list) {
  std::vector<Member> members(SizeOf(list));
  budget_.Spend(members.size() / 4);
  for (; list != kNoItems; list = links_[list].earlier)
    members[links_[list].size - 1] = links_[list].last;
  return members;
}

}  // namespace lockstep::grammar
