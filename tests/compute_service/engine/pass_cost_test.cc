// PassCost learns the prices of simulated machines.

#include "compute_service/engine/speculation/pass_cost.h"

#include <gtest/gtest.h>

#include "tests/support/random.h"

namespace lockstep::compute {
namespace {

PassLoad OneRun(int position, int row_count) {
  PassLoad load;
  load.AddRun(position, row_count);
  return load;
}

struct SimulatedMachine {
  double Seconds(const PassLoad& load) const {
    return std::max(weight_seconds, row_seconds * load.row_count) +
           attended_seconds * load.attended_position_count;
  }

  double weight_seconds;
  double row_seconds;
  double attended_seconds = 0;
};

// Its passes are noisy, some are interrupted, and it has spells at half its speed.
PassCost TrainedOn(const SimulatedMachine& machine, uint32_t seed) {
  Random random(seed);
  PassCost cost({.weight_seconds = 1, .position_seconds = 1e-4});
  for (int pass = 0; pass < 400; ++pass) {
    const PassLoad load = OneRun(pass / 40 % 2 == 0 ? 100 : 6000, random.Between(1, 8));
    const double slowdown = (pass / 70 % 2 == 0 ? 1 : 2) * (random.Between(0, 30) == 0 ? 5 : 1);
    cost.Observe(load, machine.Seconds(load) * slowdown * (1 + random.Within(0.05f)));
  }
  return cost;
}

TEST(PassCost, LearnsWhatFurtherRowsCostAtEachContextLength) {
  for (const SimulatedMachine& machine :
       {SimulatedMachine{0.07, 0.018}, {0.004, 0.00002}, {0.5, 0.4}, {0.006, 0.001, 5e-7}}) {
    for (uint32_t seed = 0; seed < 5; ++seed) {
      const PassCost cost = TrainedOn(machine, seed);
      for (const int position : {100, 6000}) {
        for (const int row_count : {2, 4, 8}) {
          const auto share = [&](const auto& own) {
            return own.Seconds(OneRun(position, row_count)) / own.Seconds(OneRun(position, 1));
          };
          EXPECT_NEAR(share(cost) / share(machine), 1, 0.25)
              << machine.weight_seconds << " " << seed << " " << position << " " << row_count;
        }
      }
    }
  }
}

TEST(PassCost, TheFirstPassSetsTheScale) {
  PassCost cost({.weight_seconds = 1, .position_seconds = 1e-4});
  cost.Observe(OneRun(10, 1), 0.01);
  EXPECT_NEAR(cost.Seconds(OneRun(10, 1)), 0.01, 0.001);
}

}  // namespace
}  // namespace lockstep::compute
