// A schema as unions of typed constraints, with all references, intersections and negations
// resolved. A Value is a union of scalar constraints and shapes. A Shape is one alternative for an
// array or an object, and its members refer to values by index, so the form can be recursive.
//
// Nothing here is known to be satisfiable yet, since that depends on which bytes a vocabulary can
// write: see Viability.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "grammar_service/grammar/notation.h"
#include "grammar_service/schema/bounds.h"
#include "grammar_service/schema/decimal.h"
#include "grammar_service/schema/types.h"

namespace lockstep::grammar {

// Indices into a NormalForm.
using ValueId = int32_t;
using ShapeId = int32_t;
inline constexpr ValueId kRootValue = 0;

inline constexpr size_t kMaxTallyCount = 6;

// The values allowed at one position: the union of all these lists.
struct Value {
  struct Listed {
    std::string identity;  // As in Scalars.
    Types types;
    Decimal number;
  };
  struct Strings {
    TermId content;
    TermId excluded;
    Bounds length;
    bool is_unescaped = false;  // All its characters are ASCII, and are written as they are.
  };
  struct Numbers {
    Types types;
    TermId excluded;
    NumberRange range;
  };

  std::vector<Listed> listed;
  std::vector<Strings> strings;
  std::vector<Numbers> numbers;
  std::vector<ShapeId> shapes;
  bool is_tagged_argument = false;  // It stands between the tags of one parameter.
};

// One alternative for an array or an object.
struct Shape {
  // One alternative for a member's value.
  struct Option {
    ValueId value;
    uint32_t tallies = 0;  // A bit for each tally (see Tally) that counts this option.
  };
  struct Member {
    absl::InlinedVector<Option, 1> options;
    std::string name;          // For a named key.
    TermId keys = kAnyText;    // For a class of other keys.
    bool is_required = false;  // For a named key.
    // A required key that must follow the earlier keys with this flag.
    bool is_ordered_required = false;
    bool is_infinite = false;  // Set only if the class of other keys is known to be infinite.
  };

  bool IsNamed(size_t member) const { return member < named_count; }

  // Where a notation writes a container differently from those nested in it.
  enum class Role : uint8_t { kNested, kArguments, kTaggedArgument };

  Role role = Role::kNested;
  bool is_object = false;
  bool has_unique_items = false;
  Bounds count;
  // First the named keys or prefix items. Then the classes of other keys, or one entry for all
  // other items.
  std::vector<Member> members;
  size_t named_count = 0;
  size_t ordered_count = 0;  // This many keys keep their order, and come before all others.
  std::vector<Bounds> tallies;
};

struct NormalForm {
  explicit NormalForm(Budget& budget) : contents(budget) {}

  Notation notation = Notation::kJson;
  TermPool contents;  // Terms over decoded text.
  std::vector<Value> values;
  std::vector<Shape> shapes;
};

}  // namespace lockstep::grammar
