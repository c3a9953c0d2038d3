// Chooses the lexemes of a schema's ending. Which shape a container should take depends on what
// those around it still need, so it notes that in the node of each opening mark. Not thread-safe.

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

  // As FrameRules::Hurry.
  std::string CompleteLexeme(const StackNode& top, LexerState lexeme);

 private:
  using CompletionCostsId = int32_t;

  // Null outside all containers.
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
