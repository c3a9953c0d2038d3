#include "grammar_service/schema/assertions.h"

#include <algorithm>
#include <utility>

#include "grammar_service/schema/multiples.h"

namespace lockstep::grammar {
namespace {

SubschemaId AddStructure(const json::value& value, const SchemaDocument& document,
                         Subschemas& subschemas) {
  const auto add = [&](const json::value& member) {
    return subschemas.stopped() ? kNoSubschema : AddValues({&member, 1}, document, subschemas)[0];
  };
  Subschema schema = {.types = value.is_array() ? kArrayType : kObjectType, .orders_keys = true};
  if (value.is_array()) {
    for (const json::value& item : value.get_array()) schema.prefix_items.push_back(add(item));
    schema.item_count.min = schema.item_count.max = std::ssize(value.get_array());
  } else {
    for (const auto& member : value.get_object())
      schema.AddProperty(member.key(), add(member.value()));
    schema.required = schema.names;
    schema.other_properties = Subschemas::kFalse;
  }
  return subschemas.Add(std::move(schema));
}

}  // namespace

absl::StatusOr<Types> ReadTypes(const SchemaLocation& type) {
  const Types integer = kIntegerType | (type.document->draft() == Draft::k4 ? 0 : kWholeType);
  const std::pair<std::string_view, Types> names[] = {
      {"null", kNullType},      {"boolean", kBooleanType}, {"integer", integer},
      {"number", kNumberTypes}, {"string", kStringType},   {"array", kArrayType},
      {"object", kObjectType}};
  const json::array* list = type.value->if_array();
  Types types = 0;
  for (const json::value& name :
       list != nullptr ? std::span(list->data(), list->size()) : std::span(type.value, 1)) {
    if (!name.is_string()) return type.Expected("the name of a type, or an array of them");
    const std::string_view text = name.get_string();
    const auto* found =
        std::ranges::find_if(names, [&](const auto& one) { return one.first == text; });
    if (found == std::end(names)) {
      return InvalidArgument("{}: \"{}\" is not a type of JSON Schema", type.pointer, text);
    }
    types |= found->second;
  }
  return types;
}

absl::StatusOr<int64_t> ReadCount(const SchemaLocation& count) {
  const Decimal* number =
      count.value->is_number() ? &count.document->NumberOf(*count.value) : nullptr;
  if (number == nullptr || number->is_negative || !number->is_whole()) {
    return count.Expected("a whole number that is not negative");
  }
  return number->Magnitude(kUnbounded / 4);
}

absl::StatusOr<std::vector<std::string_view>> ReadNames(const SchemaLocation& names) {
  const json::array* list = names.value->if_array();
  if (list == nullptr || !std::ranges::all_of(*list, &json::value::is_string)) {
    return names.Expected("an array of strings");
  }
  std::vector<std::string_view> views;
  for (const json::value& name : *list) views.emplace_back(name.get_string());
  return views;
}

absl::StatusOr<Decimal> ReadNumber(const SchemaLocation& number) {
  if (!number.value->is_number()) return number.Expected("a number");
  const Decimal& value = number.document->NumberOf(*number.value);
  if (std::max(value.point(), -value.exponent) > kMaxKeywordDigitCount) {
    return Error(absl::StatusCode::kUnimplemented,
                 "the number has more than {} digits before or after the point",
                 kMaxKeywordDigitCount);
  }
  return value;
}

std::vector<SubschemaId> AddValues(std::span<const json::value> values,
                                   const SchemaDocument& document, Subschemas& subschemas) {
  std::vector<SubschemaId> ids;
  Scalars scalars;
  Types types = 0;
  for (const json::value& value : values) {
    if (subschemas.stopped()) break;
    if (value.is_structured()) {
      ids.push_back(AddStructure(value, document, subschemas));
      continue;
    }
    const Decimal& number = value.is_number() ? document.NumberOf(value) : Decimal();
    std::string identity = value.is_number()   ? number.Canonical()
                           : value.is_string() ? '"' + std::string(value.get_string())
                                               : WriteJson(value);
    types |= TypesOf(identity);
    scalars.emplace(std::move(identity), number);
  }
  if (!scalars.empty() || ids.empty()) {
    ids.push_back(
        subschemas.Add({.types = types, .listed = std::make_shared<Scalars>(std::move(scalars))}));
  }
  return ids;
}

}  // namespace lockstep::grammar
