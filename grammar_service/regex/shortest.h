// Short texts of terms. The choice depends on a term's texts alone, never on its id.

#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <utility>

#include "grammar_service/regex/deriver.h"

namespace lockstep::grammar {

// Every byte, in the order in which endings prefer them: letters, digits, other printable ASCII.
const std::array<uint8_t, 256>& BytesByPreference();

// `term` must be plain and have a text.
std::string ShortestPlainText(TermId term, TermPool& terms, Deriver& deriver, Budget& budget);

// Searches for the texts of any terms, by A* over the parts of their derivatives. Not thread-safe.
class TextSearch {
 public:
  // All must outlive this object.
  TextSearch(TermPool& terms, Deriver& deriver, Budget& budget)
      : terms_(terms), deriver_(deriver), budget_(budget) {}

  // The first by preference of the shortest texts that have a byte, or else the empty text. It
  // starts a character outside ASCII only if it must, since trying those is most of the work.
  std::string Find(TermId term);

 private:
  enum class Characters : bool { kAscii, kAll };
  // What is known of the size of a term's shortest text.
  struct Estimate {
    int64_t least_size_bytes = 0;
    bool is_exact = false;
  };

  Estimate EstimateOf(TermId term, Characters characters) const;
  // kUnbounded if it is more than `max_size_bytes`.
  int64_t Distance(TermId term, Characters characters, int64_t max_size_bytes);
  ByteSet NextBytes(TermId term, Characters characters) const;

  TermPool& terms_;
  Deriver& deriver_;
  Budget& budget_;
  absl::flat_hash_map<std::pair<TermId, Characters>, Estimate> estimates_;
};

}  // namespace lockstep::grammar
