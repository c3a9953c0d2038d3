#include "compute_service/chat/tool_reader.h"

#include <algorithm>
#include <utility>

namespace lockstep::compute {
namespace {

// So much white space before a call is left out of the text.
constexpr size_t kMaxHeldSpaceCount = 8;

}  // namespace

ToolReader::Parts ToolReader::Read(TokenId token, std::string_view text) {
  Parts parts;
  for (const char byte : text) Take(byte, parts);
  for (const auto& [name, control] : syntax_.control_tokens) {
    if (control == token) TakeControl(name, parts);
  }
  if (place_ == Place::kText) SettleText(parts);
  return parts;
}

std::string ToolReader::TakeRest() {
  return place_ == Place::kText ? std::exchange(held_, "") : "";
}

void ToolReader::Take(char byte, Parts& parts) {
  const bool is_harmony = syntax_.style == CallStyle::kHarmony;
  if (place_ == Place::kStart && !is_harmony && held_.empty()) {
    if (!has_answer_schema_) place_ = Place::kText;
    if (has_answer_schema_ && syntax_.style == CallStyle::kTags && byte != '<')
      place_ = Place::kAnswer;
  }
  if (place_ != Place::kAnswer && place_ != Place::kArguments) {
    held_ += byte;
    return ReadSyntax(parts);
  }
  if (!is_harmony && !IsInValue(byte)) {
    place_ = Place::kBetween;
  } else if (place_ == Place::kAnswer) {
    parts.text += byte;
  } else {
    if (parts.calls.empty()) parts.calls.push_back({.index = call_count_ - 1});
    parts.calls.back().arguments += byte;
  }
}

// Those of the reasoning come while nothing is held, and are passed over.
void ToolReader::TakeControl(std::string_view name, Parts& parts) {
  if (place_ == Place::kAnswer || place_ == Place::kArguments) {
    place_ = Place::kBetween;
  } else if (!held_.empty() || name == syntax_.opener) {
    if (place_ == Place::kStart && name == syntax_.opener) place_ = Place::kText;
    held_ += name;
    ReadSyntax(parts);
  }
}

void ToolReader::ReadSyntax(Parts& parts) {
  const auto take = [&](std::string_view part, Place next) {
    if (part.empty() || !held_.ends_with(part)) return false;
    held_.resize(held_.size() - part.size());
    place_ = next;
    return true;
  };
  const Place before = place_;
  if (syntax_.max_opener_gap_bytes > 0 && held_.ends_with(syntax_.opener.back())) {
    const auto [start, opener] = FindOpenerStart();
    if (opener == syntax_.opener) held_.replace(start, std::string::npos, opener);
  }
  if (before == Place::kName) {
    if (!take(syntax_.after_name, Place::kArguments)) return;
    parts.calls.push_back({call_count_++, held_.substr(syntax_.before_name.size())});
  } else if (take(syntax_.opener, Place::kName)) {
    if (before == Place::kText) parts.text += held_.substr(0, held_.find_last_not_of(" \n") + 1);
  } else if (before != Place::kStart ||
             !(take(syntax_.before_answer, Place::kAnswer) ||
               take(kHarmonyAnswer, Place::kAnswer) || take(kHarmonyPreamble, Place::kAnswer))) {
    return;
  }
  held_.clear();
}

std::pair<size_t, std::string> ToolReader::FindOpenerStart() const {
  const size_t start = held_.rfind(syntax_.opener[0]);
  if (start == std::string::npos) return {held_.size(), ""};
  std::string rest = held_.substr(start);
  const size_t gap_size = std::min(rest.find_first_not_of(" \t\r\n", 1), rest.size()) - 1;
  rest.erase(1, std::min<size_t>(gap_size, syntax_.max_opener_gap_bytes));
  if (!syntax_.opener.starts_with(rest)) return {held_.size(), ""};
  return {start, rest};
}

void ToolReader::SettleText(Parts& parts) {
  size_t size = FindOpenerStart().first;
  const size_t least = size - std::min(size, kMaxHeldSpaceCount);
  while (size > least && (held_[size - 1] == ' ' || held_[size - 1] == '\n')) --size;
  parts.text += held_.substr(0, size);
  held_.erase(0, size);
}

bool ToolReader::IsInValue(char byte) {
  if (is_in_string_) {
    is_in_string_ = is_escaped_ || byte != '"';
    is_escaped_ = !is_escaped_ && byte == '\\';
    return true;
  }
  is_in_string_ = byte == '"';
  if (byte == '}' && depth_ == 0) return false;
  depth_ += byte == '{' ? 1 : byte == '}' ? -1 : 0;
  return true;
}

}  // namespace lockstep::compute
