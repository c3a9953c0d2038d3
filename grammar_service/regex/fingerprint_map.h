// A hash map from fingerprints, for the tables that a new grammar fills during its first masks.
// Boost's map inserts and grows faster than Abseil's, and a fingerprint needs no more mixing.

#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstddef>

#include "grammar_service/regex/fingerprint.h"

namespace lockstep::grammar {

struct FingerprintHash {
  using is_avalanching = void;
  size_t operator()(const Fingerprint& fingerprint) const { return fingerprint.low; }
};

template <typename Value>
using FingerprintMap = boost::unordered_flat_map<Fingerprint, Value, FingerprintHash>;

}  // namespace lockstep::grammar
