// Finds how likely the model finds each text of a choice.
//
// A text's weight is the probability that the answer starts with its tokens, as the tokenizer cuts
// it, less that of the other texts which go on from there. The weights are then scaled to sum to 1.

#pragma once

#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "compute_service/server/served_model.h"

namespace lockstep::compute {

inline constexpr int kMaxScoredChoiceCount = 256;

struct ChoiceScoring {
  std::vector<TokenId> lead;  // All that stands before the answer.
  std::vector<std::string> texts;
  std::string cache_salt;
  std::stop_token stop;
};

// Does not block. `done` is called once, on any thread, with a probability for each text.
void ScoreChoices(const ServedModel& model, ChoiceScoring scoring,
                  std::function<void(absl::StatusOr<std::vector<double>>)> done);

}  // namespace lockstep::compute
