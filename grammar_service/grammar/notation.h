// How a tool's arguments are written. Several families of models are trained on something other
// than JSON. For the arguments {"city": "Oslo", "days": [1, 2]}, they write:
//
//   kGemma    {city:<|"|>Oslo<|"|>,days:[1,2]}
//   kPython   (city="Oslo", days=[1, 2])
//   kTagged   >\n<parameter=city>\nOslo\n</parameter>\n<parameter=days>\n[1,
//   2]\n</parameter>\n</function>
//
// docs/grammars.md has the rules of each.

#pragma once

#include <optional>
#include <string>

namespace lockstep::grammar {

enum class Notation { kJson, kTagged, kGemma, kPython };

// In the tagged notation a string has no quotes. This says what else an argument may be. A value
// that looks like one of these is one, and any other value is a string.
struct TaggedArgument {
  int line = 0;                    // As in SchemaNote.
  std::optional<std::string> key;  // Unset for the keys that have no entry of their own.
  bool may_be_null = false;
  bool may_be_boolean = false;
  bool may_be_number = false;
  bool may_be_array = false;
  bool may_be_object = false;
};

}  // namespace lockstep::grammar
