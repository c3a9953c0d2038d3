// The methods of strings, dictionaries, lists and loops.

#include <algorithm>

#include "compute_service/chat/jinja/builtins.h"
#include "compute_service/chat/jinja/limits.h"
#include "compute_service/chat/jinja/operators.h"
#include "compute_service/chat/jinja/print.h"
#include "compute_service/chat/jinja/strings.h"

namespace lockstep::compute::jinja {
namespace {

using enum Value::Type;
using Result = absl::StatusOr<Value>;

absl::StatusOr<std::string_view> TextOf(const Value& value) {
  if (!value.is(kText)) return TypeError("a string", value);
  return value.text();
}

absl::StatusOr<std::optional<std::string_view>> OptionalTextOf(const Value& value) {
  if (!value.is_set()) return std::nullopt;
  return TextOf(value);
}

Result Parts(const Value& self, const std::vector<ByteRange>& ranges) {
  RETURN_IF_ERROR(CheckValueSize(ranges.size() * kBytesPerStep));
  std::vector<Value> parts;
  parts.reserve(ranges.size());
  for (const ByteRange range : ranges) parts.push_back(Value::Of(self.marked().Slice(range)));
  return Value::Of(std::move(parts));
}

template <Side kSide>
Result StripMethod(const Value& self, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto characters, OptionalTextOf(arguments[0]));
  return Value::Of(self.marked().Slice(Strip(self.text(), kSide, characters)));
}

template <Side kSide>
Result SplitMethod(const Value& self, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto separator, OptionalTextOf(arguments[0]));
  ASSIGN_OR_RETURN(const int64_t max_count, IntegerOr(arguments[1], -1));
  if (separator == "") return InvalidArgument("the separator is empty");
  return Parts(self, Split(self.text(), separator, max_count, kSide));
}

template <Side kSide>
Result HasAffix(const Value& self, const Arguments& arguments) {
  const bool several = arguments[0].is(kList) && arguments[0].list().kind == ListKind::kTuple;
  for (const Value& option : several ? arguments[0].list().items : arguments.positional) {
    ASSIGN_OR_RETURN(const std::string_view affix, TextOf(option));
    if (kSide == Side::kLeft ? self.text().starts_with(affix) : self.text().ends_with(affix)) {
      return Value::Of(true);
    }
  }
  return Value::Of(false);
}

template <Side kSide>
Result RemoveAffix(const Value& self, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::string_view affix, TextOf(arguments[0]));
  ByteRange rest = {0, self.text().size()};
  if (kSide == Side::kLeft && self.text().starts_with(affix)) rest.begin += affix.size();
  if (kSide == Side::kRight && self.text().ends_with(affix)) rest.end -= affix.size();
  return Value::Of(self.marked().Slice(rest));
}

template <Side kSide>
Result FindMethod(const Value& self, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::string_view part, TextOf(arguments[0]));
  const std::string_view text = self.text();
  if (part.empty()) return Value::OfInteger(kSide == Side::kLeft ? 0 : CharacterCount(text));
  const std::vector<ByteRange> halves = Split(text, part, 1, kSide);
  if (halves.size() == 1) return Value::OfInteger(-1);
  return Value::OfInteger(CharacterCount(text.substr(0, halves[0].end)));
}

Result CountText(const Value& self, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::string_view part, TextOf(arguments[0]));
  if (part.empty()) return Value::OfInteger(CharacterCount(self.text()) + 1);
  return Value::OfInteger(Split(self.text(), part, -1, Side::kLeft).size() - 1);
}

template <Case kCase>
Result CaseMethod(const Value& self, const Arguments& /*arguments*/) {
  return Value::Of(ChangeCase(self.marked(), kCase));
}

Result ReplaceMethod(const Value& self, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::string_view old_text, TextOf(arguments[0]));
  RETURN_IF_ERROR(TextOf(arguments[1]).status());
  ASSIGN_OR_RETURN(const int64_t max_count, IntegerOr(arguments[2], -1));
  return TextValue(Replace(self.marked(), old_text, arguments[1].marked(), max_count));
}

Result JoinMethod(const Value& self, const Arguments& arguments) {
  ASSIGN_OR_RETURN(std::vector<Value> items, Iterate(arguments[0]));
  for (const Value& item : items) RETURN_IF_ERROR(TextOf(item).status());
  return ApplyFilter("join", Value::Of(std::move(items)), {{self}});
}

constexpr Builtin kStringMethods[] = {
    {"strip", {"chars"}, StripMethod<Side::kBoth>},
    {"lstrip", {"chars"}, StripMethod<Side::kLeft>},
    {"rstrip", {"chars"}, StripMethod<Side::kRight>},
    {"split", {"sep", "maxsplit"}, SplitMethod<Side::kLeft>},
    {"rsplit", {"sep", "maxsplit"}, SplitMethod<Side::kRight>},
    {"splitlines", {}, [](auto& self, auto&) { return Parts(self, SplitLines(self.text())); }},
    {"startswith", {"prefix"}, HasAffix<Side::kLeft>},
    {"endswith", {"suffix"}, HasAffix<Side::kRight>},
    {"removeprefix", {"prefix"}, RemoveAffix<Side::kLeft>},
    {"removesuffix", {"suffix"}, RemoveAffix<Side::kRight>},
    {"find", {"sub"}, FindMethod<Side::kLeft>},
    {"rfind", {"sub"}, FindMethod<Side::kRight>},
    {"count", {"sub"}, CountText},
    {"upper", {}, CaseMethod<Case::kUpper>},
    {"lower", {}, CaseMethod<Case::kLower>},
    {"capitalize", {}, CaseMethod<Case::kCapitalized>},
    {"title", {}, CaseMethod<Case::kTitle>},
    {"replace", {"old", "new", "count"}, ReplaceMethod},
    {"join", {"iterable"}, JoinMethod},
    {"format",
     {Builtin::kAnyArguments},
     [](auto& self, auto& arguments) {
       return TextValue(FormatWithBraces(self.marked(), arguments));
     }},
};

template <int kSide>
Result DictSide(const Value& self, const Arguments& /*arguments*/) {
  std::vector<Value> items;
  for (const auto& entry : self.dict().entries()) items.push_back(std::get<kSide>(entry));
  return Value::Of(std::move(items), ListKind::kView);
}

Result Get(const Value& self, const Arguments& arguments) {
  if (const Value* item = self.dict().Find(arguments[0])) return *item;
  return arguments.positional.size() > 1 ? arguments[1] : Value::None();
}

Result Copy(const Value& self, const Arguments& /*arguments*/) { return self; }

constexpr Builtin kDictMethods[] = {
    {"get", {Builtin::kAnyArguments}, Get},
    {"items",
     {},
     [](auto& self, auto&) -> Result { return Value::Of(PairsOf(self.dict()), ListKind::kView); }},
    {"keys", {}, DictSide<0>},
    {"values", {}, DictSide<1>},
    {"copy", {}, Copy},
};

Result CountItems(const Value& self, const Arguments& arguments) {
  return Value::OfInteger(
      std::ranges::count_if(self.list().items, std::bind_front(Equal, arguments[0])));
}

Result IndexOfItem(const Value& self, const Arguments& arguments) {
  const std::vector<Value>& items = self.list().items;
  const auto found = std::ranges::find_if(items, std::bind_front(Equal, arguments[0]));
  if (found == items.end()) return InvalidArgument("the list has no such item");
  return Value::OfInteger(found - items.begin());
}

constexpr Builtin kListMethods[] = {
    {"count", {"value"}, CountItems}, {"index", {"value"}, IndexOfItem}, {"copy", {}, Copy}};

Result Cycle(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) return InvalidArgument("there is nothing to cycle through");
  return arguments[self.loop().index % arguments.positional.size()];
}

constexpr Builtin kLoopMethods[] = {{"cycle", {Builtin::kAnyArguments}, Cycle}};

struct MethodSet {
  std::span<const Builtin> ours;
  // Python's other methods, separated by spaces. They are listed so that `is defined` agrees with
  // Jinja.
  std::string_view missing;
  std::string_view hidden;  // Methods that the sandbox hides because they would mutate the value.
};

MethodSet MethodsOf(const Value& value) {
  if (value.is(kText)) {
    return {kStringMethods,
            " casefold center encode expandtabs format_map index isalnum isalpha isascii isdecimal"
            " isdigit isidentifier islower isnumeric isprintable isspace istitle isupper ljust"
            " maketrans partition rindex rjust rpartition swapcase translate zfill "};
  }
  if (value.is(kDict)) return {kDictMethods, " fromkeys ", " clear pop popitem setdefault update "};
  if (value.is(kList) && value.list().kind <= ListKind::kRange) return {kListMethods};
  if (value.is(kLoop)) return {kLoopMethods, " changed "};
  return {};
}

bool HasWord(std::string_view words, std::string_view word) {
  return words.find(fmt::format(" {} ", word)) != std::string_view::npos;
}

}  // namespace

absl::StatusOr<Value> CallStringMethod(std::string_view name, const Value& text,
                                       const Arguments& arguments) {
  return CallBuiltin(kStringMethods, "method", name, text, arguments);
}

std::optional<Value> BindMethod(const Value& value, std::string_view name) {
  const MethodSet methods = MethodsOf(value);
  if (HasWord(methods.hidden, name)) return Value::Undefined(name);
  if (std::ranges::count(methods.ours, name, &Builtin::name) == 0 &&
      !HasWord(methods.missing, name)) {
    return std::nullopt;
  }
  const auto call = [table = methods.ours, name = std::string(name)](const Value& self,
                                                                     const Arguments& arguments) {
    return CallBuiltin(table, "method", name, self, arguments);
  };
  return Value::Of(Function{.call = call, .self = value});
}

}  // namespace lockstep::compute::jinja
