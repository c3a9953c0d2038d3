// The union of token masks.

#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "common/tokens/token_mask.h"

namespace lockstep::grammar {

// Whether this many tokens are quicker to add to a mask one by one than as a mask of their own.
inline bool IsQuickerAsList(size_t count, int token_count) {
  return std::cmp_less_equal(count, token_count / 128);
}

// The masks must be different objects of one size.
inline void AllowAll(const TokenMask& tokens, TokenMask& mask) {
  constexpr size_t kBlock = 8;  // A fixed count lets the compiler use vectors at -O2.
  const uint32_t* from = tokens.words().data();
  const std::span<uint32_t> into = mask.mutable_words();
  size_t at = 0;
  for (; at + kBlock <= into.size(); at += kBlock) {
    uint32_t block[kBlock];
    for (size_t i = 0; i < kBlock; ++i) block[i] = into[at + i] | from[at + i];
    for (size_t i = 0; i < kBlock; ++i) into[at + i] = block[i];
  }
  for (; at < into.size(); ++at) into[at] |= from[at];
}

}  // namespace lockstep::grammar
