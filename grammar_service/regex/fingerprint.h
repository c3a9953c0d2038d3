// Identifies a structure by a 128-bit hash of its parts, so that equal structures are found without
// a deep comparison, even across grammars. The hash has a new random key in each process. A client
// therefore cannot aim at a collision, and no result may depend on a fingerprint's value.

#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"

namespace lockstep::grammar {

struct Fingerprint {
  static Fingerprint Of(std::span<const std::byte> bytes);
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
  // Takes fingerprints, integers and enums.
  template <typename... Parts>
  Fingerprinter& Add(const Parts&... parts) {
    (AddOne(parts), ...);
    return *this;
  }

  Fingerprint Finish() const {
    return Fingerprint::Of(std::as_bytes(std::span(words_.data(), words_.size())));
  }

 private:
  void AddOne(const Fingerprint& part) { Add(part.low, part.high); }
  template <typename Number>
  void AddOne(Number part) {
    words_.push_back(static_cast<uint64_t>(part));
  }

  absl::InlinedVector<uint64_t, 24> words_;
};

}  // namespace lockstep::grammar
