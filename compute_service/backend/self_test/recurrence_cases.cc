#include <algorithm>

#include "compute_service/backend/self_test/cases.h"

namespace lockstep::compute {

absl::Status TryElementwise(Trial& trial) {
  using enum Elementwise::Kind;
  for (const Elementwise::Kind kind :
       {kScale, kAdd, kMultiply, kSigmoidGate, kSiluGate, kGeluGate, kCap}) {
    for (const float bound : {1e-38f, 4.f, 120.f}) {
      const Tensor x = trial.RandomTensor(2, 301, bound);
      trial.ops().Apply({kind, 30, 0.7f}, x, trial.RandomTensor(2, bound == 4 ? 1 : 301, bound), x);
    }
  }
  return absl::OkStatus();
}

// The first sequence saves a copy of its state, and then drops two tokens as if they were drafts.
// The second goes on from that copy.
absl::Status TryRecurrence(Trial& trial, RecurrentSpec spec) {
  if (spec.is_delta()) spec.channel_count = spec.ValueChannel(spec.value_head_count);
  std::vector<float> rates = trial.Floats(spec.channel_count, 1);
  for (float& rate : rates) rate = -std::abs(rate);
  const float* biases = trial.RandomTensor(1, spec.channel_count).data;
  const RecurrentWeights weights = {
      spec, trial.RandomTensor(1, spec.tap_count * spec.channel_count).data,
      spec.is_delta() ? nullptr : biases, trial.TensorOf(rates, spec.channel_count).data, biases};
  const size_t stride = StateSlots::FloatCount(spec);
  const StateSlots slots = {trial.Private(3 * stride), stride};
  const auto run_of = [](int first_row, int row_count, int position, RunStates states) {
    Run run = {first_row, row_count, position};
    run.states = states;
    return run;
  };
  const std::vector<std::vector<Run>> passes = {
      {run_of(0, 37, 0, {{}, 2, {{{2, 32}, {0, 34}}}})},
      {run_of(0, 1, 35, {{0, 34}, 1, {{{0, 35}}}}), run_of(1, 3, 32, {{2, 32}, 1, {{{1, 35}}}})},
      {run_of(0, 1, 36, {{0, 35}, 1, {{{0, 37}}}}), run_of(1, 1, 35, {{1, 35}, 1, {{{1, 35}}}})}};
  for (const std::vector<Run>& runs : passes) {
    const int row_count = runs.back().first_row + runs.back().row_count;
    const std::vector<TokenId> tokens(row_count);
    const Batch batch = {runs, tokens};
    const Tensor inputs = trial.RandomTensor(row_count, spec.input_size());
    const Tensor output = trial.RandomTensor(row_count, spec.output_size());
    trial.device().RunPass(batch, GraphCapture::kNever,
                           [&] { trial.ops().Recur(batch, weights, inputs, slots, output); });
  }
  return absl::OkStatus();
}

}  // namespace lockstep::compute
