#include "compute_service/chat/tool_call_parser.h"

#include <algorithm>
#include <utility>

#include "common/base/json_string_tracker.h"

namespace lockstep::compute {
namespace {

// Up to this much white space before a call is left out of the text.
constexpr size_t kMaxHeldSpaceCount = 8;

class JsonCallParser final : public ToolCallParser {
 public:
  JsonCallParser(const CallSyntax& syntax, bool has_answer_schema)
      : syntax_(syntax), has_answer_schema_(has_answer_schema) {}

  Parts Read(TokenId token, std::string_view text) override;
  bool is_in_call() const override { return state_ == State::kName || state_ == State::kArguments; }
  std::string TakeRest() override;

 private:
  enum class State { kStart, kText, kAnswer, kName, kArguments, kBetween };

  void Take(char byte, Parts& parts);
  void TakeControl(std::string_view name, Parts& parts);
  // Changes state if the held-back text ends in a part of the call syntax.
  void ReadSyntax(Parts& parts);
  // If the held text ends in the start of an opener, returns where that begins, and that start
  // without its white space. Otherwise it returns the held text's size.
  std::pair<size_t, std::string> FindOpenerStart() const;
  void SettleText(Parts& parts);
  // Tracks the nesting of a JSON value. Returns false if the byte is a brace of something that
  // encloses the value.
  bool IsInValue(char byte);

  const CallSyntax& syntax_;
  const bool has_answer_schema_;
  State state_ = State::kStart;
  std::string held_;
  int call_count_ = 0;

  int depth_ = 0;
  JsonStringTracker strings_;
};

JsonCallParser::Parts JsonCallParser::Read(TokenId token, std::string_view text) {
  Parts parts;
  for (const char byte : text) Take(byte, parts);
  for (const auto& [name, control] : syntax_.control_tokens) {
    if (control == token) TakeControl(name, parts);
  }
  if (state_ == State::kText) SettleText(parts);
  return parts;
}

std::string JsonCallParser::TakeRest() {
  return state_ == State::kText ? std::exchange(held_, "") : "";
}

void JsonCallParser::Take(char byte, Parts& parts) {
  if (state_ == State::kStart && !syntax_.has_headers() && held_.empty()) {
    if (!has_answer_schema_) state_ = State::kText;
    if (has_answer_schema_ && syntax_.before_answer.empty() && byte != syntax_.opener[0])
      state_ = State::kAnswer;
  }
  if (state_ != State::kAnswer && state_ != State::kArguments) {
    held_ += byte;
    return ReadSyntax(parts);
  }
  if (!syntax_.has_headers() && !IsInValue(byte)) {
    state_ = State::kBetween;
  } else if (state_ == State::kAnswer) {
    parts.text += byte;
  } else {
    if (parts.calls.empty()) parts.calls.push_back({.index = call_count_ - 1});
    parts.calls.back().arguments += byte;
  }
}

// The reasoning's control tokens come while no text is held, and are ignored.
void JsonCallParser::TakeControl(std::string_view name, Parts& parts) {
  if (state_ == State::kAnswer || state_ == State::kArguments) {
    state_ = State::kBetween;
  } else if (!held_.empty() || name == syntax_.opener) {
    if (state_ == State::kStart && name == syntax_.opener) state_ = State::kText;
    held_ += name;
    ReadSyntax(parts);
  }
}

void JsonCallParser::ReadSyntax(Parts& parts) {
  const auto take = [&](std::string_view part, State next) {
    if (part.empty() || !held_.ends_with(part)) return false;
    held_.resize(held_.size() - part.size());
    state_ = next;
    return true;
  };
  const State before = state_;
  if (syntax_.max_opener_gap_bytes > 0 && held_.ends_with(syntax_.opener.back())) {
    const auto [start, opener] = FindOpenerStart();
    if (opener == syntax_.opener) held_.replace(start, std::string::npos, opener);
  }
  if (before == State::kName) {
    if (!take(syntax_.after_name, State::kArguments)) return;
    parts.calls.push_back({call_count_++, held_.substr(syntax_.before_name.size())});
  } else if (take(syntax_.opener, State::kName)) {
    if (before == State::kText) parts.text += held_.substr(0, held_.find_last_not_of(" \n") + 1);
  } else if (before != State::kStart || !(take(syntax_.before_answer, State::kAnswer) ||
                                          take(syntax_.answer_header, State::kAnswer) ||
                                          take(syntax_.preamble_header, State::kAnswer))) {
    return;
  }
  held_.clear();
}

std::pair<size_t, std::string> JsonCallParser::FindOpenerStart() const {
  const size_t start = held_.rfind(syntax_.opener[0]);
  if (start == std::string::npos) return {held_.size(), ""};
  std::string rest = held_.substr(start);
  const size_t gap_size = std::min(rest.find_first_not_of(" \t\r\n", 1), rest.size()) - 1;
  rest.erase(1, std::min<size_t>(gap_size, syntax_.max_opener_gap_bytes));
  if (!syntax_.opener.starts_with(rest)) return {held_.size(), ""};
  return {start, rest};
}

void JsonCallParser::SettleText(Parts& parts) {
  size_t size = FindOpenerStart().first;
  const size_t least = size - std::min(size, kMaxHeldSpaceCount);
  while (size > least && (held_[size - 1] == ' ' || held_[size - 1] == '\n')) --size;
  parts.text += held_.substr(0, size);
  held_.erase(0, size);
}

bool JsonCallParser::IsInValue(char byte) {
  if (strings_.Take(byte)) return true;
  if (byte == '}' && depth_ == 0) return false;
  depth_ += byte == '{' ? 1 : byte == '}' ? -1 : 0;
  return true;
}

}  // namespace

std::unique_ptr<ToolCallParser> CreateJsonCallParser(const CallSyntax& syntax,
                                                     bool has_answer_schema) {
  return std::make_unique<JsonCallParser>(syntax, has_answer_schema);
}

}  // namespace lockstep::compute
