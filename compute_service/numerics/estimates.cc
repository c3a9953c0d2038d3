#include "compute_service/numerics/estimates.h"

namespace lockstep::compute {
namespace {

// Twice the classical bound n·u on the error of a sum (u is the unit roundoff), with room for the
// multiplication by the scale and for the interval's own rounding.
double SummingError(size_t count) { return static_cast<double>(count + 8) * 0x1p-23; }

float RoundedUp(double radius) { return static_cast<float>(radius * (1 + 0x1p-16) + 0x1p-126); }

}  // namespace

QuantizedRow RoundRowToInt8(std::span<const float> row, std::span<int8_t> codes) {
  float scale = Int8Scale(LargestMagnitude(row));
  if (!std::isnormal(scale)) scale = 0;
  // Any codes will do, since their error is measured.
  const float inverse = scale == 0 ? 0 : 1 / scale;
  double squares = 0;
  double error_squares = 0;
  for (size_t i = 0; i < row.size(); ++i) {
    const float code = scale == 0 ? 0 : RoundToEven(row[i] * inverse);
    codes[i] = static_cast<int8_t>(code);
    const double error = row[i] - static_cast<double>(scale) * code;
    squares += static_cast<double>(row[i]) * row[i];
    error_squares += error * error;
  }
  const double length = LengthBound(squares);
  const double error_length = LengthBound(error_squares);
  return {scale, RoundedUp(error_length + SummingError(row.size()) * (2 * length + error_length))};
}

float RadiusIn16Bits(Precision precision, std::span<const float> row) {
  double squares = 0;
  for (const float weight : row) squares += static_cast<double>(weight) * weight;
  const double rounding = precision == Precision::kBf16 ? 0x1.1p-8 : 0x1.1p-11;
  return RoundedUp(2 * (rounding + SummingError(row.size())) * LengthBound(squares));
}

}  // namespace lockstep::compute
