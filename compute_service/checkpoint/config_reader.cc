#include "compute_service/checkpoint/config_reader.h"

#include <algorithm>

namespace lockstep::compute {
namespace {

bool IsPositive(const json::value& value) {
  const double number = value.is_number() ? value.to_number<double>() : 0;
  return number >= 1e-30 && number <= 1e30;
}

}  // namespace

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
  if (IsPositive(value)) return value.to_number<double>();
  Refuse(key, "a positive number");
  return 1;
}

std::vector<float> ConfigReader::Positives(std::string_view key, int count) {
  std::vector<float> numbers;
  for (const json::value& item : ItemsOf((*this)[key])) {
    numbers.push_back(IsPositive(item) ? static_cast<float>(item.to_number<double>()) : 0);
  }
  if (std::ssize(numbers) == count && std::ranges::count(numbers, 0.f) == 0) return numbers;
  Fail(InvalidArgument("\"{}\" must be a list of {} positive numbers", key, count));
  numbers.assign(count, 1);
  return numbers;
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
