#include "common/base/json.h"

#include <algorithm>
#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value_stack.hpp>
#include <charconv>
#include <cmath>

#include "common/base/file.h"
#include "common/base/utf8.h"

namespace lockstep {
namespace {

constexpr size_t kMaxJsonFileSizeBytes = size_t{256} << 20;

// Boost's parser calls these members by name. The whole text arrives at once, so a number is
// never split; a string with escapes is.
struct ValueBuilder {
  using Code = boost::system::error_code;
  using Text = json::string_view;

  static constexpr size_t max_object_size = json::object::max_size();
  static constexpr size_t max_array_size = json::array::max_size();
  static constexpr size_t max_key_size = json::string::max_size();
  static constexpr size_t max_string_size = json::string::max_size();

  bool on_document_begin(Code&) { return stack.reset(), true; }
  bool on_document_end(Code&) { return true; }
  bool on_object_begin(Code&) { return true; }
  bool on_object_end(size_t count, Code&) { return stack.push_object(count), true; }
  bool on_array_begin(Code&) { return true; }
  bool on_array_end(size_t count, Code&) { return stack.push_array(count), true; }
  bool on_key_part(Text part, size_t, Code&) { return stack.push_chars(part), true; }
  bool on_key(Text last, size_t, Code&) { return stack.push_key(last), true; }
  bool on_string_part(Text part, size_t, Code&) { return stack.push_chars(part), true; }
  bool on_string(Text last, size_t, Code&) { return stack.push_string(last), true; }
  bool on_number_part(Text, Code&) { return true; }
  bool on_int64(int64_t number, Text, Code&) { return stack.push_int64(number), true; }
  bool on_uint64(uint64_t number, Text, Code&) { return stack.push_uint64(number), true; }
  bool on_double(double number, Text text, Code&) {
    std::from_chars(text.begin(), text.end(), number);  // Out of range keeps Boost's 0 or infinity.
    if (std::isinf(number) || (text.find_first_of(".eE") == Text::npos && text != "-0"))
      huge_number = text;
    return stack.push_double(number), true;
  }
  bool on_bool(bool value, Code&) { return stack.push_bool(value), true; }
  bool on_null(Code&) { return stack.push_null(), true; }
  bool on_comment_part(Text, Code&) { return true; }
  bool on_comment(Text, Code&) { return true; }

  json::value_stack stack;
  std::string huge_number;  // The last one, if there was any.
};

void AppendJson(const json::value& value, std::string& out) {
  const char* separator = "";
  if (value.is_object()) {
    out += '{';
    for (const auto& member : value.get_object()) {
      out += std::exchange(separator, ",") + json::serialize(member.key()) + ':';
      AppendJson(member.value(), out);
    }
    out += '}';
  } else if (value.is_array()) {
    out += '[';
    for (const json::value& item : value.get_array()) {
      out += std::exchange(separator, ",");
      AppendJson(item, out);
    }
    out += ']';
  } else if (value.is_double()) {
    const std::string text =
        std::isfinite(value.get_double()) ? fmt::format("{}", value.get_double()) : "null";
    out += text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
  } else {
    out += json::serialize(value);
  }
}

}  // namespace

absl::StatusOr<json::value> ParseJson(std::string_view text, int max_depth,
                                      HugeNumbers huge_numbers) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  json::parse_options options;
  options.max_depth = max_depth;
  json::basic_parser<ValueBuilder> parser(options);
  boost::system::error_code code;
  const size_t read = parser.write_some(false, text.data(), text.size(), code);
  if (const std::string& huge = parser.handler().huge_number;
      huge_numbers == HugeNumbers::kRefuse && !huge.empty()) {
    return InvalidArgument(
        "the number {:.40} is too large to be kept exactly; put it, or the schema that holds it, "
        "in a string",
        huge);
  }
  if (!code && read == text.size()) return parser.handler().stack.release();
  RETURN_IF_ERROR(CheckUtf8(text));
  const std::string place = LineAndColumn(text, read);
  if (code == json::error::too_deep) {
    return InvalidArgument("{}: JSON nested deeper than the limit of {}", place, max_depth);
  }
  if (read == text.size()) return InvalidArgument("{}: the JSON ends too soon", place);
  const std::string_view rest = text.substr(read, 20);
  return InvalidArgument("{}: {} at `{}`", place, code ? "invalid JSON" : "text after the JSON",
                         ReplaceInvalidUtf8(rest.substr(0, rest.find_first_of("\r\n"))));
}

std::string ReplaceLoneSurrogates(std::string json_text) {
  constexpr size_t kEscapeSize = 6;
  const auto unit_at = [&](size_t at) {
    uint16_t unit = 0;
    if (at + kEscapeSize <= json_text.size() && json_text.compare(at, 2, "\\u") == 0)
      std::from_chars(&json_text[at + 2], &json_text[at + kEscapeSize], unit, 16);
    return unit;
  };
  for (size_t at = json_text.find('\\'); at != std::string::npos;
       at = json_text.find('\\', at + 2)) {
    if ((unit_at(at) & 0xFC00) == 0xD800 && (unit_at(at + kEscapeSize) & 0xFC00) == 0xDC00) {
      at += kEscapeSize;
    } else if (IsSurrogate(unit_at(at))) {
      json_text.replace(at, kEscapeSize, "\\ufffd");
    }
  }
  return json_text;
}

absl::StatusOr<json::object> ReadJsonObject(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, kMaxJsonFileSizeBytes));
  ASSIGN_OR_RETURN(json::value value, At(path.string(), ParseJson(text)));
  if (!value.is_object()) return InvalidArgument("{}: expected a JSON object", path.string());
  return std::move(value.get_object());
}

std::string WriteJson(const json::value& value) {
  std::string out;
  AppendJson(value, out);
  return out;
}

bool IsJsonNumber(std::string_view text) {
  const auto take = [&](std::string_view bytes, size_t max_count) {
    const size_t count = std::min({text.find_first_not_of(bytes), text.size(), max_count});
    text.remove_prefix(count);
    return count > 0;
  };
  const auto take_digits = [&] { return take("0123456789", text.size()); };
  take("-", 1);
  if (!take("0", 1) && !take_digits()) return false;
  if (take(".", 1) && !take_digits()) return false;
  if (!take("eE", 1)) return text.empty();
  take("+-", 1);
  return take_digits() && text.empty();
}

const json::value* Find(const json::object& object, std::string_view key) {
  const json::value* value = object.if_contains(key);
  return value == nullptr || value->is_null() ? nullptr : value;
}

}  // namespace lockstep
