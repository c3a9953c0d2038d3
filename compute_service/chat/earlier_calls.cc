#include "compute_service/chat/earlier_calls.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/base/hash.h"
#include "common/base/json_access.h"

namespace lockstep::compute {
namespace {

// With a space after each comma and colon, as templates write JSON and as models have learned it.
std::string SpacedJson(const json::value& value) {
  std::vector<std::string> parts;
  for (const json::value& item : ItemsOf(value)) parts.push_back(SpacedJson(item));
  for (const json::key_value_pair& member : MembersOf(value)) {
    parts.push_back(WriteJson(json::string(member.key())) + ": " + SpacedJson(member.value()));
  }
  if (value.is_array()) return fmt::format("[{}]", fmt::join(parts, ", "));
  return value.is_object() ? fmt::format("{{{}}}", fmt::join(parts, ", ")) : WriteJson(value);
}

std::string PythonArguments(const json::value& arguments) {
  std::vector<std::string> parts;
  for (const json::key_value_pair& member : MembersOf(arguments)) {
    const json::value& value = member.value();
    const std::string text = value.is_null()    ? "None"
                             : !value.is_bool() ? SpacedJson(value)
                             : value.get_bool() ? "True"
                                                : "False";
    parts.push_back(fmt::format("{}={}", std::string_view(member.key()), text));
  }
  return fmt::format("({})", fmt::join(parts, ", "));
}

void AppendCalls(const CallSyntax& syntax, std::span<const json::value> calls, MarkedText& text) {
  for (const json::value& call : calls) {
    const bool is_first = &call == calls.data();
    if (!is_first) text.Append(syntax.separator);
    if (is_first || !syntax.is_list()) text.Append(syntax.opener);
    if (is_first) text.Append(syntax.list_start);
    const json::value& function = Member(call, "function");
    const json::value& arguments = Member(function, "arguments");
    text.Append(syntax.before_name);
    text.Append(StringOf(Member(function, "name")), Author::kUser);
    text.Append(syntax.after_name);
    text.Append(syntax.notation == ArgumentNotation::kPython ? PythonArguments(arguments)
                                                             : SpacedJson(arguments),
                Author::kUser);
    text.Append(syntax.closer);
  }
  text.Append(syntax.list_end);
}

void ShortenId(json::object& holder, std::string_view key) {
  constexpr size_t kIdSize = 9;
  const json::value* given = holder.if_contains(key);
  const std::string_view id = given == nullptr ? "" : StringOf(*given);
  if (id.size() == kIdSize && std::ranges::all_of(id, absl::ascii_isalnum)) return;
  Hasher hasher;
  hasher.Add(id);
  holder[key] = hasher.Hex().substr(0, kIdSize);
}

}  // namespace

json::array PairCallsWithResults(const CallSyntax& /*syntax*/, const json::array& messages) {
  json::array paired;
  for (auto next = messages.begin(); next != messages.end();) {
    json::object message = (next++)->get_object();
    const std::span<const json::value> calls = ItemsOf(Member(next[-1], "tool_calls"));
    if (calls.empty()) {
      paired.emplace_back(std::move(message));
      continue;
    }
    std::multimap<std::string_view, const json::value*> results;
    for (; next != messages.end() && Member(*next, "role") == "tool"; ++next) {
      results.emplace(StringOf(Member(*next, "tool_call_id")), next);
    }
    for (const json::value& call : calls) {
      message["tool_calls"].emplace_array().push_back(call);
      paired.emplace_back(std::exchange(message, {{"role", "assistant"}, {"content", ""}}));
      const std::string_view id = StringOf(Member(call, "id"));
      if (results.contains(id))
        paired.push_back(*results.extract(results.lower_bound(id)).mapped());
    }
    for (const auto& [id, result] : results) paired.push_back(*result);
  }
  return paired;
}

void WriteCallsIntoContents(const CallSyntax& syntax, Chat& chat) {
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    const std::span<const json::value> calls = ItemsOf(Member(chat.messages[i], "tool_calls"));
    if (calls.empty()) continue;
    MarkedText& text = chat.marked_contents[i];
    text.Append(StringOf(Member(chat.messages[i], "content")), Author::kUser);
    if (!text.empty()) text.Append("\n");
    AppendCalls(syntax, calls, text);
  }
}

void ShortenCallIds(json::array& messages) {
  for (json::value& message : messages) {
    if (Member(message, "role") == "tool") ShortenId(message.get_object(), "tool_call_id");
    if (!Member(message, "tool_calls").is_array()) continue;
    for (json::value& call : message.at("tool_calls").get_array()) {
      if (call.is_object()) ShortenId(call.get_object(), "id");
    }
  }
}

}  // namespace lockstep::compute
