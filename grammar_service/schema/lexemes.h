// Builds, on demand, the terms that match the keys and scalars of a normal form in one automaton.
// Not thread-safe.
//
// A `seen` term matches what must not be written again: the keys of an object so far, or the
// identities of an array's items. It starts as kNoText, and With adds to it.

#pragma once

#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "grammar_service/grammar/source.h"
#include "grammar_service/lexer/automaton.h"
#include "grammar_service/schema/normal_form.h"
#include "grammar_service/schema/number_machine.h"
#include "grammar_service/schema/serialization.h"
#include "grammar_service/schema/string_machine.h"

namespace lockstep::grammar {

// Returns the identity (see Scalars in subschema.h) of the scalar that is written as `text`, in any
// notation. A whole tagged argument is never asked about.
std::string IdentityOf(std::string_view text);

class Lexemes {
 public:
  // All three must outlive this object.
  Lexemes(const NormalForm& form, const CompileOptions& options, Automaton& automaton);

  // Returns the terms for the value's scalars. None of them is kNoText. The result is valid for as
  // long as this object.
  const std::vector<TermId>& Scalars(ValueId value, TermId seen = kNoText);
  // kNoText if no key is left.
  TermId Key(ShapeId shape, size_t member, TermId seen = kNoText);
  // Whether the shape's keys have no quotes. Such a key's lexeme includes what stands for the
  // colon.
  bool HasBareKeys(ShapeId shape) const {
    return form_.notation == Notation::kGemma ||
           form_.shapes[shape].role == Shape::Role::kArguments;
  }
  // The name of an undeclared key, given its lexeme.
  std::string NameOfKey(ShapeId shape, std::string_view text) const;
  TermId With(TermId seen, std::string_view text) { return content_terms_.WithLiteral(seen, text); }

  // These two avoid building terms where the answer is obvious.
  bool HasScalar(ValueId value);
  bool HasKey(ShapeId shape, size_t member);

  // True only if the value has more scalars than any text can use up.
  bool IsInexhaustible(ValueId value) const;

  // Returns a shortest match. `term` must be one of these lexemes or a derivative, and not be
  // empty.
  const std::string& Shortest(TermId term);
  bool HasSeveralValues(TermId term) {
    return strings_.HasSeveralValues(term) || own_strings_.HasSeveralValues(term) ||
           bare_keys_.HasSeveralValues(term);
  }
  // Whether the alphabet has every byte that UTF-8 uses.
  bool has_all_utf8_bytes() const { return has_all_utf8_bytes_; }

 private:
  TermId Listed(const Value& value, TermId seen);
  TermId NamesOf(ShapeId shape);
  // Whether a value is written by the notation's own rules, and not by JSON's.
  bool UsesOwnQuoting(const Value& value) const {
    return form_.notation == Notation::kTagged ? value.is_tagged_argument
                                               : form_.notation != Notation::kJson;
  }
  // Adds what follows a value that is no string.
  TermId Ended(const Value& value, TermId term);
  std::string FindShortest(TermId term);

  const NormalForm& form_;
  Automaton& automaton_;
  bool has_all_utf8_bytes_;
  int max_digit_count_;
  TermPool content_terms_;
  Importer own_content_;
  Contents contents_;
  Contents unescaped_contents_;
  StringMachine strings_;
  StringMachine own_strings_;  // These two are in the notation's quotings.
  StringMachine bare_keys_;
  NumberMachine numbers_;
  NumberSerialization serialization_;
  absl::node_hash_map<std::pair<ValueId, TermId>, std::vector<TermId>> scalars_;
  absl::flat_hash_map<std::tuple<ShapeId, size_t, TermId>, TermId> keys_;
  absl::flat_hash_map<ShapeId, TermId> names_;
  absl::node_hash_map<TermId, std::string> shortest_;
};

}  // namespace lockstep::grammar
