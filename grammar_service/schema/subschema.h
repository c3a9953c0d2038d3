// Schema objects after their keywords have been parsed. The differences between drafts are gone,
// applicators such as `anyOf` and `$ref` have become links, and `enum` and `const` have become
// ordinary subschemas. Not thread-safe.

#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/schema/bounds.h"
#include "grammar_service/schema/decimal.h"
#include "grammar_service/schema/types.h"

namespace lockstep::grammar {

using SubschemaId = int32_t;
inline constexpr SubschemaId kNoSubschema = -1;  // Allows every value.

// A set of scalars, keyed by identity. A string's identity is a quote followed by its content, a
// number's is Decimal::Canonical, and that of any other scalar is its JSON. The Decimal is set only
// for numbers.
using Scalars = std::map<std::string, Decimal, std::less<>>;

// The types of the scalar that has this identity.
inline Types TypesOf(std::string_view identity) {
  if (identity.starts_with('"')) return kStringType;
  if (identity == "null") return kNullType;
  return identity == "true" || identity == "false" ? kBooleanType : kNumberTypes;
}

// An applicator: the value must match all, any, exactly one or none of the branches.
struct Link {
  enum class Kind { kAll, kAny, kOne, kNone };

  Kind kind;
  std::vector<SubschemaId> branches;
  std::string pointer;       // The keyword that a refusal names. kAll needs none.
  bool may_overlap = false;  // kAny: several branches that evaluate members may hold at once.
  // kAny: the second branch is the null that `nullable` adds. A negation ignores it.
  bool adds_null = false;
};

// Bounds how many of the selected members of an array or object match `value`. It expresses
// `contains`, and the negations of keywords such as `items` ("some item fails").
struct Tally {
  SubschemaId value = kNoSubschema;
  Bounds count = {.min = 1};
  size_t first_item = 0;
  TermId keys = kAnyText;
  SubschemaId names = kNoSubschema;  // A selected key also meets this.
  bool evaluates = false;            // For `unevaluatedItems`.
  std::string pointer;
};

// Terms are over decoded text, and views point into the schema's document.
struct Subschema {
  struct PatternProperty {
    TermId keys;
    SubschemaId value;
  };

  bool ConstrainsScalars() const {
    return listed || unlisted || content != kAnyText || known_texts || length != Bounds() ||
           !numbers.is_free();
  }
  bool ConstrainsArrays() const {
    return item_count != Bounds() || !prefix_items.empty() || other_items != kNoSubschema ||
           unevaluated_items != kNoSubschema || has_unique_items || !item_tallies.empty();
  }
  bool ConstrainsObjects() const {
    return property_count != Bounds() || !names.empty() || !required.empty() ||
           !pattern_properties.empty() || other_properties != kNoSubschema ||
           unevaluated_properties != kNoSubschema || property_names != kNoSubschema ||
           !property_tallies.empty() || closes || keeps_open;
  }
  bool Constrains(Types kinds) const {
    return ((kinds & kScalarTypes) != 0 && ConstrainsScalars()) ||
           ((kinds & kArrayType) != 0 && ConstrainsArrays()) ||
           ((kinds & kObjectType) != 0 && ConstrainsObjects());
  }
  void AddProperty(std::string_view name, SubschemaId value) {
    if (properties.emplace(name, value).second) names.push_back(name);
  }

  std::string pointer;
  Types types = kAllTypes;
  bool orders_keys = false;
  bool evaluates = false;   // What it applies to counts for the `unevaluated` keywords.
  bool is_widened = false;  // The lenient option left a keyword out.

  // The next few fields are not used under `literal_schema`.
  bool closes = false;        // It lists an object's properties.
  bool keeps_open = false;    // It constrains other keys, or a part left out may name more.
  bool is_condition = false;  // It tests a value, as `if` and `not` do, and does not describe it.
  bool is_unescaped = false;  // Its format has only ASCII characters that need no escape.
  std::optional<TermId> written_content;  // The subset of `content` that is generated.
  // For a format that `content` cannot express, strings known to be valid. Only these are
  // generated.
  std::optional<TermId> known_texts;

  std::shared_ptr<const Scalars> listed;    // A scalar is one of these,
  std::shared_ptr<const Scalars> unlisted;  // and none of these.
  TermId content = kAnyText;
  Bounds length;
  NumberRange numbers;

  Bounds item_count;
  std::vector<SubschemaId> prefix_items;
  SubschemaId other_items = kNoSubschema;
  SubschemaId unevaluated_items = kNoSubschema;
  bool has_unique_items = false;
  std::vector<Tally> item_tallies;

  Bounds property_count;
  std::vector<std::string_view> names;  // Those of `properties`, in order.
  absl::flat_hash_map<std::string_view, SubschemaId> properties;
  std::vector<std::string_view> required;
  std::vector<PatternProperty> pattern_properties;
  SubschemaId other_properties = kNoSubschema;
  SubschemaId unevaluated_properties = kNoSubschema;
  SubschemaId property_names = kNoSubschema;
  std::vector<Tally> property_tallies;

  std::vector<Link> links;  // In the order that gives an object its keys.
};

// A keyword that cannot be enforced.
struct Refusal {
  std::string pointer;
  std::string why;
};

// The subschemas of one compile. References to them stay valid.
class Subschemas {
 public:
  static constexpr SubschemaId kFalse = 0;

  explicit Subschemas(Budget& budget) : budget_(budget) { Add({.types = 0}); }

  Subschema& operator[](SubschemaId id) { return all_[id]; }
  size_t size() const { return all_.size(); }

  SubschemaId Add(Subschema subschema) {
    budget_.Spend(40 + subschema.pointer.size() / 8);
    size_t id_count = subschema.prefix_items.size();
    for (const Link& link : subschema.links) id_count += link.branches.size();
    budget_.Allocate(sizeof(subschema) + subschema.pointer.size() + id_count * sizeof(SubschemaId));
    all_.push_back(std::move(subschema));
    return static_cast<SubschemaId>(all_.size() - 1);
  }
  // Returns the negation of `id`. `pointer` is the keyword that asks for it.
  SubschemaId Not(SubschemaId id, const std::string& pointer) {
    if (id == kNoSubschema) return kFalse;
    const auto [entry, is_new] = negations_.try_emplace(id);
    if (is_new)
      entry->second = Add({.pointer = pointer, .links = {{Link::Kind::kNone, {id}, pointer}}});
    return entry->second;
  }

  // Records a keyword that cannot be enforced. Only the first counts, and all work then stops early
  // with a meaningless result.
  void Refuse(std::string pointer, std::string why) {
    if (!stopped()) refusal_ = {std::move(pointer), std::move(why)};
  }
  const std::optional<Refusal>& refusal() const { return refusal_; }
  bool stopped() const { return refusal_ || budget_.spent(); }

 private:
  Budget& budget_;
  std::deque<Subschema> all_;
  absl::flat_hash_map<SubschemaId, SubschemaId> negations_;
  std::optional<Refusal> refusal_;
};

}  // namespace lockstep::grammar
