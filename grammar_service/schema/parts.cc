#include "grammar_service/schema/parts.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "grammar_service/schema/multiples.h"

namespace lockstep::grammar {
namespace {

// A listed integer with more zeros than this keeps its exponent, which no one would write out.
constexpr int64_t kMaxPlainZeroCount = 32;

struct ScalarKeywords {
  TermId content = kAnyText;
  Bounds length;
  NumberRange numbers;
  std::vector<const Scalars*> listed;
  std::vector<const Scalars*> unlisted;
};

// The types in which a scalar is allowed.
Types Allowed(std::string_view identity, const Decimal& number, const ScalarKeywords& keywords,
              Contents& contents) {
  const auto has_it = [&](const Scalars* list) { return list->contains(identity); };
  if (!std::ranges::all_of(keywords.listed, has_it) ||
      std::ranges::any_of(keywords.unlisted, has_it))
    return 0;
  const Types types = TypesOf(identity);
  if (types == kNumberTypes) {
    if (!IsInRange(number, keywords.numbers)) return 0;
    return number.is_whole() ? kIntegerType | kWholeType : kFractionType;
  }
  const std::string_view text = identity.substr(1);
  const bool fails =
      types == kStringType &&
      (!keywords.length.Hold(CharacterCount(text)) ||
       (keywords.content != kAnyText && !contents.deriver.Matches(keywords.content, text)));
  return fails ? 0 : types;
}

// Takes the `.0` from integers. A listed number is one if the parts ask for an integer, or if they
// name no type of number and it was written as one.
Types AsMeant(Types allowed, const Decimal& number, Types types, const Conjunction& parts,
              Subschemas& subschemas) {
  if (allowed != (kIntegerType | kWholeType)) return allowed;
  const auto names_type = [&](SubschemaId id) {
    return subschemas[id].listed == nullptr && subschemas[id].types != kAllTypes;
  };
  const bool is_integer =
      (types & kFractionType) == 0
          ? number.was_written_as_integer || number.exponent <= kMaxPlainZeroCount
          : number.was_written_as_integer && std::ranges::none_of(parts, names_type);
  return is_integer ? kIntegerType : allowed;
}

// A format keeps all its texts if a pattern or a length leaves none of those that are written.
void NarrowStrings(const Conjunction& parts, Subschemas& subschemas, Contents& contents,
                   Value::Strings& strings) {
  TermIds written;
  bool differs = false;
  for (const SubschemaId id : parts) {
    const Subschema& part = subschemas[id];
    strings.is_unescaped |= part.is_unescaped;
    differs |= part.written_content.has_value();
    written.insert(written.end(), {part.written_content.value_or(part.content),
                                   part.known_texts.value_or(kAnyText)});
  }
  if (!differs) return;
  const TermId content = contents.terms.And(written);
  if (contents.HasText(content, strings.length)) strings.content = content;
}

}  // namespace

void AddScalars(Types types, const Conjunction& parts, Subschemas& subschemas, Contents& contents,
                Value& value, Narrowing narrowing) {
  if ((types & kScalarTypes) == 0) return;
  const bool narrows = narrowing == Narrowing::kAsMeant;
  ScalarKeywords keywords;
  for (const SubschemaId id : parts) {
    const Subschema& part = subschemas[id];
    if (part.content != kAnyText)
      keywords.content = contents.terms.And({keywords.content, part.content});
    if (part.known_texts && narrowing != Narrowing::kForProofs)
      keywords.content = contents.terms.And({keywords.content, *part.known_texts});
    keywords.length.Narrow(part.length);
    keywords.numbers.Narrow(part.numbers);
    if (part.listed) keywords.listed.push_back(part.listed.get());
    if (part.unlisted) keywords.unlisted.push_back(part.unlisted.get());
  }
  static const Scalars kWords = {{"null", {}}, {"true", {}}, {"false", {}}};
  const Scalars& candidates =
      keywords.listed.empty() ? kWords : *std::ranges::min(keywords.listed, {}, &Scalars::size);
  for (const auto& [identity, number] : candidates) {
    if ((TypesOf(identity) & types) == 0) continue;
    if (!contents.budget().Spend(4 * (1 + keywords.listed.size() + keywords.unlisted.size()) +
                                 identity.size() / 8 +
                                 WorkOf(keywords.numbers, number.digits.size())))
      return;
    Types allowed = Allowed(identity, number, keywords, contents) & types;
    if (narrows) allowed = AsMeant(allowed, number, types, parts, subschemas);
    if (allowed != 0) value.listed.push_back({identity, allowed, number});
  }
  if (!keywords.listed.empty()) return;

  const auto unlisted = [&](Types kind) {
    std::vector<std::string> texts;
    for (const Scalars* list : keywords.unlisted) {
      for (const auto& [identity, number] : *list) {
        if (TypesOf(identity) == kind)
          texts.push_back(identity.substr(kind == kStringType ? 1 : 0));
      }
    }
    return texts.empty() ? kNoText : contents.terms.Literals(std::move(texts));
  };
  if ((types & kStringType) != 0 && contents.HasText(keywords.content, keywords.length)) {
    value.strings.push_back({keywords.content, unlisted(kStringType), keywords.length});
    if (narrows) NarrowStrings(parts, subschemas, contents, value.strings.back());
  }
  if (narrows && (types & kNumberTypes) == (kIntegerType | kWholeType)) types = kIntegerType;
  if ((types & kNumberTypes) != 0 && keywords.numbers.HasRoom()) {
    value.numbers.push_back(
        {types & kNumberTypes, unlisted(kNumberTypes), std::move(keywords.numbers)});
  }
}

void Simplify(Conjunction& conjunction, Subschemas& subschemas) {
  const auto is_bare = [&](const Subschema& schema) {
    return schema.types == kAllTypes && !schema.is_widened && !schema.Constrains(kAllTypes);
  };
  for (SubschemaId& id : conjunction) {
    while (id != kNoSubschema && subschemas[id].links.size() <= 1 && is_bare(subschemas[id])) {
      const std::vector<Link>& links = subschemas[id].links;
      if (!links.empty() && (links[0].kind == Link::Kind::kNone || links[0].branches.size() != 1))
        break;
      id = links.empty() ? kNoSubschema : links[0].branches[0];
    }
  }
  if (std::ranges::count(conjunction, Subschemas::kFalse) > 0) conjunction = {Subschemas::kFalse};
  std::erase(conjunction, kNoSubschema);
  if (conjunction.size() < 2) return;
  absl::flat_hash_set<SubschemaId> seen;
  std::erase_if(conjunction, [&](SubschemaId id) { return !seen.insert(id).second; });
}

}  // namespace lockstep::grammar
