#include "grammar_service/schema/offers.h"

#include <algorithm>
#include <map>

namespace lockstep::grammar {
namespace {

Cost SurchargeOf(ShapeId shape, const Surcharges& surcharges) {
  const auto found = std::ranges::lower_bound(surcharges, std::pair<ShapeId, Cost>(shape, 0));
  return found != surcharges.end() && found->first == shape ? found->second : 0;
}

}  // namespace

Offers::Offers(const NormalForm& form, const CompileOptions& options, Automaton& automaton,
               Lexemes& lexemes, Viability& viability, Distinctness& distinctness)
    : form_(form),
      ends_in_key_order_(!options.literal_schema),
      automaton_(automaton),
      lexemes_(lexemes),
      viability_(viability),
      distinctness_(distinctness) {
  TermPool& terms = automaton.terms;
  const TermId blank = terms.Bytes(ByteSet::Of(" \t\n\r"));
  const TermId gap = terms.Repeat(blank, 0, options.max_whitespace_bytes);
  marks_ = {{{terms.Repeat(blank, 1, options.max_whitespace_bytes), kSpace},
             {terms.Concat(terms.Literal("{"), gap), kOpenBrace},
             {terms.Concat(gap, terms.Literal("}")), kCloseBrace},
             {terms.Concat(terms.Literal("["), gap), kOpenBracket},
             {terms.Concat(gap, terms.Literal("]")), kCloseBracket},
             {terms.Concat(terms.Literal(","), gap), kComma},
             {terms.Concat(terms.Literal(":"), gap), kColon},
             {terms.Literal("}"), kCloseBrace},
             {terms.Literal("]"), kCloseBracket}}};
}

// Ends that share a text are of one terminal.
JsonTerminal Offers::TerminalOf(const Frame& frame, Label label) const {
  for (const auto& [term, terminal] : marks_) {
    if (term == label) return terminal;
  }
  return WantsKey(frame) ? kKey : kScalar;
}

bool Offers::WantsKey(const Frame& frame) const {
  return frame.phase == Phase::kKey ||
         (frame.phase == Phase::kFirstMember && IsObject(frame.live[0]));
}

void Offers::ForEachOfValue(const Frame& frame, const Progress& progress, Viability* costs,
                            Visit visit) {
  const Value& value = form_.values[progress.value];
  if (!automaton_.budget.Spend(1 + value.strings.size() + value.numbers.size() +
                               value.shapes.size()))
    return;
  // A rest that all offers share decides nothing.
  const bool is_shared =
      progress.shape == kWholeText || (frame.phase == Phase::kValue && frame.live.size() == 1);
  const Cost rest = costs == nullptr || is_shared ? 0 : costs->Rest(progress);
  const Taken taken = distinctness_.TakenFor(progress, frame.memory);
  for (const TermId scalar : lexemes_.Scalars(progress.value, taken.seen)) visit(scalar, rest);
  for (const ShapeId shape : value.shapes) {
    if (!distinctness_.Open(shape, taken)) continue;
    visit(Mark(form_.shapes[shape].is_object ? kOpenBrace : kOpenBracket),
          costs == nullptr ? 0 : Sum(costs->costs().shapes[shape] - 1, rest));
  }
}

void Offers::ForEach(const Frame& frame, const Progress& progress, Viability* costs, Visit visit) {
  const Phase phase = frame.phase;
  if (phase == Phase::kLeadingSpace || phase == Phase::kTrailingSpace) visit(Mark(kSpace), kNever);
  if (phase == Phase::kColon) visit(Mark(kColon), 0);
  if (phase == Phase::kLeadingSpace || phase == Phase::kValue)
    ForEachOfValue(frame, progress, costs, visit);
  if (phase != Phase::kFirstMember && phase != Phase::kKey && phase != Phase::kComma) return;
  const bool is_object = IsObject(progress);
  if (phase != Phase::kKey && distinctness_.CanClose(progress, frame.memory)) {
    // In an empty container the opening mark has taken the whitespace.
    visit(phase == Phase::kComma ? Mark(is_object ? kCloseBrace : kCloseBracket)
                                 : marks_[is_object ? 7 : 8].first,
          0);
  }
  const std::vector<Step> steps = distinctness_.NextSteps(progress, frame.memory);
  const auto kind = frame.live.size() == 1 ? Viability::Rests::kRelative : Viability::Rests::kWhole;
  const std::vector<Cost> rests =
      costs == nullptr ? std::vector<Cost>() : costs->RestsAfter(progress, steps, kind);
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    const Cost rest = costs == nullptr ? 0 : rests[i];
    if (phase == Phase::kComma) {
      visit(Mark(kComma), costs == nullptr ? 0 : Sum(costs->CostOf(progress.shape, step), rest));
      if (costs == nullptr) break;
    } else if (is_object) {
      visit(distinctness_.KeyOf(progress, step, frame.memory),
            costs == nullptr ? 0 : Sum(costs->costs().values[step.option.value], rest));
    } else {
      ForEachOfValue(frame, viability_.After(progress, step), costs, visit);
    }
  }
}

std::vector<TermId> Offers::List(const Frame& frame) {
  std::vector<TermId> terms;
  for (const Progress& progress : frame.live)
    ForEach(frame, progress, nullptr, [&](TermId term, Cost /*rest*/) { terms.push_back(term); });
  return terms;
}

std::vector<Progress> Offers::AwaitingValue(const Frame& frame) {
  if (frame.phase == Phase::kValue || frame.phase == Phase::kLeadingSpace) return frame.live;
  std::vector<Progress> awaiting;
  for (const Progress& array : frame.live) {
    for (const Step& step : distinctness_.NextSteps(array, frame.memory))
      awaiting.push_back(viability_.After(array, step));
  }
  return awaiting;
}

Viability* Offers::Sizes() {
  if (sizes_) return &*sizes_;
  sizes_.emplace(form_, lexemes_, automaton_, Viability::Measure::kBytes);
  if (automaton_.budget.spent()) sizes_.reset();
  return sizes_ ? &*sizes_ : nullptr;
}

Surcharges Offers::SurchargesInside(const Frame& outer, const Surcharges& surcharges) {
  const std::vector<Progress> awaiting = AwaitingValue(outer);
  if (awaiting.size() == 1 || Sizes() == nullptr) return {};
  std::map<ShapeId, Cost> costs;
  Cost least = kNever;
  for (const Progress& progress : awaiting) {
    const Cost rest = Sum(sizes_->Rest(progress), SurchargeOf(progress.shape, surcharges));
    for (const ShapeId shape : form_.values[progress.value].shapes) {
      Cost& cost = costs.try_emplace(shape, rest).first->second;
      cost = std::min(cost, rest);
      least = std::min(least, rest);
    }
  }
  Surcharges inside;
  for (const auto& [shape, cost] : costs) {
    if (cost > least) inside.emplace_back(shape, cost - least);
  }
  return inside;
}

std::string Offers::Hurry(const Frame& frame, const Surcharges& surcharges, LexerState lexeme) {
  const std::span<const Lexer::Candidate> candidates = automaton_.lexer.candidates(lexeme);
  if (candidates.size() == 1) return lexemes_.Shortest(candidates[0].term);
  if (Sizes() == nullptr || !automaton_.budget.Spend(4 * candidates.size())) return "";
  absl::flat_hash_map<Label, TermId> rests;
  for (const Lexer::Candidate& candidate : candidates) rests[candidate.label] = candidate.term;
  const bool keeps_first = ends_in_key_order_ && WantsKey(frame);
  std::optional<std::pair<Cost, std::string_view>> best;
  for (const Progress& progress : frame.live) {
    const Cost surcharge = SurchargeOf(progress.shape, surcharges);
    ForEach(frame, progress, &*sizes_, [&](TermId label, Cost after) {
      const auto rest = rests.find(label);
      if (rest == rests.end()) return;
      const std::string_view text = lexemes_.Shortest(rest->second);
      const std::pair way(Sum(Sum(std::ssize(text), after), surcharge), text);
      if (!best || (keeps_first ? way.first < best->first : way < *best)) best = way;
    });
  }
  return best ? std::string(best->second) : "";
}

}  // namespace lockstep::grammar
