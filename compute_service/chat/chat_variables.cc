#include "compute_service/chat/chat_variables.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <functional>

#include "common/base/json_access.h"
#include "common/base/utf8.h"
#include "compute_service/chat/jinja/limits.h"
#include "compute_service/chat/jinja/print.h"

namespace lockstep::compute {
namespace {

using jinja::Arguments;
using jinja::Function;
using jinja::Value;

constexpr std::array kStandardRoles = {"system", "developer", "user", "assistant", "tool"};

absl::Status CheckJson(const json::value& value, int depth = 0) {
  if (depth > kDefaultMaxJsonDepth) {
    return InvalidArgument("nested deeper than the limit of {}", kDefaultMaxJsonDepth);
  }
  for (const json::value& item : ItemsOf(value)) RETURN_IF_ERROR(CheckJson(item, depth + 1));
  for (const json::key_value_pair& member : MembersOf(value)) {
    RETURN_IF_ERROR(CheckUtf8(member.key()));
    RETURN_IF_ERROR(CheckJson(member.value(), depth + 1));
  }
  return CheckUtf8(StringOf(value));
}

absl::StatusOr<Value> UserValue(const json::value& value) {
  RETURN_IF_ERROR(CheckJson(value));
  return Value::FromJson(value, Author::kUser);
}

// As in transformers, a null member is left out. The reasoning is offered under every name that
// templates use for it.
absl::StatusOr<Value> MessageValue(const json::value& message, const MarkedText* content) {
  const std::string_view role = StringOf(Member(message, "role"));
  if (role.empty()) return InvalidArgument("expected an object with a \"role\"");
  ASSIGN_OR_RETURN(const Value given, UserValue(message));
  const Value* reasoning = nullptr;
  for (const std::string_view name : {"reasoning", "thinking", "reasoning_content"}) {
    if (!Member(message, name).is_null()) reasoning = given.dict().Find(name);
  }
  jinja::Dict dict;
  if (reasoning != nullptr) dict.Set("thinking", *reasoning);
  for (const auto& [key, value] : given.dict().entries()) {
    if (value.is_set()) RETURN_IF_ERROR(dict.Set(key, value));
  }
  if (reasoning != nullptr) dict.Set("reasoning_content", *reasoning);
  if (content != nullptr) dict.Set("content", Value::Of(MarkedText(*content)));
  if (std::ranges::count(kStandardRoles, role) > 0) dict.Set("role", Value::OfText(role));
  return Value::Of(std::move(dict));
}

absl::StatusOr<Value> ToolValue(const json::value& tool) {
  if (!tool.is_object()) return InvalidArgument("expected an object");
  return UserValue(tool);
}

absl::StatusOr<Value> ListValue(
    std::string_view name, const json::array& items,
    const std::function<absl::StatusOr<Value>(const json::value&)>& convert) {
  std::vector<Value> values;
  for (const json::value& item : items) {
    const std::string place = fmt::format("{}[{}]", name, values.size());
    ASSIGN_OR_RETURN(values.emplace_back(), At(place, convert(item)));
  }
  return Value::Of(std::move(values));
}

std::string FormatTime(const std::string& format, const std::tm& time) {
  std::array<char, 128> text = {};
  return {text.data(), std::strftime(text.data(), text.size(), format.c_str(), &time)};
}

absl::StatusOr<std::tm> Midnight(const std::string& date) {
  std::tm time = {};
  strptime(date.c_str(), "%Y-%m-%d", &time);
  timegm(&time);  // Fills in the weekday, and moves a day that the month lacks.
  if (FormatTime("%Y-%m-%d", time) == date) return time;
  return InvalidArgument("the date \"{}\" is not a day written as YYYY-MM-DD",
                         ReplaceInvalidUtf8(date));
}

// As Python's strftime of a time without a zone.
absl::StatusOr<Value> FormatDate(const std::tm& time, const Value& format) {
  if (!format.is(Value::Type::kText)) return jinja::TypeError("a format", format);
  const std::string_view text = format.text();
  MarkedText out;
  size_t copied = 0;
  for (size_t at = text.find('%'); at != std::string_view::npos; at = text.find('%', copied)) {
    out.Append(format.marked(), {copied, at});
    const std::string field(text.substr(at, text.substr(at).starts_with("%-") ? 3 : 2));
    copied = at + field.size();
    if (field == "%z" || field == "%Z") continue;
    if (std::string_view("aAbBcCdDeFGHIjmMpRSTuUVwWxXyY%").find(field.back()) ==
        std::string_view::npos) {
      return jinja::Unsupported("the date format {}", ReplaceInvalidUtf8(field));
    }
    out.Append(FormatTime(field, time), format.marked().AuthorOf({at, copied}));
  }
  out.Append(format.marked(), {copied, text.size()});
  return Value::Of(std::move(out));
}

absl::StatusOr<Value> RaiseException(const Value& /*self*/, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const MarkedText message, jinja::ToText(arguments[0]));
  return Error(kRaisedByTemplate, "{}", message.text());
}

}  // namespace

absl::Status CheckDate(const std::string& date) { return Midnight(date).status(); }

std::string TodayInUtc() {
  const std::time_t now = std::time(nullptr);
  std::tm time = {};
  gmtime_r(&now, &time);
  return FormatTime("%Y-%m-%d", time);
}

absl::StatusOr<jinja::Dict> ChatVariables(const Chat& chat, const Tokenizer& tokenizer) {
  if (chat.messages.empty()) return InvalidArgument("a chat needs at least one message");
  ASSIGN_OR_RETURN(const std::tm time, Midnight(chat.date));
  const auto message_value = [&](const json::value& message) {
    const auto content = chat.marked_contents.find(&message - chat.messages.data());
    return MessageValue(message,
                        content == chat.marked_contents.end() ? nullptr : &content->second);
  };
  ASSIGN_OR_RETURN(const Value messages, ListValue("messages", chat.messages, message_value));
  ASSIGN_OR_RETURN(const Value tools, ListValue("tools", chat.tools, ToolValue));

  jinja::Dict variables;
  variables.Set("raise_exception", Value::Of(Function{RaiseException}));
  variables.Set("strftime_now",
                Value::Of(Function{[time](const Value&, const Arguments& arguments) {
                  return FormatDate(time, arguments[0]);
                }}));
  for (const auto& [key, name] : tokenizer.named_tokens()) variables.Set(key, Value::OfText(name));
  variables.Set("messages", messages);
  variables.Set("tools", tools.is_true() ? tools : Value::None());
  variables.Set("documents", Value::None());
  variables.Set("add_generation_prompt", Value::Of(chat.add_generation_prompt));
  for (const json::key_value_pair& variable : chat.variables) {
    const std::string_view name = variable.key();
    if (name == "messages" || name == "tools" || name == "add_generation_prompt") {
      return InvalidArgument("\"{}\" has a field of its own, and is no template variable", name);
    }
    ASSIGN_OR_RETURN(const Value value, At(ReplaceInvalidUtf8(name), UserValue(variable.value())));
    variables.Set(name, value);
  }
  return variables;
}

}  // namespace lockstep::compute
