#include "compute_service/engine/speculation/json_layout.h"

#include <utility>

namespace lockstep::compute {
namespace {

// These limits keep a JsonLayout cheap to copy, whatever the text.
constexpr size_t kMaxWordSizeBytes = 64;
constexpr size_t kMaxGapSizeBytes = 64;
constexpr size_t kMaxDepth = 64;

}  // namespace

bool IsJsonSpace(char byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }

bool IsInScalar(char byte) {
  return !IsJsonSpace(byte) && std::string_view("{}[],:\"").find(byte) == std::string_view::npos;
}

void JsonLayout::Take(char byte) {
  const bool is_quoted = strings_.is_in_string();
  strings_.Take(byte);
  if (is_quoted ? strings_.is_in_string() : state_ == State::kScalar && IsInScalar(byte)) {
    if (word_.size() == kMaxWordSizeBytes) word_.erase(0, 1);
    word_ += byte;
    return;
  }
  state_ = State::kBetween;
  if (is_quoted) return;
  if (IsJsonSpace(byte)) {
    if (gap_.size() < kMaxGapSizeBytes) gap_ += byte;
    return;
  }
  Learn();
  word_.clear();
  if (byte == '"') {
    const bool is_key = is_open() && containers_.back().is_object && last_mark_ != ':';
    state_ = is_key ? State::kKey : State::kString;
  } else if (IsInScalar(byte)) {
    state_ = State::kScalar;
    word_ = byte;
  } else if ((byte == '{' || byte == '[') && containers_.size() < kMaxDepth) {
    containers_.push_back({.is_object = byte == '{'});
  } else if ((byte == '}' || byte == ']') && is_open()) {
    containers_.pop_back();
  }
  last_mark_ = byte;
}

void JsonLayout::Learn() {
  const std::string gap = std::exchange(gap_, {});
  if (!is_open()) return;
  const size_t line = gap.rfind('\n');
  const bool has_line = line != std::string::npos;
  if (last_mark_ == ':') after_colon_ = gap;
  if (last_mark_ == ',' && !has_line) after_comma_ = gap;
  if (last_mark_ != '{' && last_mark_ != '[') return;
  containers_.back().has_lines = has_line;
  if (containers_.size() == 1) {
    indent_ = has_line ? gap.substr(line + 1) : "";
  } else if (last_mark_ == '[') {
    arrays_have_lines_ = has_line;
  }
}

std::string JsonLayout::NewLine(size_t depth) const {
  std::string gap = "\n";
  for (size_t level = 0; level < depth; ++level) gap += indent_.value_or("  ");
  return gap;
}

JsonLayout::Gap JsonLayout::WholeGapBefore(char next) const {
  if (!is_open() || next == ',' || next == ':') return {};
  const size_t depth = containers_.size();
  const bool has_lines = containers_.back().has_lines;
  if (next == '}' || next == ']') return {has_lines ? NewLine(depth - 1) : ""};
  if (last_mark_ == ':') return {after_colon_};
  if (last_mark_ == ',') return {has_lines ? NewLine(depth) : after_comma_};
  if (depth == 1) return {NewLine(1), false};
  const bool opens_lines =
      containers_[0].has_lines && (last_mark_ == '{' || arrays_have_lines_.value_or(next == '{'));
  return {opens_lines ? NewLine(depth) : "", last_mark_ == '{' || arrays_have_lines_.has_value()};
}

JsonLayout::Gap JsonLayout::GapBefore(char next) const {
  Gap gap = WholeGapBefore(next);
  if (gap_.empty()) return gap;
  if (gap.bytes.starts_with(gap_) && gap.has_precedent) return {gap.bytes.substr(gap_.size())};
  // Tokenizers leave an indent's last space to the token after it.
  return {gap_.size() > 1 && gap_.back() == ' ' ? " " : ""};
}

}  // namespace lockstep::compute
