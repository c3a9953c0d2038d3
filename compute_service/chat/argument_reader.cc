#include "compute_service/chat/argument_reader.h"

#include <algorithm>
#include <utility>

#include "common/base/json.h"
#include "common/base/json_string_tracker.h"
#include "common/tokens/vocabulary.h"

namespace lockstep::compute {
namespace {

// Appends a byte of a JSON string's content.
void AppendEscaped(char byte, std::string& json) {
  if (byte != '"' && byte != '\\' && static_cast<uint8_t>(byte) >= ' ') return json.push_back(byte);
  const std::string quoted = WriteJson(json::string(1, byte));
  json.append(quoted, 1, quoted.size() - 2);
}

// Copies an object or an array.
class JsonReader final : public ArgumentReader {
 public:
  bool Take(char byte, std::string& json) override {
    json += byte;
    if (strings_.Take(byte)) return false;
    if (byte == '{' || byte == '[') ++depth_;
    if (byte == '}' || byte == ']') --depth_;
    return depth_ == 0;
  }

 private:
  JsonStringTracker strings_;
  int depth_ = 0;
};

// Gemma's notation and Python's differ from JSON only in their keys, quotes and words.
class BracketReader final : public ArgumentReader {
 public:
  explicit BracketReader(bool is_python) : is_python_(is_python) {}

  bool Take(char byte, std::string& json) override {
    if (quote_ != 0) {
      TakeInString(byte, json);
    } else if (skipped_count_ > 0) {
      --skipped_count_;
    } else if (byte != ' ' && byte != '\n' && byte != '\t' && byte != '\r') {
      TakeOutsideString(byte, json);
    }
    return open_.empty();
  }

 private:
  // A key without quotes is read as a string that its colon or equals sign closes.
  char end_of_bare_key() const { return is_python_ ? '=' : ':'; }

  void TakeInString(char byte, std::string& json) {
    if (std::exchange(is_escaped_, false)) {
      if (byte != '\'') json += '\\';
      json += byte;
    } else if (byte == quote_) {
      json += std::exchange(quote_, 0) == end_of_bare_key() ? "\": " : "\"";
    } else if (byte == '\\' && (quote_ == '"' || quote_ == '\'')) {
      is_escaped_ = true;
    } else {
      AppendEscaped(byte, json);
    }
  }

  void TakeOutsideString(char byte, std::string& json) {
    const bool is_at_key = std::exchange(is_at_key_, false);
    if (byte == '"' || byte == '\'' || byte == kStringDelimiterByte[0]) {
      quote_ = byte;
      json += '"';
    } else if (byte == '}' || byte == ')' || (byte == ']' && !is_at_key)) {
      open_.pop_back();
      json += byte == ']' ? ']' : '}';
    } else if (is_at_key) {
      quote_ = end_of_bare_key();
      json += '"';
      AppendEscaped(byte, json);
    } else if (byte == '{' || byte == '(' || byte == '[' || byte == ',') {
      if (byte != ',') open_ += byte;
      json += byte == ',' ? ", " : byte == '[' ? "[" : "{";
      is_at_key_ = open_.back() == (is_python_ ? '(' : '{');
    } else if (byte == ':' || byte == '=') {
      json += ": ";
    } else if (byte == 'N') {
      json += "null";
      skipped_count_ = 3;  // The rest of `None`.
    } else {
      json += byte == 'T' ? 't' : byte == 'F' ? 'f' : byte;
    }
  }

  const bool is_python_;
  std::string open_;  // The brackets that are open.
  char quote_ = 0;    // The byte that ends the current string.
  bool is_escaped_ = false;
  bool is_at_key_ = false;  // A key without quotes may start here.
  int skipped_count_ = 0;
};

class TaggedReader final : public ArgumentReader {
 public:
  explicit TaggedReader(ArgumentTypes types) : types_(std::move(types)) {}

  bool Take(char byte, std::string& json) override {
    if (state_ == State::kValue && held_.empty() &&
        ((byte == '[' && type_.array) || (byte == '{' && type_.object))) {
      state_ = State::kContainer;
    }
    if (state_ == State::kContainer) {
      if (container_.Take(byte, json)) state_ = State::kTags;
      return false;
    }
    held_ += byte;
    if (state_ == State::kTags) return ReadTags(json);
    ReadValue(json);
    return false;
  }

 private:
  enum class State { kTags, kValue, kString, kContainer };

  static constexpr std::string_view kKeyStart = "<parameter=";
  static constexpr std::string_view kKeyEnd = ">\n";
  static constexpr std::string_view kValueEnd = "\n</parameter>";

  bool ReadTags(std::string& json) {
    const size_t tag = held_.find(kKeyStart);
    if (tag == std::string::npos) {
      if (!held_.ends_with("</function>")) return false;
      json += has_keys_ ? "}" : "{}";
      return true;
    }
    if (!held_.ends_with(kKeyEnd)) return false;
    const size_t start = tag + kKeyStart.size();
    std::string key = held_.substr(start, held_.size() - kKeyEnd.size() - start);
    if (const auto quoted = ParseJson(key);
        key.starts_with('"') && quoted.ok() && quoted->is_string()) {
      key = std::string(quoted->get_string());
    }
    json += std::exchange(has_keys_, true) ? ", " : "{";
    json += WriteJson(json::string(key)) + ": ";
    type_ = types_.contains(key) ? types_[key] : types_[std::nullopt];
    state_ = State::kValue;
    held_.clear();
    return false;
  }

  // Returns the JSON of a whole value, unless that is a string.
  std::optional<std::string_view> AsScalar(std::string_view value) const {
    if (type_.null && (value == "null" || value == "None")) return "null";
    if (type_.boolean && (value == "true" || value == "True")) return "true";
    if (type_.boolean && (value == "false" || value == "False")) return "false";
    if (type_.number && IsJsonNumber(value)) return value;
    return std::nullopt;
  }

  bool MayBecomeScalar(std::string_view start) const {
    constexpr size_t kLongestWordSize = 5;
    return start.size() <= kLongestWordSize ||
           (type_.number && start.find_first_not_of("0123456789+-.eE") == std::string_view::npos);
  }

  void ReadValue(std::string& json) {
    // What may be the start of the closing tag is held back.
    size_t size = std::min(held_.rfind('\n'), held_.size());
    if (!kValueEnd.starts_with(std::string_view(held_).substr(size))) size = held_.size();
    const bool has_ended = held_.ends_with(kValueEnd);
    const std::string_view value(held_.data(), size);
    if (state_ == State::kValue) {
      if (!has_ended && MayBecomeScalar(value)) return;
      if (const std::optional<std::string_view> scalar =
              has_ended ? AsScalar(value) : std::nullopt) {
        json += *scalar;
      } else {
        json += '"';
        state_ = State::kString;
      }
    }
    if (state_ == State::kString) {
      for (const char byte : value) AppendEscaped(byte, json);
      if (has_ended) json += '"';
    }
    held_.erase(0, has_ended ? held_.size() : size);
    if (has_ended) state_ = State::kTags;
  }

  ArgumentTypes types_;
  State state_ = State::kTags;
  std::string held_;
  bool has_keys_ = false;
  OtherTypes type_;  // Of the current value.
  JsonReader container_;
};

}  // namespace

std::unique_ptr<ArgumentReader> ArgumentReader::Create(ArgumentNotation notation,
                                                       ArgumentTypes types) {
  if (notation == ArgumentNotation::kJson) return std::make_unique<JsonReader>();
  if (notation == ArgumentNotation::kTagged)
    return std::make_unique<TaggedReader>(std::move(types));
  return std::make_unique<BracketReader>(notation == ArgumentNotation::kPython);
}

char ArgumentReader::FirstByteOf(ArgumentNotation notation) {
  if (notation == ArgumentNotation::kTagged) return '>';
  return notation == ArgumentNotation::kPython ? '(' : '{';
}

}  // namespace lockstep::compute
