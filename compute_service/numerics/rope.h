// The rotary embedding's cosines and sines, computed on the host for every back end.

#pragma once

#include <optional>
#include <span>
#include <vector>

namespace lockstep::compute {

struct RopeSpec {
  // The numbers go into a model's fingerprint, so they never change.
  enum class Scaling {
    kNone = 0,
    kLinear = 1,
    kLlama3 = 2,
    kYarn = 3,
    kDivisors = 4,
    kLongRope = 5
  };

  bool operator==(const RopeSpec&) const = default;

  double theta = 10000;
  Scaling scaling = Scaling::kNone;
  double factor = 1;
  int original_context_token_count = 0;  // Llama 3, YaRN and LongRoPE.
  // Pairs that turn fewer times than `slow_turns` over the original context are slowed by `factor`,
  // those that turn more than `fast_turns` are left alone, and the ones between are blended.
  double slow_turns = 1;
  double fast_turns = 32;
  bool round_ramp = true;  // YaRN: the blend starts and ends at whole pairs.
  double amplitude = 1;    // Multiplies the cosines and sines.
  // [pair]: what each frequency is divided by. GGUF files have Llama 3's scaling only in this form.
  std::vector<float> divisors;
  // In LongRoPE, these take their place for all positions of a sequence that is longer than the
  // original context.
  std::vector<float> long_divisors;
  int still_pair_count = 0;  // This many of the last pairs do not turn.
  // Ministral's queries grow by this much times ln(1 + floor(position / original context)).
  double query_growth = 0;
};

// YaRN's amplitude, unless the model states one: 0.1 weight ln(factor) + 1.
double YarnAmplitude(double factor, double weight);

// Which of LongRoPE's divisors a sequence uses. Other ropes ignore it.
enum class RopeLength { kShort, kLong };

// Immutable.
class RopeTable {
 public:
  RopeTable(const RopeSpec& spec, int head_size);

  int head_size() const { return static_cast<int>(2 * frequencies_.size()); }

  // Writes each pair's cosine and then each pair's sine: head_size values.
  void FillRow(int position, std::span<float> row, RopeLength length = RopeLength::kShort) const;

 private:
  std::vector<float> frequencies_;  // [pair], in radians a position.
  std::vector<float> long_frequencies_;
  float amplitude_;
  double query_growth_;
  int original_context_token_count_;
};

}  // namespace lockstep::compute
