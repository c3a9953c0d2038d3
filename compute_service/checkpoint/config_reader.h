// Reads the settings of a config.json. After an error it returns harmless values and keeps the
// first error, so that a family's settings can be read as a plain list. Null counts as absent.

#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "common/base/json_access.h"

namespace lockstep::compute {

class ConfigReader {
 public:
  // Both must outlive the reader. The first error goes into `status`.
  ConfigReader(const json::value& object, absl::Status& status)
      : object_(object), status_(status) {}

  const json::value& operator[](std::string_view key) const { return Member(object_, key); }
  // Whether the key is there at all, even with null.
  bool Contains(std::string_view key) const { return object_.as_object().contains(key); }
  // A reader of the object under that key, which shares this one's status.
  ConfigReader Within(std::string_view key) const { return {(*this)[key], status_}; }

  // Without a fallback, a setting is required.
  int Count(std::string_view key, int max, std::optional<int> fallback = {}, int min = 1);
  double Positive(std::string_view key, std::optional<double> fallback = {});
  // A list of exactly `count` positive numbers.
  std::vector<float> Positives(std::string_view key, int count);
  bool Flag(std::string_view key, bool fallback = false);

  // Records that the setting is not what `expected` describes.
  void Refuse(std::string_view key, std::string_view expected);
  void Fail(const absl::Status& error) { status_.Update(error); }

 private:
  const json::value& object_;
  absl::Status& status_;
};

}  // namespace lockstep::compute
