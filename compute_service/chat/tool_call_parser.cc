#include "compute_service/chat/tool_call_parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "common/base/json_string_tracker.h"
#include "common/tokens/vocabulary.h"
#include "compute_service/chat/tools.h"

namespace lockstep::compute {
namespace {

// Up to this much white space before a call is left out of the text.
constexpr size_t kMaxHeldSpaceCount = 8;

class CallParser final : public ToolCallParser {
 public:
  CallParser(const CallSyntax& syntax, bool has_answer_schema, ArgumentTypesByTool types)
      : syntax_(syntax),
        has_answer_schema_(has_answer_schema),
        types_(std::move(types)),
        starts_(syntax.other_starts) {
    starts_.insert(starts_.begin(), syntax.opener);
  }

  Parts Read(TokenId token, std::string_view text) override;
  bool is_in_call() const override;
  std::string TakeRest() override;

 private:
  // Calls may follow kText, but not kFinalText. kSyntax is what lies around the arguments.
  enum class State { kStart, kText, kFinalText, kAnswer, kSyntax, kArguments };

  void Take(char byte, Parts& parts);
  void TakeControl(std::string_view name, Parts& parts);
  void TakeInArguments(char byte, Parts& parts);
  // These change state if the held-back text ends in a part of the call syntax.
  void ReadStart(Parts& parts);
  bool ReadOpener(Parts& parts);
  void ReadName(Parts& parts);
  // If the held text ends in what may begin a call, returns where that begins, and that part
  // without its white space. Otherwise it returns the held text's size.
  std::pair<size_t, std::string> FindCallStart() const;
  bool MayBeginCall(std::string_view text) const;
  void SettleText(Parts& parts);
  // Tracks the nesting of the answer. Returns false if the byte is a brace of something that
  // encloses it.
  bool IsInAnswer(char byte);

  const CallSyntax& syntax_;
  const bool has_answer_schema_;
  ArgumentTypesByTool types_;
  std::vector<std::string_view> starts_;  // The texts that begin a call.
  State state_ = State::kStart;
  std::string held_;
  int call_count_ = 0;
  std::unique_ptr<ArgumentReader> arguments_;

  int answer_depth_ = 0;
  JsonStringTracker answer_strings_;
};

CallParser::Parts CallParser::Read(TokenId token, std::string_view text) {
  Parts parts;
  for (const char byte : text) Take(byte, parts);
  for (const auto& [name, control] : syntax_.control_tokens) {
    if (control == token) TakeControl(name, parts);
  }
  if (state_ == State::kText) SettleText(parts);
  return parts;
}

bool CallParser::is_in_call() const {
  if (state_ != State::kSyntax) return state_ == State::kArguments;
  // A call lasts until a byte has followed its arguments.
  if (held_.empty()) return call_count_ > 0;
  const auto is_held = [&](std::string_view part) { return held_.find(part) != std::string::npos; };
  return std::ranges::any_of(starts_, is_held) ||
         (syntax_.is_list() &&
          is_held(fmt::format("{}{}", syntax_.separator, syntax_.before_name)));
}

std::string CallParser::TakeRest() {
  const bool is_text = state_ == State::kText ||
                       (state_ == State::kStart && syntax_.is_whole_reply && !has_answer_schema_);
  return is_text ? std::exchange(held_, "") : "";
}

void CallParser::Take(char byte, Parts& parts) {
  if (state_ == State::kStart && !syntax_.has_headers() && !has_answer_schema_ &&
      !syntax_.is_whole_reply) {
    state_ = State::kText;
  }
  if (state_ == State::kArguments) return TakeInArguments(byte, parts);
  if (state_ == State::kAnswer && !syntax_.has_headers() && !IsInAnswer(byte)) {
    state_ = State::kSyntax;
  } else if (state_ == State::kAnswer || state_ == State::kFinalText) {
    parts.text += byte;
  } else {
    held_ += byte;
    if (state_ == State::kSyntax) return ReadName(parts);
    if (!ReadOpener(parts) && state_ == State::kStart) ReadStart(parts);
  }
}

// The reasoning's control tokens come while no text is held, and are ignored.
void CallParser::TakeControl(std::string_view name, Parts& parts) {
  if (state_ == State::kArguments) {
    TakeInArguments(kStringDelimiterByte[0], parts);
  } else if (state_ == State::kAnswer) {
    state_ = State::kSyntax;
  } else if (!held_.empty() || state_ == State::kSyntax || name == syntax_.opener) {
    held_ += name;
    if (state_ == State::kSyntax) return ReadName(parts);
    if (!ReadOpener(parts) && state_ == State::kStart) ReadStart(parts);
  }
}

void CallParser::TakeInArguments(char byte, Parts& parts) {
  std::string json;
  if (arguments_->Take(byte, json)) state_ = State::kSyntax;
  if (json.empty()) return;
  if (parts.calls.empty()) parts.calls.push_back({.index = call_count_ - 1});
  parts.calls.back().arguments += json;
}

void CallParser::ReadStart(Parts& parts) {
  for (const std::string_view lead :
       {syntax_.before_answer, syntax_.answer_header, syntax_.preamble_header}) {
    if (lead.empty() || !held_.ends_with(lead)) continue;
    if (lead == syntax_.before_answer && !has_answer_schema_) continue;
    state_ = State::kAnswer;
    return held_.clear();
  }
  const bool awaits_lead =
      syntax_.has_headers() || (has_answer_schema_ && !syntax_.before_answer.empty());
  if (awaits_lead || MayBeginCall(held_)) return;
  state_ = has_answer_schema_ ? State::kAnswer : State::kFinalText;
  for (const char byte : std::exchange(held_, "")) Take(byte, parts);
}

bool CallParser::ReadOpener(Parts& parts) {
  if (syntax_.max_opener_gap_bytes > 0 && held_.ends_with(syntax_.opener.back())) {
    const auto [start, opener] = FindCallStart();
    if (opener == syntax_.opener) held_.replace(start, std::string::npos, opener);
  }
  const auto start =
      std::ranges::find_if(starts_, [&](std::string_view each) { return held_.ends_with(each); });
  if (start == starts_.end()) return false;
  held_.resize(held_.size() - start->size());
  if (state_ == State::kText) parts.text += held_.substr(0, held_.find_last_not_of(" \n") + 1);
  held_ = *start;
  state_ = State::kSyntax;
  return true;
}

void CallParser::ReadName(Parts& parts) {
  const char first_byte = ArgumentReader::FirstByteOf(syntax_.notation);
  const std::string_view end =
      syntax_.after_name.empty() ? std::string_view(&first_byte, 1) : syntax_.after_name;
  if (!held_.ends_with(end)) return;
  std::string_view before(held_.data(), held_.size() - end.size());
  if (!syntax_.id_token.empty()) before = before.substr(0, before.find(syntax_.id_token));
  std::string name;
  // The opener may itself end in bytes that a name can have.
  for (; !before.empty() && IsToolNameByte(before.back()); before.remove_suffix(1)) {
    if (before.ends_with(syntax_.opener)) break;
    name.insert(name.begin(), before.back());
  }
  const auto precedes = [&](std::string_view part) { return before.ends_with(part); };
  if (name.empty() ||
      !(precedes(syntax_.before_name) || std::ranges::any_of(syntax_.other_starts, precedes)))
    return;

  arguments_ = ArgumentReader::Create(syntax_.notation, types_[name]);
  parts.calls.push_back({call_count_++, std::move(name)});
  held_.clear();
  state_ = State::kArguments;
  if (syntax_.after_name.empty()) TakeInArguments(first_byte, parts);
}

bool CallParser::MayBeginCall(std::string_view text) const {
  const auto is_control = [&](std::string_view name) {
    return std::ranges::any_of(syntax_.control_tokens,
                               [&](const auto& each) { return each.first == name; });
  };
  return std::ranges::any_of(starts_, [&](std::string_view start) {
    return start.starts_with(text) && !is_control(start);
  });
}

std::pair<size_t, std::string> CallParser::FindCallStart() const {
  const size_t start = held_.rfind(syntax_.opener[0]);
  if (start == std::string::npos) return {held_.size(), ""};
  std::string rest = held_.substr(start);
  const size_t gap_size = std::min(rest.find_first_not_of(" \t\r\n", 1), rest.size()) - 1;
  rest.erase(1, std::min<size_t>(gap_size, syntax_.max_opener_gap_bytes));
  if (!MayBeginCall(rest)) return {held_.size(), ""};
  return {start, rest};
}

void CallParser::SettleText(Parts& parts) {
  size_t size = FindCallStart().first;
  const size_t least = size - std::min(size, kMaxHeldSpaceCount);
  while (size > least && (held_[size - 1] == ' ' || held_[size - 1] == '\n')) --size;
  parts.text += held_.substr(0, size);
  held_.erase(0, size);
}

bool CallParser::IsInAnswer(char byte) {
  if (answer_strings_.Take(byte)) return true;
  if (byte == '}' && answer_depth_ == 0) return false;
  answer_depth_ += byte == '{' ? 1 : byte == '}' ? -1 : 0;
  return true;
}

}  // namespace

std::unique_ptr<ToolCallParser> CreateCallParser(const CallSyntax& syntax, bool has_answer_schema,
                                                 ArgumentTypesByTool types) {
  return std::make_unique<CallParser>(syntax, has_answer_schema, std::move(types));
}

}  // namespace lockstep::compute
