#include "grammar_service/schema/json_schema.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <utility>

#include "grammar_service/schema/attempt.h"
#include "grammar_service/schema/best_effort.h"
#include "grammar_service/schema/mistaken_documents.h"
#include "grammar_service/schema/notations.h"
#include "grammar_service/schema/satisfiability.h"
#include "grammar_service/schema/whitespace.h"

namespace lockstep::grammar {
namespace {

// Under the lenient option it tries again without the keywords that cannot be enforced.
absl::StatusOr<Attempt> Enforce(const SchemaDocument& document, const AttemptOptions& options,
                                const Limits& limits, Budget& budget) {
  std::vector<Refusal> refused;
  while (true) {
    Attempt attempt = TryNormalForm(document, refused, options, limits, budget);
    RETURN_IF_ERROR(attempt.error);
    if (attempt.has_succeeded()) return attempt;
    const std::vector<Refusal>& refusals = attempt.refusals;
    if (!options.compile.lenient ||
        std::ranges::count(refused, refusals[0].pointer, &Refusal::pointer) == 2)
      return ErrorOf(refusals[0]);
    refused.insert(refused.end(), refusals.begin(), refusals.end());
  }
}

absl::StatusOr<Attempt> Translate(std::string_view text, AttemptOptions options,
                                  const Limits& limits, Budget& budget) {
  // A schema inside `properties` or `anyOf` lies two levels of JSON further down.
  const int max_json_depth =
      2 * std::min<int64_t>(limits.max_nesting_depth, std::numeric_limits<int>::max() / 2);
  const absl::StatusOr<SchemaDocument> document = SchemaDocument::Parse(text, max_json_depth);
  if (options.reader.is_best_effort()) {
    Attempt attempt = TryBestEffort(document, options, limits, budget);
    RETURN_IF_ERROR(budget.status());
    RETURN_IF_ERROR(attempt.error);
    return attempt;
  }
  RETURN_IF_ERROR(document.status());
  if (!options.reader.literal_schema && !options.reader.is_arguments)
    RETURN_IF_ERROR(CheckIsSchema(*document));
  absl::StatusOr<Attempt> attempt = Enforce(*document, options, limits, budget);
  if (options.narrowing == Narrowing::kNone || !absl::IsInvalidArgument(attempt.status()))
    return attempt;
  // Narrowing to the author's intent must never cause a refusal, so try again without it.
  options.narrowing = Narrowing::kNone;
  absl::StatusOr<Attempt> wider = Enforce(*document, options, limits, budget);
  return absl::IsResourceExhausted(wider.status()) ? std::move(attempt) : std::move(wider);
}

}  // namespace

absl::StatusOr<Symbol> AddJsonSchema(std::string_view text, CompileOptions options,
                                     const SchemaUse& use, const Limits& limits, Budget& budget,
                                     Translation& translation) {
  RETURN_IF_ERROR(WhitespaceTerm(options, translation.terms, budget).status());
  if (options.max_digit_count < 1) {
    return InvalidArgument("max_digit_count is {}, and must be 1 or more", options.max_digit_count);
  }
  options.lenient |= use.lenient;
  options.any_key_order |= use.is_arguments && !options.literal_schema;
  const AttemptOptions attempt_options = {
      .compile = options,
      .reader = {.lenient = options.lenient,
                 .literal_schema = options.literal_schema,
                 .is_arguments = use.is_arguments},
      .narrowing = options.literal_schema ? Narrowing::kNone : Narrowing::kAsMeant,
      .is_reading_version_1 = translation.terms.is_reading_version_1()};
  ASSIGN_OR_RETURN(Attempt attempt, Translate(text, attempt_options, limits, budget));
  if (use.notation != Notation::kJson) {
    std::vector<TaggedArgument> arguments =
        FitToNotation(use.notation, attempt.existence, budget, *attempt.form);
    const Satisfiability written(*attempt.form, options, budget);
    RETURN_IF_ERROR(budget.status());
    if (!written.viability.HasValue(kRootValue)) {
      return InvalidArgument(
          "the model's format for calls can write no arguments that satisfy the schema");
    }
    attempt.existence = written.viability.costs();
    std::ranges::move(arguments, std::back_inserter(translation.report.tagged_arguments));
  }
  translation.schemas.push_back(MakeSchemaFrames(
      std::move(attempt.form), std::move(attempt.existence), options, use.padding));
  std::ranges::move(attempt.report.enforced, std::back_inserter(translation.report.enforced));
  std::ranges::move(attempt.report.left_out, std::back_inserter(translation.report.left_out));
  std::ranges::move(attempt.report.ignored, std::back_inserter(translation.report.ignored));
  return translation.grammar.AddTerminal(
      {.kind = Terminal::Kind::kSchema,
       .name = "JSON",
       .schema = static_cast<int>(translation.schemas.size() - 1)});
}

}  // namespace lockstep::grammar
