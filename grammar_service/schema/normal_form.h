// A schema as unions of typed constraints, with every intersection and negation worked out. Nothing
// here is known to be satisfiable yet, since that depends on what a vocabulary can spell.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "grammar_service/schema/bounds.h"
#include "grammar_service/schema/decimal.h"
#include "grammar_service/schema/types.h"

namespace lockstep::grammar {

// Indices into a NormalForm.
using ValueId = int32_t;
using ShapeId = int32_t;
inline constexpr ValueId kRootValue = 0;

inline constexpr size_t kMaxTallyCount = 6;

// What may stand at one place: any of these.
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
};

// One way to be an array or an object.
struct Shape {
  // One way to be a member.
  struct Option {
    ValueId value;
    uint32_t tallies = 0;  // A bit for each that counts it.
  };
  struct Member {
    absl::InlinedVector<Option, 1> options;
    std::string name;          // For a named key.
    TermId keys = kAnyText;    // For a class of other keys.
    bool is_required = false;  // For a named key.
    bool is_ordered_required =
        false;                 // A required key that waits for those before it that are so too.
    bool is_infinite = false;  // For a class of other keys. It may be so without this.
  };

  bool IsNamed(size_t member) const { return member < named_count; }

  bool is_object = false;
  bool has_unique_items = false;
  Bounds count;
  // The named keys or the first items; then the classes of other keys, or the one of other items.
  std::vector<Member> members;
  size_t named_count = 0;
  size_t ordered_count = 0;  // This many keys keep their order, and come before all others.
  std::vector<Bounds> tallies;
};

struct NormalForm {
  explicit NormalForm(Budget& budget) : contents(budget) {}

  TermPool contents;  // Terms over decoded text.
  std::vector<Value> values;
  std::vector<Shape> shapes;
};

}  // namespace lockstep::grammar
