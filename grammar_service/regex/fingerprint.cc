#include "grammar_service/regex/fingerprint.h"

#define XXH_INLINE_ALL  // Most inputs are a few words, for which the call would cost the most.
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <functional>
#include <random>

namespace lockstep::grammar {

Fingerprint Fingerprint::Of(std::span<const std::byte> bytes) {
  static const auto kSecret = [] {
    std::array<uint32_t, 48> secret;
    static_assert(sizeof(secret) >= XXH3_SECRET_SIZE_MIN);
    std::random_device device;
    std::ranges::generate(secret, std::ref(device));
    return secret;
  }();
  const XXH128_hash_t hash =
      XXH3_128bits_withSecret(bytes.data(), bytes.size(), kSecret.data(), sizeof(kSecret));
  return {hash.low64, hash.high64};
}

void Fingerprinter::Compress() {
  const Fingerprint all = Finish();
  count_ = 0;
  Add(all);
}

}  // namespace lockstep::grammar
