// Finds how likely the model finds each text of a choice.
//
// A text's weight is the probability that the answer starts with its tokens, as the tokenizer cuts
// it. If one text is a prefix of another, the longer one's probability is subtracted from it. The
// empty text has the probability of an end token. Where a leading space is stripped, the text with
// that space counts too. The weights are then scaled to sum to 1.

#pragma once

#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "compute_service/api/served_model.h"

namespace lockstep::compute {

inline constexpr int kMaxScoredChoiceCount = 256;

struct ChoiceScoring {
  std::vector<TokenId> lead;  // All that stands before the answer.
  std::vector<std::string> texts;
  bool strips_leading_space = false;
  bool scores_end_tokens = true;  // If not, the empty text has all that the others leave.
  std::string tenant;
  std::string cache_salt;
  std::stop_token stop;
};

// Does not block. `done` is called once, on any thread, with a probability for each text.
void ScoreChoices(const ServedModel& model, ChoiceScoring scoring,
                  std::function<void(absl::StatusOr<std::vector<double>>)> done);

}  // namespace lockstep::compute
