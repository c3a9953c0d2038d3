#include "compute_service/engine/speculation/json_draft.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"

namespace lockstep::compute {
namespace {

using Place = JsonLayout::Place;
constexpr size_t kNone = std::string_view::npos;
constexpr size_t kMaxTextSizeBytes = 96;
constexpr size_t kNeedleSizeBytes = 4;
// A value of so many words is running text, which is copied to the end of its sentence.
constexpr int kRunningWordCount = 4;

bool IsDigit(char byte) { return absl::ascii_isdigit(byte); }
bool IsInWord(char byte) { return absl::ascii_isalnum(byte) || (byte & 0x80) != 0; }
bool IsLower(char byte) { return absl::ascii_islower(byte); }
bool IsAmong(char byte, std::string_view bytes) { return bytes.find(byte) != kNone; }

size_t SizeOfNumber(std::string_view rest) {
  size_t size = 0;
  const auto is_digit = [&](size_t i) { return i < rest.size() && IsDigit(rest[i]); };
  while (is_digit(size) || (is_digit(size + 1) && rest[size] == '.')) ++size;
  return size;
}

// A name ends before a word in lower case, and a short phrase with its word.
size_t SizeOfString(std::string_view word, std::string_view rest) {
  const bool is_running = std::ranges::count(word, ' ') >= kRunningWordCount - 1;
  const bool is_name = !IsLower(word[0]);
  for (size_t size = 0; size < rest.size(); ++size) {
    const char byte = rest[size];
    const char next = size + 1 < rest.size() ? rest[size + 1] : ' ';
    if (IsAmong(byte, "\"\\\n\r\t")) return size;
    if (IsAmong(byte, is_running ? ".!?" : ".!?,;:)") && !IsInWord(next)) return size;
    if (byte == ' ' && !is_running && !(is_name && IsInWord(next) && !IsLower(next))) return size;
  }
  return rest.size();
}

// What is left of an ending once the value in hand has been written in another way.
std::string_view AfterValue(std::string_view ending, Place place) {
  if (place == Place::kScalar) return {std::ranges::find_if_not(ending, IsInScalar), ending.end()};
  return ending.substr(std::min(ending.find('"'), ending.size()));
}

}  // namespace

void JsonDraft::Take(std::string_view bytes) {
  std::string_view ending = ending_;
  for (const char byte : bytes) {
    const Place before = layout_.place();
    layout_.Take(byte);
    const Place place = layout_.place();
    if (before != Place::kKey && before != Place::kBetween && place == Place::kBetween) {
      last_value_end_ = last_found_;
    }
    if (place == Place::kScalar) {
      // Only a number or a word stands in for a number or a word.
      const bool fits = before == Place::kScalar || (!ending.empty() && IsInScalar(ending[0]));
      ending = !fits ? "" : ending.starts_with(byte) ? ending.substr(1) : AfterValue(ending, place);
    } else if (before == Place::kString && place == before && ending.starts_with('"')) {
      continue;
    } else if (ending.starts_with(byte)) {
      ending.remove_prefix(1);
    } else if (place != Place::kBetween || !IsJsonSpace(byte)) {
      ending = "";
    }
  }
  ending_ = std::string(ending);
}

size_t JsonDraft::Find(std::string_view word, bool is_number) const {
  const std::string_view needle =
      word.substr(word.size() - std::min(word.size(), kNeedleSizeBytes));
  size_t best_end = kNone;
  size_t best_score = 0;
  for (size_t at = source_.find(needle); at != kNone; at = source_.find(needle, at + 1)) {
    const size_t end = at + needle.size();
    size_t size = needle.size();
    while (size < std::min(word.size(), end) &&
           source_[end - size - 1] == word[word.size() - size - 1]) {
      ++size;
    }
    const char before = size == end ? ' ' : source_[end - size - 1];
    const bool is_whole = size == word.size() && !(is_number ? IsDigit(before) : IsInWord(before));
    if (!is_whole && (is_number || size < kNeedleSizeBytes)) continue;
    // Of equal ones the first after the last value wins, or else the last.
    const size_t score = size + (is_whole ? 1 : 0);
    if (score > best_score || (score == best_score && best_end <= last_value_end_)) {
      best_end = end;
      best_score = score;
    }
  }
  return best_end;
}

Ground JsonDraft::AddValue(JsonLayout& layout, DraftText& text) {
  const bool is_number = layout.place() == Place::kScalar;
  const size_t end = Find(layout.word(), is_number);
  if (end == kNone) return Ground::kBlindEnd;
  last_found_ = end;
  const std::string_view rest = std::string_view(source_).substr(end, kMaxTextSizeBytes);
  const std::string_view part =
      rest.substr(0, is_number ? SizeOfNumber(rest) : SizeOfString(layout.word(), rest));
  text.Add(part, Ground::kValue);
  layout.Take(part);
  return Ground::kValueEnd;
}

void JsonDraft::Extend(DraftText& text) {
  JsonLayout layout = layout_;
  layout.Take(text.bytes);
  std::string_view ending = ending_;
  ending = ending.starts_with(text.bytes) ? ending.substr(text.bytes.size()) : "";

  Ground ground = Ground::kLayout;
  const Place place = layout.place();
  const bool is_literal = place == Place::kScalar && IsLower(layout.word()[0]);
  if (place == Place::kString || (place == Place::kScalar && !is_literal)) {
    if (layout.word().empty()) return;
    ground = AddValue(layout, text);
    ending = AfterValue(ending, place);
  }
  const auto add = [&](std::string_view part, Ground own) {
    text.Add(part, own);
    layout.Take(part);
  };
  for (const char byte : ending) {
    if (text.bytes.size() >= kMaxTextSizeBytes) return;
    const bool is_between = layout.place() == Place::kBetween ||
                            (layout.place() == Place::kScalar && !IsInScalar(byte));
    if (is_between) {
      if (IsJsonSpace(byte)) continue;
      // An ending leaves a container empty where it can, and the model seldom does.
      if (IsAmong(byte, "]}") && IsAmong(layout.last_mark(), "[{")) return;
      if (byte == ']' || IsLower(byte)) ground = std::max(ground, Ground::kTossUp);
      const JsonLayout::Gap gap = layout.GapBefore(byte);
      add(gap.bytes, gap.has_precedent ? ground : Ground::kTossUp);
      if (IsInScalar(byte) && !IsLower(byte)) return;
      if (!gap.bytes.empty() && !IsLower(byte)) ground = Ground::kLayout;
    }
    add({&byte, 1}, std::exchange(ground, Ground::kLayout));
    if (layout.place() == Place::kString) return;
  }
}

}  // namespace lockstep::compute
