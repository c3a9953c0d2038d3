// The keywords of each draft, and what their values look like.

#pragma once

#include <initializer_list>
#include <span>
#include <string_view>

#include "grammar_service/schema/document.h"

namespace lockstep::grammar {

struct Keyword {
  std::string_view name;
  // The name of a definition in metaschemas.cc, "#" for a schema, or empty for any value.
  std::string_view form;
  Draft first = Draft::k4;
  Draft last = Draft::k2020;
};

// A name comes once for each of its forms.
std::span<const Keyword> Keywords();

bool IsOneOf(std::string_view name, std::initializer_list<std::string_view> names);

// Whether any draft defines the keyword.
bool IsKnownKeyword(std::string_view name);
// Whether a known keyword can make a value invalid.
bool Asserts(std::string_view name);
// Whether the document's draft has the keyword. A document that names no draft has all keywords.
bool HasKeyword(const SchemaDocument& document, std::string_view name);

// Whether the value is a null that the keyword cannot take, which some clients write for "none".
bool IsMisplacedNull(std::string_view name, const json::value& value);
// Whether the keyword mainly describes structure. Such keywords are the last to be left out.
bool GivesStructure(std::string_view name);
// Whether the keyword can give an object keys.
bool CanNameKeys(std::string_view name);

}  // namespace lockstep::grammar
