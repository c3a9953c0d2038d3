// Recurrent layers and the functions of one element, against their definitions.

#include "tests/compute_service/backend/ops_fixture.h"

namespace lockstep::compute {
namespace {

class RecurrenceTest : public OpsTest {
 protected:
  static constexpr int kTokenCount = 90;

  // Cuts one sequence at random. Each run also takes some tokens that are then dropped, as drafts
  // are, and may move on through a saved copy of its state.
  void ExpectAnyRunsToEqualTheDefinition(const RecurrentSpec& spec) {
    const std::vector<float> taps =
        random_.Floats(size_t{1} * spec.tap_count * spec.channel_count, 1);
    const std::vector<float> biases = random_.Floats(spec.channel_count, 1);
    std::vector<float> rates = random_.Floats(spec.value_head_count, 1);
    for (float& rate : rates) rate = -std::abs(rate);
    const RecurrentWeights weights = {spec, taps.data(), spec.is_delta() ? nullptr : biases.data(),
                                      rates.data(), biases.data()};

    const size_t input_size = spec.input_size();
    const size_t output_size = spec.output_size();
    const std::vector<float> inputs = random_.Floats(kTokenCount * input_size, 3);
    std::vector<float> state(size_t{1} * spec.value_head_count * spec.key_size * spec.value_size);
    std::vector<float> expected(kTokenCount * output_size);
    for (int token = 0; token < kTokenCount; ++token) {
      RecurrentStep(weights, std::span(inputs).first((token + 1) * input_size), state,
                    std::span(expected).subspan(token * output_size, output_size));
    }

    const size_t stride = StateSlots::FloatCount(spec);
    const StateSlots slots = {*device_->Allocate<float>(2 * stride), stride};
    std::fill_n(slots.data, 2 * stride, kPoison);
    SavedState start;
    for (int position = 0; position < kTokenCount;) {
      const int count =
          std::min(kTokenCount - position, random_.Between(0, 2) == 0 ? random_.Between(1, 40) : 1);
      const int dropped_count = random_.Between(0, 3);
      const Tensor input = RandomTensor(count + dropped_count, spec.input_size());
      const Tensor output = RandomTensor(input.row_count, spec.output_size());
      for (int row = 0; row < count; ++row)
        std::copy_n(&inputs[(position + row) * input_size], input_size, input.row(row));
      const int settled = std::max(start.position, position + count - random_.Between(0, 5));
      compute::Run run = {.row_count = input.row_count, .first_position = position};
      run.states = {.start = start, .save_count = 2, .saves = {{{1, settled}, {0, settled}}}};
      if (start.slot == 1)
        run.states = {.start = start, .save_count = 1, .saves = {{{0, settled}}}};
      ops_.Recur({.runs = {&run, 1}}, weights, input, slots, output);
      ASSERT_TRUE(SameBits(ValuesOf(output), std::span(expected).subspan(position * output_size,
                                                                         count * output_size)))
          << position;
      position += count;
      start = {start.slot == 0 && settled == position ? 1 : 0, settled};
    }
  }
};

TEST_P(RecurrenceTest, AConvolutionEqualsItsDefinition) {
  for (const int tap_count : {1, 3, kMaxTapCount})
    ExpectAnyRunsToEqualTheDefinition({.channel_count = 531, .tap_count = tap_count});
}

TEST_P(RecurrenceTest, GatedDeltaNetEqualsItsDefinition) {
  for (RecurrentSpec spec :
       {RecurrentSpec{0, 4, 2, 6, 128, 128}, {0, 4, 2, 4, 37, 70, true}, {0, 2, 1, 1, 1, 1}}) {
    spec.channel_count = spec.ValueChannel(spec.value_head_count);
    ExpectAnyRunsToEqualTheDefinition(spec);
  }
}

TEST_P(RecurrenceTest, EachFunctionOfOneElementEqualsItsDefinition) {
  using enum Elementwise::Kind;
  for (const Elementwise::Kind kind :
       {kScale, kAdd, kMultiply, kSigmoidGate, kSiluGate, kGeluGate, kCap}) {
    for (const float bound : {1e-38f, 4.f, 120.f, 1e30f}) {
      const Elementwise function = {kind, 30, 0.7f};
      const Tensor x = RandomTensor(3, 1003, bound);
      const Tensor y = RandomTensor(3, bound == 4 ? 1 : 1003, bound);
      std::vector<float> expected;
      for (int row = 0; row < x.row_count; ++row) {
        for (int i = 0; i < x.column_count; ++i)
          expected.push_back(function.Of(x.row(row)[i], y.row(row)[i % y.column_count]));
      }
      ops_.Apply(function, x, y, x);
      EXPECT_TRUE(SameBits(ValuesOf(x), expected)) << static_cast<int>(kind) << ", " << bound;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, RecurrenceTest, EachIsaAndThreadCount(), NameOfCase);

}  // namespace
}  // namespace lockstep::compute
