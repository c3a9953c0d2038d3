// Identifies a structure by a 128-bit hash of its parts, so that equal structures are found without
// a deep comparison, even across grammars. The hash has a new random key in each process. A client
// therefore cannot aim at a collision, and no result may depend on a fingerprint's value.

#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "grammar_service/regex/byte_set.h"

namespace lockstep::grammar {

struct Fingerprint {
  static Fingerprint Of(std::span<const std::byte> bytes);
  static Fingerprint Of(const ByteSet& bytes) { return Of(std::as_bytes(std::span(bytes.words))); }
  static Fingerprint OfText(std::string_view text) { return Of(std::as_bytes(std::span(text))); }

  auto operator<=>(const Fingerprint&) const = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Fingerprint& fingerprint) {
    return Hash::combine(std::move(hash), fingerprint.low);
  }

  uint64_t low = 0;
  uint64_t high = 0;
};

class Fingerprinter {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): `Fingerprinter()` would then clear all the words.
  Fingerprinter() {}

  // Takes fingerprints, integers and enums.
  template <typename... Parts>
  Fingerprinter& Add(const Parts&... parts) {
    (AddOne(parts), ...);
    return *this;
  }

  Fingerprint Finish() const {
    return Fingerprint::Of(std::as_bytes(std::span(words_.data(), count_)));
  }

 private:
  void AddOne(const Fingerprint& part) { Add(part.low, part.high); }
  void AddOne(char part) { AddOne(static_cast<unsigned char>(part)); }
  template <typename Number>
  void AddOne(Number part) {
    if (count_ == words_.size()) Compress();
    words_[count_++] = static_cast<uint64_t>(part);
  }
  // Replaces the words by their fingerprint.
  void Compress();

  std::array<uint64_t, 30> words_;  // XXH3 hashes up to 240 bytes by its quickest method.
  size_t count_ = 0;
};

}  // namespace lockstep::grammar
