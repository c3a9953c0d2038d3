// JSON in and out, as Boost.JSON values. Objects keep their key order.

#pragma once

#include <boost/json/value.hpp>
#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/status.h"

namespace lockstep {

namespace json = boost::json;

inline constexpr int kDefaultMaxJsonDepth = 256;

// An integer past 64 bits, or any number past a double's range.
enum class HugeNumbers { kRound, kRefuse };

// Parses strict JSON after an optional byte order mark. An error gives its line and column.
// Doubles are rounded correctly, which Boost's own parser does not promise before 1.83.
absl::StatusOr<json::value> ParseJson(std::string_view text, int max_depth = kDefaultMaxJsonDepth,
                                      HugeNumbers huge_numbers = HugeNumbers::kRound);

// Rewrites each escape for half a surrogate pair as U+FFFD, which keeps every byte offset.
// JavaScript writes such an escape when a string was cut in the middle of an emoji.
std::string ReplaceLoneSurrogates(std::string json_text);

// Reads a file whose value must be an object. An error names the path.
absl::StatusOr<json::object> ReadJsonObject(const std::filesystem::path& path);

// One line, with numbers in their shortest form that reads back the same; a double stays one, as
// in `1.0`. Infinities and NaN become null.
std::string WriteJson(const json::value& value);

// Whether the whole text is one number, of any size.
bool IsJsonNumber(std::string_view text);

// The member of that name, or nullptr if it is absent or null.
const json::value* Find(const json::object& object, std::string_view key);

}  // namespace lockstep
