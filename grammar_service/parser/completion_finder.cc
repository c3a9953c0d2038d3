#include "grammar_service/parser/completion_finder.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "grammar_service/parser/block_ends.h"

namespace lockstep::grammar {

Stack CompletionFinder::AppendValue(ParserConfig config, std::string tail, std::string& text) {
  constexpr int64_t kRestSizeBytes = 64;
  Lexer& lexer = recognizer_.automaton().lexer;
  Budget& budget = recognizer_.budget();
  Stack below = recognizer_.shifter().BelowFrames(config.stack);
  Piece piece;
  std::vector<std::pair<Fingerprint, size_t>> passed;  // Stacks, with their offsets in the piece.
  while (budget.Spend(10)) {
    if (lexer.ends(config.lexeme).empty()) {
      const std::string rest =
          recognizer_.FramesOf(config).CompleteLexeme(*config.stack, config.lexeme);
      piece.text += rest;
      if (piece.text.size() >= max_value_size_bytes_) {
        text += piece.text;
        return below;
      }
      config.lexeme = lexer.Step(config.lexeme, rest);
      config.size_bytes += std::ssize(rest);
      tail += rest;
      if (!budget.Spend(rest.size()) || lexer.ends(config.lexeme).empty()) continue;
    }
    config = recognizer_.EndFramed(config, tail);
    tail.clear();
    if (recognizer_.HasValue(config)) break;
    const Fingerprint key = Fingerprinter().Add(config.scanner, config.stack->fingerprint).Finish();
    if (const auto known = value_rests_.find(key); known != value_rests_.end()) {
      piece.rest = known->second;
      break;
    }
    passed.emplace_back(key, piece.text.size());
  }
  text += piece.text;
  if (piece.rest) AppendRest(*piece.rest, max_value_size_bytes_ - piece.text.size(), text);
  if (passed.empty()) return below;
  budget.Allocate(std::ssize(piece.text) + kRestSizeBytes * (1 + std::ssize(passed)));
  if (budget.spent()) return below;
  for (const auto& [key, offset_bytes] : passed) value_rests_[key] = {pieces_.size(), offset_bytes};
  pieces_.push_back(std::move(piece));
  return below;
}

void CompletionFinder::AppendRest(ValueRest rest, size_t max_size_bytes, std::string& text) {
  for (std::optional<ValueRest> next = rest; next && max_size_bytes > 0;
       next = pieces_[next->piece].rest) {
    const std::string_view part =
        std::string_view(pieces_[next->piece].text).substr(next->offset_bytes, max_size_bytes);
    if (!recognizer_.budget().Spend(1 + part.size() / 64)) return;
    text += part;
    max_size_bytes -= part.size();
  }
}

void CompletionFinder::AppendOutsideText(Symbol terminal, Ending& ending) {
  const Terminal::Kind kind = recognizer_.grammar().terminals[terminal].kind;
  if (kind == Terminal::Kind::kSpecialToken)
    ending.specials.emplace_back(ending.text.size(), terminal);
  if (kind == Terminal::Kind::kSchema)
    AppendValue(recognizer_.EnterSchema(terminal, Push(nullptr, kFirstParserState)), "",
                ending.text);
}

void CompletionFinder::AddStarts(const Start& start, std::vector<Start>& starts) {
  for (const Stack& shifted : recognizer_.indenter().Shift(start.stack, start.terminal))
    starts.emplace_back(start).stack = shifted;
}

void CompletionFinder::AddStartsOutsideText(const std::string& text, const Stack& stack,
                                            std::vector<Start>& starts) {
  for (const Symbol terminal : recognizer_.table()[stack->state].row) {
    if (recognizer_.grammar().terminals[terminal].kind == Terminal::Kind::kText ||
        !recognizer_.indenter().CanShift(stack, terminal)) {
      continue;
    }
    Ending ending = {text};
    AppendOutsideText(terminal, ending);
    AddStarts({ending, stack, terminal, {kAnyText}}, starts);
  }
}

bool CompletionFinder::AppendTerminal(ScannerId scanner, Symbol terminal, Start& at) {
  const bool is_text = recognizer_.grammar().terminals[terminal].kind == Terminal::Kind::kText;
  std::optional<LexerPaths::Path> best;
  const auto consider = [&](const LexerPaths::Path& path) {
    if (best && best->text == path.text) {
      best->guards.insert(best->guards.end(), path.guards.begin(), path.guards.end());
      best->states.insert(best->states.end(), path.states.begin(), path.states.end());
    } else if (!best ||
               std::pair(path.text.size(), path.text) < std::pair(best->text.size(), best->text)) {
      best = path;
    }
  };
  for (const TermId guard : at.guards) {
    const ContextualLexer::Boundary& boundary =
        recognizer_.contextual_lexer().AfterTerminal(scanner, guard);
    if (!is_text && boundary.may_leave_text) {
      best = {kEndOfText, "", {kAnyText}};
      break;
    }
    for (const ContextualLexer::Start& lexeme : boundary.starts) {
      if (lexeme.relaxed != kEndOfText && lexeme.relaxed != terminal) continue;
      for (const LexerPaths::Path& path : paths_.From(lexeme)) {
        if (path.terminal == (is_text ? terminal : kEndOfText)) consider(path);
      }
    }
  }
  if (!best) recognizer_.budget().Fail(absl::InternalError("a planned terminal cannot be written"));
  if (!best || !recognizer_.budget().Spend(10 + best->text.size())) return false;
  at.ending.text += best->text;
  AppendOutsideText(terminal, at.ending);
  std::ranges::sort(best->guards);
  at.guards.assign(best->guards.begin(), std::unique(best->guards.begin(), best->guards.end()));
  at.terminal = terminal;
  at.states = std::move(best->states);
  at.column = Lexer::ColumnAfter(0, best->text);
  return true;
}

void CompletionFinder::AppendBlanks(int32_t column, Start& at) {
  Lexer& lexer = recognizer_.automaton().lexer;
  if (column == at.column || !recognizer_.budget().Spend(column)) return;
  const std::string blanks =
      column > at.column ? std::string(column - at.column, ' ') : "\n" + std::string(column, ' ');
  at.ending.text += blanks;
  at.guards.clear();
  for (const LexerState state : at.states) {
    for (const LexemeEnd& end : lexer.ends(lexer.Uncounted(lexer.Step(state, blanks)))) {
      if (end.label == at.terminal) at.guards.push_back(end.guard);
    }
  }
}

Ending CompletionFinder::Follow(const Start& start, CompletionPlanner::Plan plan) {
  const std::optional<Indentation>& marks = recognizer_.grammar().indentation;
  if (marks && !recognizer_.budget().spent())
    EndBlocksWithLines(recognizer_, planner_, start.stack, start.terminal, plan.shifts);
  if (recognizer_.budget().spent()) return {};
  Indenter& indenter = recognizer_.indenter();
  Start at = start;
  ParserState state = start.stack->state;
  LayoutId layout = start.stack->layout;
  for (auto next = plan.shifts.begin(); next != plan.shifts.end(); ++next) {
    if (marks && at.terminal == marks->newline) {
      for (; next->terminal == marks->indent || next->terminal == marks->dedent; ++next) {
        layout = indenter.After(layout, next->terminal);
        state = next->state;
      }
      AppendBlanks(indenter.ColumnOf(layout), at);
    }
    const ScannerId scanner = recognizer_.contextual_lexer().Of(state, indenter.NewlinesOf(layout));
    if (!AppendTerminal(scanner, next->terminal, at)) break;
    layout = indenter.After(layout, next->terminal);
    state = next->state;
  }
  return at.ending;
}

std::vector<CompletionFinder::Start> CompletionFinder::FindStarts(
    const Continuations& continuations, std::string_view tail) {
  const Lexer& lexer = recognizer_.automaton().lexer;
  std::vector<Start> starts;
  for (const Stack& stack : continuations.text_exits) AddStartsOutsideText("", stack, starts);
  for (const ParserConfig& config : continuations.configs) {
    if (config.is_framed()) {
      // If the lexeme may end here, another configuration already covers that case.
      if (!lexer.ends(config.lexeme).empty()) continue;
      Ending ending;
      const Stack below = AppendValue(config, std::string(tail), ending.text);
      ending.value_size_bytes = ending.text.size();
      AddStarts({std::move(ending), below, config.scanner, {kAnyText}}, starts);
      continue;
    }
    for (const auto& [terminal, text, guards, states] :
         paths_.From({config.scanner, config.lexeme})) {
      if (terminal == kEndOfText) {
        AddStartsOutsideText(text, config.stack, starts);
      } else if (recognizer_.indenter().CanShift(config.stack, terminal)) {
        const int32_t column = Lexer::ColumnAfter(lexer.column(config.lexeme), text);
        AddStarts({{text}, config.stack, terminal, guards, states, column}, starts);
      }
    }
  }
  return starts;
}

std::string CompletionFinder::FindStart(const ParserConfigs& configs, std::string_view tail,
                                        size_t max_size_bytes) {
  max_value_size_bytes_ = max_size_bytes;
  const Ending ending = Find(configs, tail);
  max_value_size_bytes_ = std::string::npos;
  if (!ending.specials.empty()) max_size_bytes = std::min(max_size_bytes, ending.specials[0].first);
  return ending.text.substr(0, max_size_bytes);
}

Ending CompletionFinder::Find(const ParserConfigs& configs, std::string_view tail) {
  const Continuations continuations = recognizer_.FindContinuations(configs, tail);
  if (recognizer_.IsComplete(continuations)) return {};
  std::vector<Start> starts = FindStarts(continuations, tail);
  if (starts.empty()) recognizer_.budget().Fail(absl::InternalError("no terminal can be written"));
  if (recognizer_.budget().spent()) return {};

  const auto key = [](const Start& start) { return std::tie(start.ending, start.stack->state); };
  std::ranges::sort(starts, {}, key);
  std::vector<CompletionPlanner::Seed> seeds;
  for (size_t i = 0; i < starts.size(); ++i) {
    const int rank =
        i > 0 && key(starts[i]) == key(starts[i - 1]) ? seeds.back().rank : static_cast<int>(i);
    seeds.push_back({starts[i].stack,
                     std::ssize(starts[i].ending.text) + std::ssize(starts[i].ending.specials),
                     rank});
  }
  const CompletionPlanner::Plan plan = planner_.Find(seeds);
  const auto tied = std::ranges::equal_range(seeds, plan.rank, {}, &CompletionPlanner::Seed::rank);
  const auto start_of = [&](const CompletionPlanner::Seed& seed) -> const Start& {
    return starts[&seed - seeds.data()];
  };
  if (std::ranges::all_of(tied, [&](const CompletionPlanner::Seed& seed) {
        // Under Indentation, Follow reads the stack again, so each start needs its own plan.
        return &start_of(seed) == &starts[plan.rank] ||
               (!recognizer_.grammar().indentation &&
                start_of(seed).guards == starts[plan.rank].guards);
      })) {
    return Follow(starts[plan.rank], plan);
  }
  // Guards have no stable order, so every tied start is followed and the texts are compared.
  std::optional<std::pair<int64_t, Ending>> best;
  for (const CompletionPlanner::Seed& seed : tied) {
    const CompletionPlanner::Plan own = planner_.Find({&seed, 1});
    std::pair way(own.cost, Follow(start_of(seed), own));
    if (!best || way < *best) best = std::move(way);
  }
  return best.value().second;
}

}  // namespace lockstep::grammar
