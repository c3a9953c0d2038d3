#include "grammar_service/schema/next_lexemes.h"

#include <algorithm>
#include <map>

#include "grammar_service/regex/non_empty.h"
#include "grammar_service/schema/whitespace.h"

namespace lockstep::grammar {
namespace {

Cost CompletionCostOf(ShapeId shape, const CompletionCosts& completion_costs) {
  const auto found = std::ranges::lower_bound(completion_costs, std::pair<ShapeId, Cost>(shape, 0));
  return found != completion_costs.end() && found->first == shape ? found->second : 0;
}

}  // namespace

NextLexemes::NextLexemes(const NormalForm& form, const CompileOptions& options,
                         Automaton& automaton, Lexemes& lexemes, Viability& viability,
                         UniquenessTracker& uniqueness)
    : form_(form),
      ends_in_key_order_(!options.literal_schema),
      automaton_(automaton),
      lexemes_(lexemes),
      viability_(viability),
      uniqueness_(uniqueness) {
  TermPool& terms = automaton.terms;
  // The options were checked when the schema was compiled, so only the budget can fail here.
  const TermId gap = WhitespaceTerm(options, terms, automaton.budget).value_or(kEmptyText);
  space_ = NonEmptyTerms(terms, automaton.budget).Of(gap);
  colon_ = terms.Concat(terms.Literal(":"), gap);
  const auto marks_of = [&](std::string_view brackets, std::string_view end = "") {
    const TermId close = terms.Literal(std::string(brackets.substr(1)).append(end));
    return Marks{terms.Concat(terms.Literal(brackets.substr(0, 1)), gap),
                 terms.Concat(terms.Literal(","), gap), terms.Concat(gap, close), close};
  };
  using enum Shape::Role;
  marks_[MarksIndex(kNested, false)] = marks_of("[]");
  marks_[MarksIndex(kNested, true)] = marks_of("{}");
  Marks& arguments = marks_[MarksIndex(kArguments, true)];
  if (form.notation == Notation::kGemma) arguments = marks_of("{}");
  if (form.notation == Notation::kPython) arguments = marks_of("()");
  if (form.notation != Notation::kTagged) return;
  arguments = {terms.Literal(">\n"), terms.Literal("\n"), terms.Literal("\n</function>"),
               terms.Literal("</function>")};
  marks_[MarksIndex(kTaggedArgument, false)] = marks_of("[]", kTaggedArgumentEnd);
  marks_[MarksIndex(kTaggedArgument, true)] = marks_of("{}", kTaggedArgumentEnd);
}

bool NextLexemes::CanWriteNotation() const {
  if (form_.notation == Notation::kJson) return true;
  const auto& [open, comma, close, close_empty] = marks_[MarksIndex(Shape::Role::kArguments, true)];
  return open != kNoText && comma != kNoText && close != kNoText &&
         (form_.notation != Notation::kTagged ||
          automaton_.terms.Literal(kTaggedArgumentEnd) != kNoText);
}

// All the ends of one lexeme have the same terminal, so any of their labels will do.
JsonTerminal NextLexemes::TerminalOf(const Frame& frame, Label label) const {
  if (label == space_) return kSpace;
  if (label == colon_) return kColon;
  for (size_t i = 0; i < marks_.size(); ++i) {
    const bool is_object = i % 2 == 1;
    if (label == marks_[i].open) return is_object ? kOpenBrace : kOpenBracket;
    if (label == marks_[i].comma) return kComma;
    if (label == marks_[i].close || label == marks_[i].close_empty)
      return is_object ? kCloseBrace : kCloseBracket;
  }
  if (!WantsKey(frame)) return kScalar;
  return lexemes_.HasBareKeys(frame.live[0].shape) ? kKeyAndColon : kKey;
}

bool NextLexemes::WantsKey(const Frame& frame) const {
  return frame.phase == Phase::kKey ||
         (frame.phase == Phase::kFirstMember && IsObject(frame.live[0]));
}

void NextLexemes::ForEachOfValue(const Frame& frame, const Progress& progress, Viability* costs,
                                 Visit visit) {
  const Value& value = form_.values[progress.value];
  if (!automaton_.budget.Spend(1 + value.strings.size() + value.numbers.size() +
                               value.shapes.size()))
    return;
  // A remaining cost that is the same for all lexemes cannot affect the choice.
  const bool is_shared =
      progress.shape == kWholeText || (frame.phase == Phase::kValue && frame.live.size() == 1);
  const Cost rest = costs == nullptr || is_shared ? 0 : costs->Rest(progress);
  const Exclusions exclusions = uniqueness_.ExclusionsFor(progress, frame.history);
  for (const TermId scalar : lexemes_.Scalars(progress.value, exclusions.seen)) visit(scalar, rest);
  for (const ShapeId shape : value.shapes) {
    if (!uniqueness_.Open(shape, exclusions)) continue;
    const Marks& marks = MarksOf(shape);
    const Cost long_close =
        costs == nullptr ? 0 : std::ssize(lexemes_.Shortest(marks.close_empty)) - 1;
    visit(marks.open,
          costs == nullptr ? 0 : Sum(costs->costs().shapes[shape] - 1, Sum(rest, long_close)));
  }
}

void NextLexemes::ForEach(const Frame& frame, const Progress& progress, Viability* costs,
                          Visit visit) {
  const Phase phase = frame.phase;
  if (phase == Phase::kLeadingSpace || phase == Phase::kTrailingSpace) visit(space_, kNever);
  if (phase == Phase::kColon) visit(colon_, 0);
  if (phase == Phase::kLeadingSpace || phase == Phase::kValue)
    ForEachOfValue(frame, progress, costs, visit);
  if (phase != Phase::kFirstMember && phase != Phase::kKey && phase != Phase::kComma) return;
  const bool is_object = IsObject(progress);
  const Marks& marks = MarksOf(progress.shape);
  if (phase != Phase::kKey && uniqueness_.CanClose(progress, frame.history)) {
    visit(phase == Phase::kComma ? marks.close : marks.close_empty, 0);
  }
  const std::vector<Step> steps = uniqueness_.NextSteps(progress, frame.history);
  const auto kind = frame.live.size() == 1 ? Viability::Rests::kRelative : Viability::Rests::kWhole;
  const std::vector<Cost> rests =
      costs == nullptr ? std::vector<Cost>() : costs->RestsAfter(progress, steps, kind);
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    const Cost rest = costs == nullptr ? 0 : rests[i];
    if (phase == Phase::kComma) {
      visit(marks.comma, costs == nullptr ? 0 : Sum(costs->CostOf(progress.shape, step), rest));
      if (costs == nullptr) break;
    } else if (is_object) {
      visit(uniqueness_.KeyOf(progress, step, frame.history),
            costs == nullptr ? 0 : Sum(costs->costs().values[step.option.value], rest));
    } else {
      ForEachOfValue(frame, viability_.After(progress, step), costs, visit);
    }
  }
}

std::vector<TermId> NextLexemes::List(const Frame& frame) {
  std::vector<TermId> terms;
  for (const Progress& progress : frame.live)
    ForEach(frame, progress, nullptr, [&](TermId term, Cost /*rest*/) { terms.push_back(term); });
  return terms;
}

std::vector<Progress> NextLexemes::AwaitingValue(const Frame& frame) {
  if (frame.phase == Phase::kValue || frame.phase == Phase::kLeadingSpace) return frame.live;
  std::vector<Progress> awaiting;
  for (const Progress& array : frame.live) {
    for (const Step& step : uniqueness_.NextSteps(array, frame.history))
      awaiting.push_back(viability_.After(array, step));
  }
  return awaiting;
}

Viability* NextLexemes::Sizes() {
  if (sizes_) return &*sizes_;
  sizes_.emplace(form_, lexemes_, automaton_, Viability::Measure::kBytes);
  if (automaton_.budget.spent()) sizes_.reset();
  return sizes_ ? &*sizes_ : nullptr;
}

CompletionCosts NextLexemes::CompletionCostsInside(const Frame& outer,
                                                   const CompletionCosts& completion_costs) {
  const std::vector<Progress> awaiting = AwaitingValue(outer);
  if (awaiting.size() == 1 || Sizes() == nullptr) return {};
  std::map<ShapeId, Cost> costs;
  Cost least = kNever;
  for (const Progress& progress : awaiting) {
    const Cost rest =
        Sum(sizes_->Rest(progress), CompletionCostOf(progress.shape, completion_costs));
    for (const ShapeId shape : form_.values[progress.value].shapes) {
      Cost& cost = costs.try_emplace(shape, rest).first->second;
      cost = std::min(cost, rest);
      least = std::min(least, rest);
    }
  }
  CompletionCosts inside;
  for (const auto& [shape, cost] : costs) {
    if (cost > least) inside.emplace_back(shape, cost - least);
  }
  return inside;
}

std::string NextLexemes::CompleteLexeme(const Frame& frame, const CompletionCosts& completion_costs,
                                        LexerState lexeme) {
  const std::span<const Lexer::Candidate> candidates = automaton_.lexer.candidates(lexeme);
  if (candidates.size() == 1) return lexemes_.Shortest(candidates[0].term);
  if (Sizes() == nullptr || !automaton_.budget.Spend(4 * candidates.size())) return "";
  absl::flat_hash_map<Label, TermId> rests;
  for (const Lexer::Candidate& candidate : candidates) rests[candidate.label] = candidate.term;
  const bool keeps_first = ends_in_key_order_ && WantsKey(frame);
  std::optional<std::pair<Cost, std::string_view>> best;
  for (const Progress& progress : frame.live) {
    const Cost completion_cost = CompletionCostOf(progress.shape, completion_costs);
    ForEach(frame, progress, &*sizes_, [&](TermId label, Cost after) {
      const auto rest = rests.find(label);
      if (rest == rests.end()) return;
      const std::string_view text = lexemes_.Shortest(rest->second);
      // A closing mark counts as one byte, like those that the other ways still have to write.
      const bool closes =
          progress.shape != kWholeText &&
          (label == MarksOf(progress.shape).close || label == MarksOf(progress.shape).close_empty);
      const int64_t size = closes ? std::min<int64_t>(1, std::ssize(text)) : std::ssize(text);
      const std::pair way(Sum(Sum(size, after), completion_cost), text);
      if (!best || (keeps_first ? way.first < best->first : way < *best)) best = way;
    });
  }
  return best ? std::string(best->second) : "";
}

}  // namespace lockstep::grammar
