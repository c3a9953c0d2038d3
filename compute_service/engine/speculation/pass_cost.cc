#include "compute_service/engine/speculation/pass_cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep::compute {
namespace {

// A row's price as a share of the weights' price. The upper limit keeps a nearly certain draft
// token worth trying, so that a price that is too high gets corrected.
constexpr double kPriorRowShare = 0.1;
constexpr double kMinRowShare = 0.001;
constexpr double kMaxRowShare = 0.8;
constexpr double kPriorAttendedShare = 0.25;

// The variances of logarithms. At first: of all prices together, of all rows' prices together, and
// of each price by itself.
constexpr double kFirstCommonVariance = 9;
constexpr double kFirstRowsVariance = 0.4;
constexpr double kFirstOwnVariance = 0.6;
// With each pass: of all prices together, of each by itself, and of the measurement.
constexpr double kCommonDrift = 0.04 * 0.04;
constexpr double kOwnDrift = 0.01 * 0.01;
constexpr double kNoise = 0.1 * 0.1;
// A pass that was interrupted counts as if it were only this many standard deviations late.
constexpr double kMaxSurprise = 2.5;

}  // namespace

PassCost::PassCost(Prior prior) : is_fixed_(prior.is_fixed) {
  prices_.fill(kPriorRowShare * prior.weight_seconds);
  prices_[0] = prior.weight_seconds;
  prices_[kTermCount - 2] = prior.position_seconds;
  prices_[kTermCount - 1] = kPriorAttendedShare * prior.position_seconds;
  for (size_t i = 0; i < kTermCount; ++i) {
    for (size_t j = 0; j < kTermCount; ++j) {
      covariances_[i][j] = kFirstCommonVariance + (i == j ? kFirstOwnVariance : 0) +
                           (IsForRows(i) && IsForRows(j) ? kFirstRowsVariance : 0);
    }
  }
}

PassCost::Terms PassCost::SecondsByTerm(const PassLoad& load) const {
  Terms terms = prices_;
  for (size_t i = 0; i < kRowKnots.size(); ++i) {
    const int end = i + 1 < kRowKnots.size() ? kRowKnots[i + 1] : load.row_count;
    terms[1 + i] *= std::max(0, std::min(load.row_count, end) - kRowKnots[i]);
  }
  terms[kTermCount - 2] *= load.read_position_count;
  terms[kTermCount - 1] *= load.attended_position_count;
  return terms;
}

double PassCost::Seconds(const PassLoad& load) const {
  const Terms terms = SecondsByTerm(load);
  return std::reduce(terms.begin(), terms.end());
}

void PassCost::Observe(const PassLoad& load, double seconds) {
  if (is_fixed_ || seconds <= 0) return;
  // A term's share of the time is the derivative of the time's logarithm by that of its price.
  const Terms terms = SecondsByTerm(load);
  const double predicted = std::reduce(terms.begin(), terms.end());
  Terms leverages = {};
  double variance = kNoise;
  for (size_t i = 0; i < kTermCount; ++i) {
    if (covariances_[i][i] < kFirstOwnVariance) covariances_[i][i] += kOwnDrift;
    for (size_t j = 0; j < kTermCount; ++j) {
      covariances_[i][j] += kCommonDrift;
      leverages[i] += covariances_[i][j] * terms[j] / predicted;
    }
    variance += leverages[i] * terms[i] / predicted;
  }
  const double limit = kMaxSurprise * std::sqrt(variance);
  const double error = std::clamp(std::log(seconds / predicted), -limit, limit);
  for (size_t i = 0; i < kTermCount; ++i) {
    prices_[i] *= std::exp(leverages[i] / variance * error);
    if (IsForRows(i))
      prices_[i] = std::clamp(prices_[i], kMinRowShare * prices_[0], kMaxRowShare * prices_[0]);
    for (size_t j = 0; j < kTermCount; ++j)
      covariances_[i][j] -= leverages[i] * leverages[j] / variance;
  }
}

}  // namespace lockstep::compute
