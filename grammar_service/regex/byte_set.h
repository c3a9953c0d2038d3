// A set of bytes.

#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

namespace lockstep::grammar {

struct ByteSet {
  static ByteSet Range(int first, int last) {
    ByteSet set;
    for (int i = first / 64; i <= last / 64 && first <= last; ++i) {
      set.words[i] =
          (~0ULL << std::max(first - 64 * i, 0)) & (~0ULL >> std::max(64 * i + 63 - last, 0));
    }
    return set;
  }
  static ByteSet Of(std::string_view bytes) {
    ByteSet set;
    for (const char byte : bytes) set.Add(byte);
    return set;
  }
  static constexpr ByteSet All() { return {{~0ULL, ~0ULL, ~0ULL, ~0ULL}}; }

  bool Has(uint8_t byte) const { return (words[byte / 64] >> byte % 64 & 1) != 0; }
  void Add(uint8_t byte) { words[byte / 64] |= 1ULL << byte % 64; }

  bool empty() const { return (words[0] | words[1] | words[2] | words[3]) == 0; }
  // The set must not be empty.
  uint8_t Lowest() const {
    int i = 0;
    while (words[i] == 0) ++i;
    return i * 64 + std::countr_zero(words[i]);
  }
  int Count() const {
    int count = 0;
    for (const uint64_t word : words) count += std::popcount(word);
    return count;
  }

  // Calls visit(byte) for each member, in ascending order.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (int i = 0; i < 4; ++i) {
      for (uint64_t word = words[i]; word != 0; word &= word - 1) {
        visit(static_cast<uint8_t>(i * 64 + std::countr_zero(word)));
      }
    }
  }

  ByteSet& operator|=(const ByteSet& other) {
    for (int i = 0; i < 4; ++i) words[i] |= other.words[i];
    return *this;
  }
  ByteSet& operator&=(const ByteSet& other) {
    for (int i = 0; i < 4; ++i) words[i] &= other.words[i];
    return *this;
  }
  ByteSet operator~() const { return {{~words[0], ~words[1], ~words[2], ~words[3]}}; }
  ByteSet operator&(ByteSet other) const { return other &= *this; }
  bool operator==(const ByteSet& other) const {
    return ((words[0] ^ other.words[0]) | (words[1] ^ other.words[1]) |
            (words[2] ^ other.words[2]) | (words[3] ^ other.words[3])) == 0;
  }

  std::array<uint64_t, 4> words = {};
};

}  // namespace lockstep::grammar
