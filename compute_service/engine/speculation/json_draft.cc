#include "compute_service/engine/speculation/json_draft.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"

namespace lockstep::compute {
namespace {

using State = JsonLayout::State;
constexpr size_t kNone = std::string_view::npos;
constexpr size_t kMaxTextSizeBytes = 96;
constexpr size_t kNeedleSizeBytes = 4;
// A value with this many words is treated as prose, and is copied up to the end of its sentence.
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

// Guesses how many bytes of `rest` belong to the string that begins with `word`. A capitalized name
// ends before the next lower-case word, and a short phrase ends with the current word.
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

// Skips the ending's own version of the current value, which the output has written differently.
std::string_view AfterValue(std::string_view ending, State state) {
  if (state == State::kScalar) return {std::ranges::find_if_not(ending, IsInScalar), ending.end()};
  return ending.substr(std::min(ending.find('"'), ending.size()));
}

}  // namespace

void JsonDraft::Take(std::string_view bytes) {
  std::string_view ending = ending_;
  for (const char byte : bytes) {
    const State before = layout_.state();
    layout_.Take(byte);
    const State state = layout_.state();
    if (before != State::kKey && before != State::kBetween && state == State::kBetween) {
      last_value_end_ = last_found_;
    }
    if (state == State::kScalar) {
      // The ending stays usable only if it also has a number or a literal at this point.
      const bool fits = before == State::kScalar || (!ending.empty() && IsInScalar(ending[0]));
      ending = !fits ? "" : ending.starts_with(byte) ? ending.substr(1) : AfterValue(ending, state);
    } else if (before == State::kString && state == before && ending.starts_with('"')) {
      continue;
    } else if (ending.starts_with(byte)) {
      ending.remove_prefix(1);
    } else if (state != State::kBetween || !IsJsonSpace(byte)) {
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
  for (size_t at = prompt_text_.find(needle); at != kNone; at = prompt_text_.find(needle, at + 1)) {
    const size_t end = at + needle.size();
    size_t size = needle.size();
    while (size < std::min(word.size(), end) &&
           prompt_text_[end - size - 1] == word[word.size() - size - 1]) {
      ++size;
    }
    const char before = size == end ? ' ' : prompt_text_[end - size - 1];
    const bool is_whole = size == word.size() && !(is_number ? IsDigit(before) : IsInWord(before));
    if (!is_whole && (is_number || size < kNeedleSizeBytes)) continue;
    // Among equally good matches, prefer the first after the previous value, or else the last
    // match.
    const size_t score = size + (is_whole ? 1 : 0);
    if (score > best_score || (score == best_score && best_end <= last_value_end_)) {
      best_end = end;
      best_score = score;
    }
  }
  return best_end;
}

DraftSource JsonDraft::AddValue(JsonLayout& layout, DraftText& text) {
  const bool is_number = layout.state() == State::kScalar;
  const size_t end = Find(layout.word(), is_number);
  if (end == kNone) return DraftSource::kUnseenValueEnd;
  last_found_ = end;
  const std::string_view rest = std::string_view(prompt_text_).substr(end, kMaxTextSizeBytes);
  const std::string_view part =
      rest.substr(0, is_number ? SizeOfNumber(rest) : SizeOfString(layout.word(), rest));
  text.Add(part, DraftSource::kValue);
  layout.Take(part);
  return DraftSource::kValueEnd;
}

void JsonDraft::Extend(DraftText& text) {
  JsonLayout layout = layout_;
  layout.Take(text.bytes);
  std::string_view ending = ending_;
  ending = ending.starts_with(text.bytes) ? ending.substr(text.bytes.size()) : "";

  DraftSource source = DraftSource::kLayout;
  const State state = layout.state();
  const bool is_literal = state == State::kScalar && IsLower(layout.word()[0]);
  if (state == State::kString || (state == State::kScalar && !is_literal)) {
    if (layout.word().empty()) return;
    source = AddValue(layout, text);
    ending = AfterValue(ending, state);
  }
  const auto add = [&](std::string_view part, DraftSource own) {
    text.Add(part, own);
    layout.Take(part);
  };
  for (const char byte : ending) {
    if (text.bytes.size() >= kMaxTextSizeBytes) return;
    const bool is_between = layout.state() == State::kBetween ||
                            (layout.state() == State::kScalar && !IsInScalar(byte));
    if (is_between) {
      if (IsJsonSpace(byte)) continue;
      // An ending leaves a container empty where it can, but the model seldom does, so stop here.
      if (IsAmong(byte, "]}") && IsAmong(layout.last_mark(), "[{")) return;
      if (byte == ']' || IsLower(byte)) source = std::max(source, DraftSource::kUncertainLayout);
      const JsonLayout::Gap gap = layout.GapBefore(byte);
      add(gap.bytes, gap.has_precedent ? source : DraftSource::kUncertainLayout);
      if (IsInScalar(byte) && !IsLower(byte)) return;
      if (!gap.bytes.empty() && !IsLower(byte)) source = DraftSource::kLayout;
    }
    add({&byte, 1}, std::exchange(source, DraftSource::kLayout));
    if (layout.state() == State::kString) return;
  }
}

}  // namespace lockstep::compute
