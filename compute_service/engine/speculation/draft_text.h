// Text that is likely to come next, with the ground for each guess in it.

#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::compute {

// A request learns how often each proves right.
enum class Ground {
  kForced,    // The grammar leaves no choice.
  kLayout,    // Punctuation and keys, as the grammar's ending has them, in the spacing so far.
  kTossUp,    // One of a few ways that are as likely.
  kValue,     // A value goes on as in the prompt.
  kValueEnd,  // It ends where the prompt suggests.
  kBlindEnd,  // A value that is not in the prompt ends here.
  kEcho1,     // The tokens go on as they did after the last one, two or three, or more.
  kEcho2,
  kEcho4,
};
inline constexpr size_t kGroundCount = 9;

struct DraftText {
  void Add(std::string_view part, Ground ground) {
    bytes += part;
    grounds.resize(bytes.size(), ground);
  }

  std::string bytes;
  std::vector<Ground> grounds;  // [byte]
};

}  // namespace lockstep::compute
