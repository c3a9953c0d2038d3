// The interface for a hand-written automaton that acts as a term. It serves languages whose regular
// expression would be too large to write out, such as the numbers in a range. Each state is a term
// of kind kMachine. A machine must outlive every pool that holds one of its terms.

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "grammar_service/regex/term_pool.h"
#include "grammar_service/regex/text_class.h"

namespace lockstep::grammar {

class Machine {
 public:
  // A term that matches a superset of a state's texts, and whose cached masks more grammars share.
  struct Superset {
    TermId term;
    // If set, the two terms differ only on texts that contain this byte.
    std::optional<uint8_t> distinguishing_byte;
    // After any other first byte, the two are equal.
    ByteSet differing_first_bytes = ByteSet::All();
  };

  virtual ~Machine() = default;

  // Returns kNoText if no match is possible after the byte. Bytes in one of the pool's byte classes
  // must give the same result.
  virtual TermId Derive(int64_t state, uint8_t byte, TermPool& terms) = 0;
  // Returns some bytes that give the same derivative as `byte`, unless they cannot come next at
  // all.
  virtual ByteSet EquivalentBytes(int64_t /*state*/, uint8_t byte) {
    return ByteSet::Range(byte, byte);
  }
  // Called when a term is copied to another pool, to split that pool's byte classes as needed.
  virtual void SplitClasses(TermPool& /*terms*/) {}
  // Returns a shortest match, if the machine can find one faster than a search of its derivatives.
  virtual std::optional<std::string> Shortest(int64_t /*state*/) { return std::nullopt; }
  // Implements TermPool::Clamp. Returns nothing if there is nothing to clamp.
  virtual std::optional<TermId> Clamp(int64_t /*state*/, int64_t /*horizon_bytes*/) {
    return std::nullopt;
  }
  // Implements Runs::Of.
  virtual int Run(int64_t /*state*/, TextClass /*text_class*/) { return 0; }

  // Returns a term with far fewer derivatives that matches at least the state's texts, if there is
  // one: see Contents::Distance.
  virtual std::optional<TermId> Outline(int64_t /*state*/, TermPool& /*terms*/) {
    return std::nullopt;
  }

  // Returns a simpler superset of the state, if there is one: see MaskBuilder.
  virtual std::optional<Superset> Widen(int64_t /*state*/) { return std::nullopt; }
};

}  // namespace lockstep::grammar
