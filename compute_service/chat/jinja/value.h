// The values of a template, which behave as Python's do. Cheap to copy. All but a namespace are
// immutable, as in the sandbox that `transformers` uses.

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "common/base/json.h"
#include "common/base/status.h"
#include "common/tokens/marked_text.h"

namespace lockstep::compute::jinja {

using Integer = __int128_t;  // Holds all of JSON's signed and unsigned 64-bit numbers.

class Dict;
struct Arguments;
struct Function;
struct List;
struct Loop;

// Python's kinds of sequence differ in what they allow and in how they print.
enum class ListKind {
  kList,
  kTuple,
  kRange,
  kView,       // Of a dictionary: has a length, but no subscripts.
  kGenerator,  // From a filter: has neither, is always true, and can be read once.
};

// Markup is what the filter `safe` makes. It escapes a string that is added to it.
enum class TextKind { kPlain, kMarkup };

class Value {
 public:
  // In the order of the variant.
  enum class Type {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kText,
    kList,
    kDict,
    kNamespace,
    kLoop,
    kFunction
  };

  // Undefined.
  Value();
  Value(const Value&);
  Value(Value&&) noexcept;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  // `name` is what was looked up, for the error if this is used.
  static Value Undefined(std::string_view name);
  static Value None();
  static Value Of(bool value);
  static Value OfInteger(Integer value);
  static Value OfFloat(double value);
  static Value Of(MarkedText text, TextKind kind = TextKind::kPlain);
  static Value OfText(std::string_view text, Author author = Author::kModel);
  static Value Of(std::vector<Value> items, ListKind kind = ListKind::kList);
  static Value Of(Dict dict);
  // `members` must outlive the value. Not owning them lets namespaces refer to each other.
  static Value OfNamespace(Dict& members);
  static Value Of(Loop loop);
  static Value Of(Function function);
  static Value FromJson(const json::value& value, Author author);

  Type type() const { return static_cast<Type>(data_.index()); }
  bool is(Type wanted) const { return type() == wanted; }
  bool is_defined() const { return !is(Type::kUndefined); }
  // Whether an argument was given, as something other than None.
  bool is_set() const { return is_defined() && !is(Type::kNone); }
  bool is_integral() const { return is(Type::kBool) || is(Type::kInteger); }
  bool is_number() const { return is_integral() || is(Type::kFloat); }
  bool is_markup() const { return is(Type::kText) && Payload<Text>().kind == TextKind::kMarkup; }
  bool is_true() const;
  // "a list", or for what is undefined "the undefined `name`".
  std::string Describe() const;

  // Each accessor requires the value to have the matching type.
  Integer integer() const;  // Or a bool.
  double number() const;    // Any number.
  const MarkedText& marked() const { return Payload<Text>().marked; }
  const std::string& text() const { return marked().text(); }
  const List& list() const { return Payload<List>(); }
  const Dict& dict() const { return Payload<Dict>(); }
  Dict& members() const { return *std::get<Dict*>(data_); }
  const Loop& loop() const { return Payload<Loop>(); }
  const Function& function() const { return Payload<Function>(); }

  // A measure of the work of visiting all that this holds, known without doing so.
  size_t size_bytes() const;
  int depth() const;

 private:
  struct Text {
    MarkedText marked;
    TextKind kind;
  };
  template <typename T>
  using Shared = std::shared_ptr<const T>;

  template <typename T>
  const T& Payload() const {
    return *std::get<Shared<T>>(data_);
  }
  template <typename T>
  static Value Holding(T payload);

  std::variant<std::string, std::nullptr_t, bool, Integer, double, Shared<Text>, Shared<List>,
               Shared<Dict>, Dict*, Shared<Loop>, Shared<Function>>
      data_;
};

// What a list or a dictionary holds, summed as it is built.
struct Extent {
  void Include(const Value& value);

  size_t size_bytes = 0;
  int depth = 1;
};

struct List {
  std::vector<Value> items;
  ListKind kind = ListKind::kList;
  Extent extent;
  mutable bool used_up = false;  // For a generator, which belongs to one rendering.
};

// Keeps the order in which keys came.
class Dict {
 public:
  // nullptr if there is no such key.
  const Value* Find(const Value& key) const;
  const Value* Find(std::string_view key) const;
  // Fails unless `key` is a string, an integer, a bool or None.
  absl::Status Set(const Value& key, Value value);
  void Set(std::string_view key, Value value, Author author = Author::kModel);

  const std::vector<std::pair<Value, Value>>& entries() const { return entries_; }
  const Extent& extent() const { return extent_; }

 private:
  void Put(std::string_view index_key, const Value& key, Value value);

  std::vector<std::pair<Value, Value>> entries_;
  std::map<std::string, size_t, std::less<>> index_;
  Extent extent_;
};

// The variable `loop`.
struct Loop {
  Value items;  // A list.
  size_t index = 0;
};

struct Arguments {
  // Undefined past the end.
  const Value& operator[](size_t index) const;

  std::vector<Value> positional;
  Dict named;
};

// A macro, a global function or a bound method.
struct Function {
  std::function<absl::StatusOr<Value>(const Value& self, const Arguments&)> call;
  Value self;
};

// "expected WANTED, not a list".
absl::Status TypeError(std::string_view wanted, const Value& value);

}  // namespace lockstep::compute::jinja
