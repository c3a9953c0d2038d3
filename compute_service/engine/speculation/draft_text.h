// Draft text for speculative decoding, with the source of each byte.

#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::compute {

// Where a draft token comes from. The Drafter tracks each source's acceptance rate for each
// request.
enum class DraftSource {
  kForced,  // The grammar leaves no choice.
  kLayout,  // JSON punctuation and keys from the grammar's ending, spaced like the output so far.
  kUncertainLayout,  // The same, where several continuations are about equally likely.
  kValue,            // The rest of a JSON value, copied from the prompt.
  kValueEnd,         // The end of a value, at the point that the prompt suggests.
  kUnseenValueEnd,   // The end of a value that was not found in the prompt.
  kLookup1,  // Prompt lookup, after a match of 1 token, 2 or 3 tokens, or 4 and more tokens.
  kLookup2,
  kLookup4,
};
inline constexpr size_t kDraftSourceCount = 9;

struct DraftText {
  void Add(std::string_view part, DraftSource source) {
    bytes += part;
    sources.resize(bytes.size(), source);
  }

  std::string bytes;
  std::vector<DraftSource> sources;  // [byte]
};

}  // namespace lockstep::compute
