#include "grammar_service/schema/attempt.h"

#include <algorithm>
#include <set>
#include <utility>

#include "grammar_service/parser/compiled_grammar.h"
#include "grammar_service/schema/normalizer.h"
#include "grammar_service/schema/reader.h"
#include "grammar_service/schema/satisfiability.h"
#include "grammar_service/schema/unique_items.h"

namespace lockstep::grammar {
namespace {

// Builds the error for an unsatisfiable schema. It follows required properties that can have no
// value, for as long as each object has a single shape.
absl::Status ExplainUnsatisfiable(const NormalForm& form, const Viability& viability,
                                  const Normalizer& normalizer, std::string& error_pointer) {
  std::string path;
  std::set<ValueId> seen;
  for (ValueId value = kRootValue; seen.insert(value).second;) {
    if (!normalizer.PointerOfValue(value).empty()) error_pointer = normalizer.PointerOfValue(value);
    const std::vector<ShapeId>& shapes = form.values[value].shapes;
    if (shapes.size() != 1) break;
    for (const Shape::Member& member : form.shapes[shapes[0]].members) {
      if (!member.is_required || viability.HasValue(member.options.back().value)) continue;
      path.insert(0, Quote(member.name) + (path.empty() ? "" : " in "));
      value = member.options.back().value;
      break;
    }
  }
  if (path.empty()) return Unsatisfiable();
  return InvalidArgument("{}, since the required property {} can have no value",
                         Message(Unsatisfiable()), path);
}

absl::Status BuildNormalForm(const SchemaDocument& document, std::span<const Refusal> refused,
                             const AttemptOptions& options, const Limits& limits, Budget& budget,
                             Attempt& attempt) {
  auto form = std::make_unique<NormalForm>(budget);
  form->contents.set_is_reading_version_1(options.is_reading_version_1);
  Subschemas subschemas(budget);
  References references(document, budget);
  const RustSyntax rust = options.is_reading_version_1    ? RustSyntax::kNone
                          : options.reader.literal_schema ? RustSyntax::kUnlessAmbiguous
                                                          : RustSyntax::kAll;
  Patterns patterns(rust, limits, form->contents, budget);
  KeywordTracker tracker(options.reader, refused, attempt.report);
  ASSIGN_OR_RETURN(const SubschemaId root,
                   ReadSubschemas(document, {references, patterns, subschemas, tracker,
                                             options.reader, attempt.error_pointer}));
  RETURN_IF_ERROR(budget.status());
  tracker.Finish();
  RETURN_IF_ERROR(CheckLinks(subschemas, limits.max_nesting_depth, attempt.error_pointer));

  Contents contents(form->contents, ByteSet::All(), budget);
  Normalizer normalizer(subschemas, contents, options.compile, options.narrowing, limits, *form);
  normalizer.Run(root);
  if (subschemas.refusal()) {
    attempt.refusals = {*subschemas.refusal()};
    return absl::OkStatus();
  }
  attempt.error_pointer = normalizer.last_pointer();
  if (budget.spent()) return At(normalizer.last_pointer(), budget.status());
  CloseObjects(normalizer.closable_shapes(), options.compile, budget, *form);
  RETURN_IF_ERROR(budget.status());

  Satisfiability existence(*form, options.compile, budget);
  Viability& viability = existence.viability;
  if (budget.spent()) attempt.error_pointer = normalizer.PointerOfValue(viability.last_value());
  RETURN_IF_ERROR(budget.status());
  std::vector<Refusal> refusals;
  for (const auto& [shape, pointer] : normalizer.unique_shapes()) {
    const std::string_view obstacle = ObstacleToUniqueItems(*form, shape, viability);
    if (!obstacle.empty() && budget.Spend(refusals.size()) &&
        std::ranges::count(refusals, pointer, &Refusal::pointer) == 0) {
      refusals.push_back(
          {pointer, fmt::format("the keyword \"uniqueItems\" is not supported {}", obstacle)});
    }
    if (budget.spent()) attempt.error_pointer = pointer;
    RETURN_IF_ERROR(budget.status());
  }
  attempt.refusals = std::move(refusals);
  if (!attempt.refusals.empty()) return absl::OkStatus();
  if (!viability.HasValue(kRootValue))
    return ExplainUnsatisfiable(*form, viability, normalizer, attempt.error_pointer);
  attempt.existence = viability.costs();
  attempt.form = std::move(form);
  return absl::OkStatus();
}

}  // namespace

Attempt TryNormalForm(const SchemaDocument& document, std::span<const Refusal> refused,
                      const AttemptOptions& options, const Limits& limits, Budget& budget) {
  Attempt attempt;
  attempt.error = BuildNormalForm(document, refused, options, limits, budget, attempt);
  return attempt;
}

}  // namespace lockstep::grammar
