#include "grammar_service/frontend/compile.h"

#include <utility>

#include "common/base/utf8.h"
#include "grammar_service/frontend/gbnf.h"
#include "grammar_service/frontend/lark.h"
#include "grammar_service/frontend/structural_tag.h"
#include "grammar_service/regex/deriver.h"
#include "grammar_service/regex/lowering.h"
#include "grammar_service/schema/json_schema.h"

namespace lockstep::grammar {
namespace {

absl::Status CheckSource(const ConstraintSource& source, const Limits& limits) {
  int64_t size_bytes = source.text.size();
  for (const std::string& choice : source.choices) size_bytes += choice.size() + 1;
  if (size_bytes > limits.max_source_bytes) {
    return ResourceExhausted(
        "the constraint has {} bytes, more than the limit of {} (max_source_bytes)", size_bytes,
        limits.max_source_bytes);
  }
  if (source.reading_version < 1 || source.reading_version > kReadingVersion) {
    return InvalidArgument("reading_version is {}, but this Lockstep knows only 1 to {}",
                           source.reading_version, kReadingVersion);
  }
  const auto misplaced = [&](std::string_view what) {
    return InvalidArgument("a constraint of the kind {} takes no {}", NameOf(source.kind), what);
  };
  const bool is_choice = source.kind == ConstraintKind::kChoice;
  if (is_choice && !source.text.empty()) return misplaced("text");
  if (!is_choice && !source.choices.empty()) return misplaced("choices");
  if (source.kind != ConstraintKind::kLark && !source.start_rule.empty()) {
    return misplaced("start rule");
  }
  const bool embeds_schema =
      source.kind == ConstraintKind::kStructuralTag ||
      (source.kind == ConstraintKind::kLark && source.text.find("%json") != std::string::npos);
  if (source.kind != ConstraintKind::kJsonSchema && !embeds_schema &&
      source.options != CompileOptions{.literal_schema = source.options.literal_schema}) {
    return misplaced("options for JSON Schema, such as any key order or lenient");
  }
  for (size_t i = 0; i < source.choices.size(); ++i) {
    const absl::Status status = CheckUtf8(source.choices[i]);
    if (!status.ok()) return At(fmt::format("choice {}", i + 1), status);
  }
  return CheckUtf8(source.text);
}

// Builds a grammar with one terminal, which matches the whole text.
void TranslateTerm(TermId term, Translation& translation) {
  Grammar& grammar = translation.grammar;
  grammar.start = grammar.AddNonterminal("start");
  const Symbol text = grammar.AddTerminal({.name = "TEXT", .term = term, .is_last = true});
  if (term != kEmptyText) grammar.rules.push_back({grammar.start, {text}});
  if (translation.terms[term].nullable) grammar.rules.push_back({grammar.start, {}});
}

absl::Status TranslateRegex(std::string_view pattern, const Limits& limits, Budget& budget,
                            Translation& translation) {
  const Locator locate = [&](size_t offset_bytes) { return LineAndColumn(pattern, offset_bytes); };
  ASSIGN_OR_RETURN(const Regex regex, ParseRegex(pattern, locate, limits.max_nesting_depth, budget,
                                                 PythonDialect(translation.terms)));
  RegexLowering lowering(RegexLowering::Use::kWholeText, translation.terms, budget);
  ASSIGN_OR_RETURN(const TermId term, lowering.Lower(regex, locate));
  TranslateTerm(Deriver(translation.terms, budget).ResolveLookbehinds(term, kNoByte), translation);
  return absl::OkStatus();
}

absl::Status TranslateSchema(std::string_view text, const CompileOptions& options,
                             const Limits& limits, Budget& budget, Translation& translation) {
  ASSIGN_OR_RETURN(const Symbol value, AddJsonSchema(text, options, {.padding = Padding::kAllowed},
                                                     limits, budget, translation));
  Grammar& grammar = translation.grammar;
  grammar.start = grammar.AddNonterminal("start");
  grammar.rules.push_back({grammar.start, {value}});
  return absl::OkStatus();
}

absl::Status Translate(const ConstraintSource& source, const Limits& limits, Budget& budget,
                       Translation& translation) {
  std::string_view file = source.text;
  if (file.starts_with(kByteOrderMark)) file.remove_prefix(kByteOrderMark.size());
  switch (source.kind) {
    case ConstraintKind::kJsonSchema:
      return TranslateSchema(file, source.options, limits, budget, translation);
    case ConstraintKind::kLark:
      return TranslateLark(file,
                           source.start_rule.empty() ? std::string("start") : source.start_rule,
                           source.options, source.reading_version, limits, budget, translation);
    case ConstraintKind::kRegex:
      return TranslateRegex(source.text, limits, budget, translation);
    case ConstraintKind::kChoice:
      TranslateTerm(translation.terms.Literals(source.choices), translation);
      return absl::OkStatus();
    case ConstraintKind::kStructuralTag:
      return TranslateStructuralTag(file, source.options, limits, budget, translation);
    case ConstraintKind::kGbnf:
      break;
  }
  return TranslateGbnf(file, limits, budget, translation);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const CompiledGrammar>> Compile(const ConstraintSource& source,
                                                               const Limits& limits,
                                                               const std::stop_token& stop) {
  RETURN_IF_ERROR(CheckSource(source, limits));
  Budget budget({"max_compile_steps", limits.max_compile_steps},
                {"max_lexer_bytes", limits.max_lexer_bytes}, stop);
  Translation translation(budget);
  translation.terms.set_is_reading_version_1(source.reading_version == 1);
  const absl::Status translated = Translate(source, limits, budget, translation);
  if (absl::IsCancelled(budget.status())) return budget.status();
  // If the budget ran out, keep the front end's error only if it says so, since it may add a
  // location.
  if (!absl::IsResourceExhausted(translated)) RETURN_IF_ERROR(budget.status());
  RETURN_IF_ERROR(translated);
  return CompiledGrammar::Create(std::move(translation), limits, budget);
}

}  // namespace lockstep::grammar
