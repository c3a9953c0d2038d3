#include "compute_service/chat/jinja/print.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "common/base/utf8.h"
#include "compute_service/chat/jinja/limits.h"

namespace lockstep::compute::jinja {
namespace {

using enum Value::Type;

std::string FloatText(double number) {
  if (std::isnan(number)) return "nan";
  std::string text = fmt::format("{}", number);
  if (text.find_first_not_of("-0123456789") == std::string_view::npos) text += ".0";
  return text;
}

// `escape` returns a character's escape sequence, or "" if it needs none.
template <typename Escape>
void AppendQuoted(const MarkedText& text, std::string_view quote, Escape escape, MarkedText& out) {
  out.Append(quote);
  size_t copied = 0;
  for (size_t at = 0; at < text.size();) {
    const Utf8Character character = DecodeUtf8(std::string_view(text.text()).substr(at));
    const size_t end = at + character.size_bytes;
    if (const std::string spelling = escape(character.code_point); !spelling.empty()) {
      out.Append(text, {copied, at});
      out.Append(spelling, text.AuthorOf({at, end}));
      copied = end;
    }
    at = end;
  }
  out.Append(text, {copied, text.size()});
  out.Append(quote);
}

std::string PythonEscape(char32_t code_point, char32_t quote) {
  if (code_point == quote || code_point == '\\') return {'\\', static_cast<char>(code_point)};
  if (const size_t at = std::u32string_view(U"\t\n\r").find(code_point);
      at != std::string_view::npos) {
    return {'\\', "tnr"[at]};
  }
  const utf8proc_category_t category = utf8proc_category(code_point);
  if (code_point == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS)) {
    return "";
  }
  const auto number = static_cast<uint32_t>(code_point);
  if (number < 0x100) return fmt::format("\\x{:02x}", number);
  return number < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

std::string JsonEscape(char32_t code_point, bool ensure_ascii) {
  if (const size_t at = std::u32string_view(U"\"\\\b\f\n\r\t").find(code_point);
      at != std::string_view::npos) {
    return {'\\', "\"\\bfnrt"[at]};
  }
  const auto number = static_cast<uint32_t>(code_point);
  if (number >= ' ' && (number <= '~' || !ensure_ascii)) return "";
  if (number < 0x10000) return fmt::format("\\u{:04x}", number);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (number >> 10), 0xDC00 + (number & 0x3FF));
}

bool IsListOrTuple(const Value& value) {
  return value.is(kList) &&
         (value.list().kind == ListKind::kList || value.list().kind == ListKind::kTuple);
}

absl::Status AppendRepr(const Value& value, MarkedText& out) {
  const char* separator = "";
  if (value.is(kText) && !value.is_markup()) {
    const bool needs_double = value.text().find('\'') != std::string_view::npos &&
                              value.text().find('"') == std::string_view::npos;
    const std::string_view quote = needs_double ? "\"" : "'";
    AppendQuoted(value.marked(), quote, [&](char32_t c) { return PythonEscape(c, quote[0]); }, out);
  } else if (IsListOrTuple(value)) {
    const bool is_tuple = value.list().kind == ListKind::kTuple;
    out.Append(is_tuple ? "(" : "[");
    for (const Value& item : value.list().items) {
      out.Append(std::exchange(separator, ", "));
      RETURN_IF_ERROR(AppendRepr(item, out));
    }
    out.Append(!is_tuple ? "]" : value.list().items.size() == 1 ? ",)" : ")");
  } else if (value.is(kDict)) {
    out.Append("{");
    for (const auto& [key, item] : value.dict().entries()) {
      out.Append(std::exchange(separator, ", "));
      RETURN_IF_ERROR(AppendRepr(key, out));
      out.Append(": ");
      RETURN_IF_ERROR(AppendRepr(item, out));
    }
    out.Append("}");
  } else if (value.is(kBool)) {
    out.Append(value.is_true() ? "True" : "False");
  } else if (value.is_number()) {
    out.Append(value.is(kFloat) ? FloatText(value.number()) : fmt::format("{}", value.integer()));
  } else if (!value.is_set()) {
    out.Append(value.is_defined() ? "None" : "Undefined");
  } else {
    return Unsupported("printing {}", value.Describe());
  }
  return CheckValueSize(out.size());
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, MarkedText& out) : style_(style), out_(out) {}

  absl::Status Write(const Value& value) {
    if (value.is(kText)) {
      const auto escape = [&](char32_t c) { return JsonEscape(c, style_.ensure_ascii); };
      AppendQuoted(value.marked(), "\"", escape, out_);
    } else if (IsListOrTuple(value)) {
      const std::vector<Value>& items = value.list().items;
      return WriteItems("[]", items.size(), [&](size_t i) { return Write(items[i]); });
    } else if (value.is(kDict)) {
      return WriteObject(value.dict());
    } else if (value.is(kBool)) {
      out_.Append(value.is_true() ? "true" : "false");
    } else if (value.is(kFloat) && !std::isfinite(value.number())) {
      out_.Append(std::isnan(value.number()) ? "NaN"
                  : value.number() > 0       ? "Infinity"
                                             : "-Infinity");
    } else if (value.is_number()) {
      return AppendRepr(value, out_);
    } else if (value.is(kNone)) {
      out_.Append("null");
    } else {
      return TypeError("a value that JSON can hold", value);
    }
    return CheckValueSize(out_.size());
  }

 private:
  absl::Status WriteObject(const Dict& dict) {
    std::vector<const std::pair<Value, Value>*> entries;
    for (const auto& entry : dict.entries()) {
      if (style_.sort_keys && !entry.first.is(kText)) return Unsupported("sorting such keys");
      entries.push_back(&entry);
    }
    if (style_.sort_keys) {
      std::ranges::sort(entries, {},
                        [](auto* entry) { return std::string_view(entry->first.text()); });
    }
    return WriteItems("{}", entries.size(), [&](size_t i) {
      const std::string_view quote = entries[i]->first.is(kText) ? "" : "\"";
      out_.Append(quote);
      RETURN_IF_ERROR(Write(entries[i]->first));
      out_.Append(quote);
      out_.Append(style_.key_separator);
      return Write(entries[i]->second);
    });
  }

  absl::Status WriteItems(std::string_view brackets, size_t count,
                          const std::function<absl::Status(size_t)>& write_item) {
    out_.Append(brackets.substr(0, 1));
    ++level_;
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_.Append(style_.item_separator);
      RETURN_IF_ERROR(BreakLine());
      RETURN_IF_ERROR(write_item(i));
    }
    --level_;
    if (count > 0) RETURN_IF_ERROR(BreakLine());
    out_.Append(brackets.substr(1));
    return absl::OkStatus();
  }

  absl::Status BreakLine() {
    if (!style_.indent) return absl::OkStatus();
    RETURN_IF_ERROR(CheckValueSize(out_.size() + level_ * style_.indent->size()));
    out_.Append("\n");
    for (int i = 0; i < level_; ++i) out_.Append(*style_.indent);
    return absl::OkStatus();
  }

  const JsonStyle& style_;
  MarkedText& out_;
  int level_ = 0;
};

// `field` is what follows a percent sign, up to and with its letter.
absl::Status AppendPercentField(std::string_view field, const Value& value, MarkedText& out) {
  if (field == "s") return Print(value, out);
  const bool zeros = field.starts_with('0');
  if (field.size() > 2U + zeros || !field.ends_with('d')) {
    return Unsupported("the format %{}", ReplaceInvalidUtf8(field));
  }
  if (!value.is_integral()) return TypeError("an integer", value);
  const int width = field.size() > 1 ? field[field.size() - 2] - '0' : 0;
  out.Append(zeros ? fmt::format("{:0{}}", value.integer(), width)
                   : fmt::format("{:{}}", value.integer(), width));
  return absl::OkStatus();
}

}  // namespace

absl::Status Print(const Value& value, MarkedText& out) {
  if (!value.is_defined()) return absl::OkStatus();
  if (!value.is(kText)) return AppendRepr(value, out);
  out.Append(value.marked());
  return CheckValueSize(out.size());
}

absl::StatusOr<MarkedText> ToText(const Value& value) {
  MarkedText text;
  RETURN_IF_ERROR(Print(value, text));
  return text;
}

absl::StatusOr<MarkedText> ToJson(const Value& value, const JsonStyle& style) {
  MarkedText text;
  RETURN_IF_ERROR(JsonWriter(style, text).Write(value));
  return text;
}

absl::StatusOr<MarkedText> FormatWithPercent(const MarkedText& format, const Arguments& values) {
  const std::string_view text = format.text();
  MarkedText out;
  size_t used = 0;
  size_t copied = 0;
  for (size_t at = text.find('%'); at != std::string_view::npos; at = text.find('%', copied)) {
    out.Append(format, {copied, at});
    copied = std::min(text.find_first_not_of("0123456789", at + 1), text.size() - 1) + 1;
    const std::string_view field = text.substr(at + 1, copied - at - 1);
    if (field == "%") {
      out.Append(format, {at, at + 1});
    } else {
      RETURN_IF_ERROR(AppendPercentField(field, values[used++], out));
    }
  }
  if (used != values.positional.size()) {
    return InvalidArgument("the format takes {} values, not {}", used, values.positional.size());
  }
  out.Append(format, {copied, text.size()});
  return out;
}

absl::StatusOr<MarkedText> FormatWithBraces(const MarkedText& format, const Arguments& values) {
  const std::string_view text = format.text();
  MarkedText out;
  size_t used = 0;
  size_t copied = 0;
  for (size_t at = text.find_first_of("{}"); at != std::string_view::npos;
       at = text.find_first_of("{}", copied)) {
    const bool doubled = text.substr(at + 1).starts_with(text[at]);
    out.Append(format, {copied, at + doubled});
    copied = doubled ? at + 2 : text.find('}', at) + 1;
    if (doubled) continue;
    if (copied < at + 2) return InvalidArgument("the format has a lone brace");
    const std::string_view name = text.substr(at + 1, copied - at - 2);
    const Value* value = values.named.Find(name);
    if (name.empty() || (name.size() == 1 && name[0] >= '0' && name[0] <= '9')) {
      const size_t index = name.empty() ? used++ : name[0] - '0';
      if (index < values.positional.size()) value = &values[index];
    }
    if (value == nullptr) return Unsupported("the field {{{}}}, which names no argument,", name);
    RETURN_IF_ERROR(Print(*value, out));
  }
  out.Append(format, {copied, text.size()});
  return out;
}

}  // namespace lockstep::compute::jinja
