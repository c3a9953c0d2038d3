#include "grammar_service/library/json_options.h"

#include <algorithm>

#include "common/base/json_fields.h"
#include "grammar_service/grammar/limit_fields.h"

namespace lockstep::grammar {
namespace {

enum class Owner { kGrammar, kVocabulary };

// Reads and removes the fields of a JSON object, and keeps the first error.
class OptionReader {
 public:
  explicit OptionReader(const char* text) {
    absl::StatusOr<json::value> value = ParseJson(text == nullptr ? "{}" : text);
    status_ = value.ok() && !value->is_object() ? Expected("an object", *value) : value.status();
    if (status_.ok()) fields_ = std::move(value->get_object());
  }

  template <typename T, typename Target>
  void Take(std::string_view name, Target& target) {
    status_.Update(Read<T>(fields_, name, [&](T value) { target = std::move(value); }));
    fields_.erase(name);
  }

  Limits TakeLimits(Owner owner) {
    Limits limits;
    for (const LimitField& field : kLimitFields) {
      if (field.is_for_caches() != (owner == Owner::kVocabulary)) continue;
      std::string name(field.flag.substr(2));
      std::ranges::replace(name, '-', '_');
      int64_t& value = limits.*field.member;
      Take<int64_t>(name, value);
      if (value < field.least || value > field.most) {
        status_.Update(
            InvalidArgument("{}: {} is not from {} to {}", name, value, field.least, field.most));
      }
    }
    return limits;
  }

  absl::Status Finish() const {
    if (!status_.ok() || fields_.empty()) return At("the options", status_);
    return InvalidArgument("there is no option {}", WriteJson(fields_.begin()->key()));
  }

 private:
  json::object fields_;
  absl::Status status_;
};

absl::StatusOr<std::vector<std::string>> ReadChoices(std::string_view text) {
  ASSIGN_OR_RETURN(const json::value list, ParseJson(text));
  return As<std::vector<std::string>>(list);
}

}  // namespace

absl::StatusOr<CompileRequest> ReadCompileRequest(std::string_view kind, std::string_view text,
                                                  const char* options) {
  const std::optional<ConstraintKind> named = ConstraintKindNamed(kind);
  if (!named) {
    return At("the kind", Expected("json_schema, lark, gbnf, regex, choice or structural_tag",
                                   json::string(kind)));
  }
  OptionReader reader(options);
  CompileRequest request = {.source = {.kind = *named},
                            .limits = reader.TakeLimits(Owner::kGrammar)};
  ConstraintSource& source = request.source;
  reader.Take<std::string>("start", source.start_rule);
  reader.Take<bool>("any_key_order", source.options.any_key_order);
  reader.Take<bool>("lenient", source.options.lenient);
  reader.Take<bool>("literal_schema", source.options.literal_schema);
  reader.Take<int>("max_whitespace_bytes", source.options.max_whitespace_bytes);
  reader.Take<std::string>("whitespace_pattern", source.options.whitespace_pattern);
  reader.Take<int>("max_digit_count", source.options.max_digit_count);
  RETURN_IF_ERROR(reader.Finish());
  if (source.kind == ConstraintKind::kChoice) {
    ASSIGN_OR_RETURN(source.choices, At("the choices", ReadChoices(text)));
  } else {
    source.text = text;
  }
  return request;
}

absl::StatusOr<Limits> ReadLimits(const char* limits) {
  OptionReader reader(limits);
  const Limits read = reader.TakeLimits(Owner::kVocabulary);
  RETURN_IF_ERROR(reader.Finish());
  return read;
}

std::string ReportAsJson(const CompileReport& report) {
  json::object lists;
  for (const auto& [name, lines] : {std::pair("left_out", &report.left_out),
                                    {"ignored", &report.ignored},
                                    {"relaxed", &report.relaxed},
                                    {"conflicts", &report.conflicts},
                                    {"lexer_differences", &report.lexer_differences}}) {
    json::array& list = lists[name].emplace_array();
    for (const std::string& line : *lines) list.emplace_back(ReplaceInvalidUtf8(line));
  }
  return WriteJson(lists);
}

}  // namespace lockstep::grammar
