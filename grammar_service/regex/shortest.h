// Finds a shortest text that matches a term, for use in completions. Ties are broken by
// BytesByPreference, so the result depends only on the term's language and never on its id.

#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <utility>

#include "grammar_service/regex/deriver.h"

namespace lockstep::grammar {

// All bytes, in the order in which completions prefer them: letters, digits, other printable ASCII.
const std::array<uint8_t, 256>& BytesByPreference();

// Follows Term::min_length greedily, which is exact for plain terms. `term` must be plain and match
// some text.
std::string ShortestPlainText(TermId term, TermPool& terms, Deriver& deriver, Budget& budget);

// Finds shortest texts for any term, by A* search over derivatives. The parts of a union are
// separate nodes, and Term::min_length is the heuristic. Not thread-safe.
class TextSearch {
 public:
  // All must outlive this object.
  TextSearch(TermPool& terms, Deriver& deriver, Budget& budget)
      : terms_(terms), deriver_(deriver), budget_(budget) {}

  // Returns the most preferred of the shortest non-empty matches, or the empty text if there is
  // none. It uses non-ASCII characters only if it must, since trying those is most of the work.
  std::string Find(TermId term);

 private:
  enum class Characters : bool { kAscii, kAll };
  // What is known of the size of a term's shortest text.
  struct Estimate {
    int64_t least_size_bytes = 0;
    bool is_exact = false;
  };

  Estimate EstimateOf(TermId term, Characters characters) const;
  // Returns the size of the term's shortest match, or kUnbounded if that exceeds `max_size_bytes`.
  int64_t Distance(TermId term, Characters characters, int64_t max_size_bytes);
  ByteSet NextBytes(TermId term, Characters characters) const;

  TermPool& terms_;
  Deriver& deriver_;
  Budget& budget_;
  absl::flat_hash_map<std::pair<TermId, Characters>, Estimate> estimates_;
};

}  // namespace lockstep::grammar
