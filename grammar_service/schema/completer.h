// Chooses the lexemes of a short completion of a schema's value, one at a time. Not thread-safe.
//
// The cheapest way to close the innermost container is not always the cheapest overall, because its
// shape can decide what the containers around it still require. So each shape carries the extra
// cost that it causes further out (CompletionCosts). These costs are computed from the outside in,
// and cached in the stack node of each opening bracket.

#pragma once

#include <deque>
#include <string>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/schema/next_lexemes.h"

namespace lockstep::grammar {

class SchemaCompleter {
 public:
  SchemaCompleter(NextLexemes& next_lexemes, FrameStore& frames, Budget& budget)
      : next_lexemes_(next_lexemes), frames_(frames), budget_(budget) {}

  // Implements FrameRules::CompleteLexeme.
  std::string CompleteLexeme(const StackNode& top, LexerState lexeme);

 private:
  using CompletionCostsId = int32_t;

  // Returns the node of the innermost open bracket, or null outside all containers.
  const StackNode* OpeningOf(const StackNode* node);
  CompletionCostsId CompletionCostsAt(const StackNode& top);

  NextLexemes& next_lexemes_;
  FrameStore& frames_;
  Budget& budget_;
  std::deque<CompletionCosts> completion_costs_ = {{}};
  absl::flat_hash_map<CompletionCosts, CompletionCostsId> ids_ = {{{}, 0}};
  absl::flat_hash_map<std::pair<FrameId, CompletionCostsId>, CompletionCostsId> inside_;
  absl::flat_hash_map<std::tuple<FrameId, CompletionCostsId, LexerState>, std::string> texts_;
};

}  // namespace lockstep::grammar
