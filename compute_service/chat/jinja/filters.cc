// Jinja's filters, with the `tojson` of `transformers`.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "compute_service/chat/jinja/builtins.h"
#include "compute_service/chat/jinja/limits.h"
#include "compute_service/chat/jinja/operators.h"
#include "compute_service/chat/jinja/print.h"
#include "compute_service/chat/jinja/strings.h"

namespace lockstep::compute::jinja {
namespace {

using enum Value::Type;
using Result = absl::StatusOr<Value>;
using Values = std::vector<Value>;

// Text.

Result String(const Value& value, const Arguments& /*arguments*/ = {}) {
  return value.is(kText) ? value : TextValue(ToText(value));
}

Result Safe(const Value& value, const Arguments& /*arguments*/) {
  ASSIGN_OR_RETURN(MarkedText text, ToText(value));
  return Value::Of(std::move(text), TextKind::kMarkup);
}

Result Escape(const Value& value, const Arguments& /*arguments*/) {
  ASSIGN_OR_RETURN(const MarkedText text, ToText(value));
  return Value::Of(EscapeHtml(text), TextKind::kMarkup);
}

Result Trim(const Value& value, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Value text, String(value));
  return CallStringMethod("strip", text, arguments);
}

template <Case kCase>
Result CaseFilter(const Value& value, const Arguments& /*arguments*/) {
  ASSIGN_OR_RETURN(const MarkedText text, ToText(value));
  return Value::Of(ChangeCase(text, kCase));
}

Result ReplaceFilter(const Value& value, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Value text, String(value));
  ASSIGN_OR_RETURN(const Value old_text, String(arguments[0]));
  ASSIGN_OR_RETURN(const Value new_text, String(arguments[1]));
  return CallStringMethod("replace", text, {{old_text, new_text, arguments[2]}});
}

Result Format(const Value& value, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const MarkedText format, ToText(value));
  return TextValue(FormatWithPercent(format, arguments));
}

// A string, or a number of spaces.
absl::StatusOr<MarkedText> Indentation(const Value& width) {
  if (width.is(kText)) return width.marked();
  ASSIGN_OR_RETURN(const Value spaces, Calculate("*", Value::OfText(" "), width));
  return spaces.marked();
}

Result Indent(const Value& value, const Arguments& arguments) {
  if (!value.is(kText)) return TypeError("a string", value);
  ASSIGN_OR_RETURN(const MarkedText indent,
                   Indentation(arguments[0].is_defined() ? arguments[0] : Value::OfInteger(4)));
  MarkedText out;
  for (const ByteRange line : SplitLines(value.text() + "\n")) {
    if (line.begin > 0) out.Append("\n");
    if (line.begin == 0 ? arguments[1].is_true()
                        : line.begin < line.end || arguments[2].is_true()) {
      out.Append(indent);
    }
    out.Append(value.marked(), line);
    RETURN_IF_ERROR(CheckValueSize(out.size()));
  }
  return Value::Of(std::move(out));
}

Result Json(const Value& value, const Arguments& arguments) {
  JsonStyle style{.ensure_ascii = arguments[0].is_true(), .sort_keys = arguments[3].is_true()};
  if (arguments[1].is_set()) {
    ASSIGN_OR_RETURN(style.indent, Indentation(arguments[1]));
    style.item_separator = MarkedText(",");
  }
  if (arguments[2].is_set()) {
    ASSIGN_OR_RETURN(const Values pair, Iterate(arguments[2]));
    if (pair.size() != 2) return TypeError("two separators", arguments[2]);
    ASSIGN_OR_RETURN(style.item_separator, ToText(pair[0]));
    ASSIGN_OR_RETURN(style.key_separator, ToText(pair[1]));
  }
  return TextValue(ToJson(value, style));
}

// Numbers.

std::optional<double> NumberOf(const Value& value) {
  if (value.is_number()) return value.number();
  if (!value.is(kText)) return std::nullopt;
  const auto [begin, end] = Strip(value.text(), Side::kBoth);
  std::string_view text = std::string_view(value.text()).substr(begin, end - begin);
  if (text.starts_with('+')) text.remove_prefix(1);
  double number = 0;
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && stop == text.end() ? std::optional(number) : std::nullopt;
}

Result Float(const Value& value, const Arguments& arguments) {
  if (!value.is_defined()) return TypeError("a number", value);
  if (const std::optional<double> number = NumberOf(value)) return Value::OfFloat(*number);
  return arguments[0].is_defined() ? arguments[0] : Value::OfFloat(0);
}

Result Int(const Value& value, const Arguments& arguments) {
  if (!value.is_defined()) return TypeError("a number", value);
  if (value.is_integral()) return Value::OfInteger(value.integer());
  const std::optional<double> number = NumberOf(value);
  if (!number || std::isnan(*number))
    return arguments[0].is_defined() ? arguments[0] : Value::OfInteger(0);
  if (std::abs(*number) >= 0x1p53) return Unsupported("a number past 2^53");
  return Value::OfInteger(static_cast<int64_t>(*number));
}

Result Abs(const Value& value, const Arguments& /*arguments*/) {
  if (!value.is_number()) return TypeError("a number", value);
  return Calculate("*", value, Value::OfInteger(std::signbit(value.number()) ? -1 : 1));
}

// Sequences.

// Follows a path such as "function.name"; with none, gives the item itself.
Result Follow(Value item, const Value& path) {
  if (!path.is(kText)) return path.is_set() ? GetItem(item, path) : item;
  for (const auto [begin, end] : Split(path.text(), ".", -1, Side::kLeft)) {
    const std::string_view part = std::string_view(path.text()).substr(begin, end - begin);
    uint32_t index = 0;
    const bool is_index =
        !part.empty() && std::from_chars(part.begin(), part.end(), index).ptr == part.end();
    ASSIGN_OR_RETURN(item, GetItem(item, is_index ? Value::OfInteger(index) : Value::OfText(part)));
  }
  return item;
}

// The key by which each item is sorted or compared.
absl::StatusOr<Values> KeysOf(Values items, const Value& case_sensitive, const Value& path) {
  if (path.is(kText) && path.text().find(',') != std::string::npos) {
    return Unsupported("more than one attribute");
  }
  for (Value& item : items) {
    ASSIGN_OR_RETURN(item, Follow(item, path));
    if (item.is(kText) && !case_sensitive.is_true()) {
      item = Value::Of(ChangeCase(item.marked(), Case::kLower));
    }
  }
  return items;
}

// The arguments are reverse, case_sensitive and attribute.
Result Sort(const Value& value, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Values items, Iterate(value));
  ASSIGN_OR_RETURN(const Values keys, KeysOf(items, arguments[1], arguments[2]));
  // A multiset keeps equal keys in order, and stays sound if a comparison fails.
  absl::Status failure;
  const auto before = [&](const Value* a, const Value* b) {
    if (Equal(*a, *b)) return false;
    const auto order = arguments[0].is_true() ? Order(*b, *a) : Order(*a, *b);
    failure.Update(order.status());
    return order.ok() && std::is_lt(*order);
  };
  std::multiset<const Value*, decltype(before)> sorted(before);
  for (const Value& key : keys) sorted.insert(&key);
  RETURN_IF_ERROR(failure);
  Values result;
  for (const Value* key : sorted) result.push_back(items[key - keys.data()]);
  return Value::Of(std::move(result));
}

Result DictSort(const Value& value, const Arguments& arguments) {
  if (!value.is(kDict)) return TypeError("a dictionary", value);
  const bool by_value = Equal(arguments[1], Value::OfText("value"));
  return Sort(Value::Of(PairsOf(value.dict())),
              {{arguments[2], arguments[0], Value::OfInteger(by_value)}});
}

template <bool kLargest>
Result Extreme(const Value& value, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Value sorted,
                   Sort(value, {{Value::Of(kLargest), arguments[0], arguments[1]}}));
  return GetItem(sorted, Value::OfInteger(0));
}

Result Unique(const Value& value, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Values items, Iterate(value));
  ASSIGN_OR_RETURN(const Values keys, KeysOf(items, arguments[0], arguments[1]));
  Dict seen;
  Values result;
  for (size_t i = 0; i < items.size(); ++i) {
    if (seen.Find(keys[i]) == nullptr) result.push_back(items[i]);
    RETURN_IF_ERROR(seen.Set(keys[i], Value()));
  }
  return Value::Of(std::move(result), ListKind::kGenerator);
}

Result Join(const Value& value, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Values items, Iterate(value));
  MarkedText text;
  for (const Value& item : items) {
    if (&item != items.data()) RETURN_IF_ERROR(Print(arguments[0], text));
    ASSIGN_OR_RETURN(const Value part, Follow(item, arguments[1]));
    RETURN_IF_ERROR(Print(part, text));
  }
  return Value::Of(std::move(text));
}

Result Sum(const Value& value, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Values items, Iterate(value));
  Value sum = Value::OfInteger(0);
  for (const Value& item : items) {
    ASSIGN_OR_RETURN(const Value term, Follow(item, arguments[0]));
    // Python versions round such a sum differently.
    if (term.is(kFloat)) return Unsupported("a sum of floats");
    ASSIGN_OR_RETURN(sum, Calculate("+", sum, term));
  }
  return sum;
}

Arguments After(size_t count, const Arguments& arguments) {
  const Values& all = arguments.positional;
  return {{all.begin() + std::min(count, all.size()), all.end()}, arguments.named};
}

// select, reject, selectattr and rejectattr. Like map, they treat a false value as an empty
// sequence.
template <bool kKeep, size_t kPathCount>
Result Select(const Value& value, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Values items, Iterate(value.is_true() ? value : Value()));
  ASSIGN_OR_RETURN(const MarkedText test, ToText(arguments[kPathCount]));
  const Arguments test_arguments = After(kPathCount + 1, arguments);
  Values result;
  for (const Value& item : items) {
    ASSIGN_OR_RETURN(const Value subject, Follow(item, kPathCount > 0 ? arguments[0] : Value()));
    ASSIGN_OR_RETURN(const bool passes, test.empty()
                                            ? subject.is_true()
                                            : ApplyTest(test.text(), subject, test_arguments));
    if (passes == kKeep) result.push_back(item);
  }
  return Value::Of(std::move(result), ListKind::kGenerator);
}

Result Map(const Value& value, const Arguments& arguments) {
  ASSIGN_OR_RETURN(Values items, Iterate(value.is_true() ? value : Value()));
  ASSIGN_OR_RETURN(const MarkedText filter, ToText(arguments[0]));
  const Arguments filter_arguments = After(1, arguments);
  const Value* path = filter.empty() ? arguments.named.Find("attribute") : nullptr;
  const Value* fallback = arguments.named.Find("default");
  Extent extent;
  for (Value& item : items) {
    ASSIGN_OR_RETURN(item, path != nullptr ? Follow(item, *path)
                                           : ApplyFilter(filter.text(), item, filter_arguments));
    if (!item.is_defined() && fallback != nullptr && fallback->is_set()) item = *fallback;
    extent.Include(item);
    RETURN_IF_ERROR(CheckValueSize(extent.size_bytes));
  }
  return Value::Of(std::move(items), ListKind::kGenerator);
}

Result ToList(const Value& value, const Arguments& /*arguments*/) {
  ASSIGN_OR_RETURN(Values items, Iterate(value));
  return Value::Of(std::move(items));
}

template <int kIndex>
Result End(const Value& value, const Arguments& arguments) {
  if (kIndex < 0) RETURN_IF_ERROR(Length(value).status());
  ASSIGN_OR_RETURN(const Value list, ToList(value, arguments));
  return GetItem(list, Value::OfInteger(kIndex));
}

Result Reverse(const Value& value, const Arguments& /*arguments*/) {
  if (value.is(kText)) return GetSlice(value, Value::None(), Value::None(), Value::OfInteger(-1));
  ASSIGN_OR_RETURN(Values items, Iterate(value));
  std::ranges::reverse(items);
  return Value::Of(std::move(items), Length(value).ok() ? ListKind::kGenerator : ListKind::kList);
}

Result Items(const Value& value, const Arguments& /*arguments*/) {
  if (value.is_defined() && !value.is(kDict)) return TypeError("a dictionary", value);
  return Value::Of(value.is_defined() ? PairsOf(value.dict()) : Values(), ListKind::kGenerator);
}

Result Count(const Value& value, const Arguments& /*arguments*/) {
  ASSIGN_OR_RETURN(const size_t length, Length(value));
  return Value::OfInteger(length);
}

Result Default(const Value& value, const Arguments& arguments) {
  if (arguments[1].is_true() ? value.is_true() : value.is_defined()) return value;
  return arguments[0].is_defined() ? arguments[0] : Value::OfText("");
}

constexpr Builtin kFilters[] = {
    // These treat Markup as any other string.
    {"string", {}, String},
    {"safe", {}, Safe},
    {"length", {}, Count},
    {"count", {}, Count},
    {"default", {"default_value", "boolean"}, Default},
    {"d", {"default_value", "boolean"}, Default},
    {"tojson", {"ensure_ascii", "indent", "separators", "sort_keys"}, Json},
    // These do not treat Markup as a plain string.
    {"escape", {}, Escape},
    {"e", {}, Escape},
    {"trim", {"chars"}, Trim},
    {"upper", {}, CaseFilter<Case::kUpper>},
    {"lower", {}, CaseFilter<Case::kLower>},
    {"capitalize", {}, CaseFilter<Case::kCapitalized>},
    {"title", {}, CaseFilter<Case::kJinjaTitle>},
    {"replace", {"old", "new", "count"}, ReplaceFilter},
    {"format", {Builtin::kAnyArguments}, Format},
    {"indent", {"width", "first", "blank"}, Indent},
    {"int", {"default"}, Int},
    {"float", {"default"}, Float},
    {"abs", {}, Abs},
    {"list", {}, ToList},
    {"items", {}, Items},
    {"first", {}, End<0>},
    {"last", {}, End<-1>},
    {"reverse", {}, Reverse},
    {"join", {"d", "attribute"}, Join},
    {"sum", {"attribute"}, Sum},
    {"sort", {"reverse", "case_sensitive", "attribute"}, Sort},
    {"dictsort", {"case_sensitive", "by", "reverse"}, DictSort},
    {"min", {"case_sensitive", "attribute"}, Extreme<false>},
    {"max", {"case_sensitive", "attribute"}, Extreme<true>},
    {"unique", {"case_sensitive", "attribute"}, Unique},
    {"map", {Builtin::kAnyArguments}, Map},
    {"select", {Builtin::kAnyArguments}, Select<true, 0>},
    {"reject", {Builtin::kAnyArguments}, Select<false, 0>},
    {"selectattr", {Builtin::kAnyArguments}, Select<true, 1>},
    {"rejectattr", {Builtin::kAnyArguments}, Select<false, 1>},
};

}  // namespace

absl::StatusOr<Value> ApplyFilter(std::string_view name, const Value& value,
                                  const Arguments& arguments) {
  if (!value.is_markup()) return CallBuiltin(kFilters, "filter", name, value, arguments);
  const std::span for_markup(kFilters, std::ranges::find(kFilters, "escape", &Builtin::name));
  return At("after `safe`", CallBuiltin(for_markup, "filter", name, value, arguments));
}

}  // namespace lockstep::compute::jinja
