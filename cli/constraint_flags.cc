#include "cli/constraint_flags.h"

#include "common/base/file.h"
#include "common/base/utf8.h"

namespace lockstep {

std::vector<std::string> ConstraintFlags::Names() {
  return {"--json-schema", "--lark", "--gbnf", "--regex", "--choice", "--structural-tag"};
}

void ConstraintFlags::AddTo(Command& target) {
  command = &target;
  target.BeginGroup("Constraint");
  target.AddText({"--json-schema", "FILE", "A JSON Schema"}, json_schema_file);
  target.AddText({"--lark", "FILE", "A grammar in Lark's syntax"}, lark_file);
  target.AddText({"--start", "RULE", "The start rule of --lark"}, start_rule);
  target.AddText({"--gbnf", "FILE", "A grammar in llama.cpp's GBNF"}, gbnf_file);
  target.AddText({"--regex", "PATTERN", "A regular expression for the whole text"}, regex);
  target.AddList({"--choice", "TEXT...", "The texts to choose from"}, Command::Repeat::kValues,
                 choices);
  target.AddText({"--structural-tag", "FILE", "Free text with tagged parts, as vLLM describes it"},
                 structural_tag_file);
  target.AddSwitch({"--any-key-order", "", "Allow a schema's keys in any order"},
                   options.any_key_order);
  target.AddSwitch({"--lenient", "", "Leave out schema keywords that cannot be enforced"},
                   options.lenient);
  target.AddSwitch(
      {"--literal-schema", "", "Read a schema by the standard alone: objects are open"},
      options.literal_schema);
}

absl::StatusOr<std::optional<grammar::ConstraintSource>> ConstraintFlags::Read(
    const grammar::Limits& limits, const std::string& batch_file) const {
  using enum grammar::ConstraintKind;
  if (command->IsTyped("--start") && !lark_file) return InvalidArgument("--start needs --lark");
  // A batch's lines may have schemas of their own.
  if ((command->IsTyped("--any-key-order") || command->IsTyped("--lenient")) && !json_schema_file &&
      !lark_file && !structural_tag_file && batch_file.empty()) {
    return InvalidArgument(
        "--any-key-order and --lenient need --json-schema, or --lark with %json");
  }
  grammar::ConstraintSource source = {.kind = kChoice, .choices = choices};
  if (lark_file) source.start_rule = start_rule;
  if (json_schema_file || structural_tag_file) source.options = options;
  if (lark_file && (command->IsTyped("--any-key-order") || command->IsTyped("--lenient")))
    source.options = options;
  source.options.literal_schema = options.literal_schema;
  if (regex) {
    source.kind = kRegex;
    source.text = *regex;
  } else if (json_schema_file || lark_file || gbnf_file || structural_tag_file) {
    source.kind = json_schema_file ? kJsonSchema
                  : lark_file      ? kLark
                  : gbnf_file      ? kGbnf
                                   : kStructuralTag;
    if (Place() == "-" && batch_file == "-") {
      return InvalidArgument("standard input cannot be both the constraint and the batch");
    }
    ASSIGN_OR_RETURN(source.text, ReadTextFile(PathOf(Place()), limits.max_source_bytes));
  } else if (choices.empty()) {
    return std::nullopt;
  }
  RETURN_IF_ERROR(At(Place(), CheckUtf8(source.text)));
  RETURN_IF_ERROR(At("--start", CheckUtf8(start_rule)));
  for (const std::string& choice : choices) RETURN_IF_ERROR(At(Place(), CheckUtf8(choice)));
  return source;
}

std::string ConstraintFlags::Place() const {
  const char* flag = regex ? "--regex" : "--choice";
  return json_schema_file.value_or(
      lark_file.value_or(gbnf_file.value_or(structural_tag_file.value_or(flag))));
}

}  // namespace lockstep
