// Computes the derivatives of terms that would be too large to write out, such as the numbers in a
// range. A machine must outlive every pool that holds one of its terms.

#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "grammar_service/regex/term_pool.h"
#include "grammar_service/regex/text_class.h"

namespace lockstep::grammar {

class Machine {
 public:
  // A term with more texts, which more grammars share.
  struct Superset {
    TermId term;
    // If set, only a text that holds this byte can tell the two terms apart.
    std::optional<uint8_t> distinguishing_byte;
  };

  virtual ~Machine() = default;

  // kNoText unless a text is left. It may tell apart only bytes that the pool's classes do.
  virtual TermId Derive(int64_t state, uint8_t byte, TermPool& terms) = 0;
  // Bytes with the same derivative as `byte`, as far as they can start a text.
  virtual ByteSet EquivalentBytes(int64_t /*state*/, uint8_t byte) {
    return ByteSet::Range(byte, byte);
  }
  // For a machine whose terms are copied between pools: makes a pool tell its bytes apart.
  virtual void SplitClasses(TermPool& /*terms*/) {}
  // A shortest text, if the machine has a quicker way to one than by its derivatives.
  virtual std::optional<std::string> Shortest(int64_t /*state*/) { return std::nullopt; }
  // As TermPool::Clamp, if there is anything to clamp.
  virtual std::optional<TermId> Clamp(int64_t /*state*/, int64_t /*horizon_bytes*/) {
    return std::nullopt;
  }
  // As Runs::Of.
  virtual int Run(int64_t /*state*/, TextClass /*text_class*/) { return 0; }

  virtual std::optional<Superset> Widen(int64_t /*state*/) { return std::nullopt; }
};

}  // namespace lockstep::grammar
