// Predicts how long a forward pass takes, from the times of the passes so far. So the price of a
// draft token follows the device, the weights, the batch and the context without being told any of
// them. Not thread-safe.
//
// A pass's time is a sum of terms: one for reading the weights, one for each of several ranges of
// rows, since the first few rows hide behind that read and later ones do not, and two for
// attention. A Kalman filter tracks the logarithm of each term's price, which keeps the prices
// positive. All prices may drift together quickly, as they do when the machine gets busy, and each
// by itself only slowly. So a slow spell is not blamed on the rows that happened to run in it.

#pragma once

#include <array>
#include <cstddef>

namespace lockstep::compute {

// What a pass computes.
struct PassLoad {
  void AddRun(int first_position, int count) {
    row_count += count;
    read_position_count += first_position + count;
    attended_position_count += count * (first_position + (count + 1) / 2.0);
  }
  // Adds a row to a run that is there already.
  void AddRow(int position) {
    ++row_count;
    attended_position_count += position + 1;
  }

  int row_count = 0;
  double read_position_count = 0;      // The sum of the runs' context lengths.
  double attended_position_count = 0;  // The same over the rows.
};

class PassCost {
 public:
  // What is assumed until passes have been timed.
  struct Prior {
    double weight_seconds;    // To read the weights once.
    double position_seconds;  // To read one position's keys and values.
    bool is_fixed = false;    // Observe does nothing.
  };

  explicit PassCost(Prior prior);

  double Seconds(const PassLoad& load) const;
  void Observe(const PassLoad& load, double seconds);

 private:
  // Each range of rows starts after one of these counts.
  static constexpr std::array kRowKnots = {1, 2, 4, 6, 8, 16, 32};
  static constexpr size_t kTermCount = 1 + kRowKnots.size() + 2;
  using Terms = std::array<double, kTermCount>;

  static bool IsForRows(size_t term) { return term >= 1 && term <= kRowKnots.size(); }
  Terms SecondsByTerm(const PassLoad& load) const;

  bool is_fixed_;
  Terms prices_;
  std::array<Terms, kTermCount> covariances_ = {};  // Of the prices' logarithms.
};

}  // namespace lockstep::compute
