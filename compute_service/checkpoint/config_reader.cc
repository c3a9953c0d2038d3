#include "compute_service/checkpoint/config_reader.h"

namespace lockstep::compute {

int ConfigReader::Count(std::string_view key, int max, std::optional<int> fallback, int min) {
  const json::value& value = (*this)[key];
  if (value.is_null() && fallback) return *fallback;
  const std::optional<int64_t> count = IntegerOf(value);
  if (count >= min && count <= max) return static_cast<int>(*count);
  Refuse(key, fmt::format("a whole number from {} to {}", min, max));
  return 1;
}

double ConfigReader::Positive(std::string_view key, std::optional<double> fallback) {
  const json::value& value = (*this)[key];
  if (value.is_null() && fallback) return *fallback;
  const double number = value.is_number() ? value.to_number<double>() : 0;
  if (number >= 1e-30 && number <= 1e30) return number;
  Refuse(key, "a positive number");
  return 1;
}

bool ConfigReader::Flag(std::string_view key, bool fallback) {
  if (!(*this)[key].is_null() && !(*this)[key].is_bool()) Refuse(key, "true or false");
  return BoolOr((*this)[key], fallback);
}

void ConfigReader::Refuse(std::string_view key, std::string_view expected) {
  const json::value& value = (*this)[key];
  status_.Update(InvalidArgument("\"{}\" is {}, but must be {}", key,
                                 value.is_null() ? "missing" : WriteJson(value), expected));
}

}  // namespace lockstep::compute
