// Computes the model's probability for each option of a choice constraint.
//
// An option's weight is the probability that the answer starts with the option's tokenization. If
// one option is a prefix of another, the longer option's probability is subtracted from it. The
// empty option has the probability of an end token. Where a leading space is stripped, the option
// with that space counts too. The weights are then scaled to sum to 1.

#pragma once

#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "compute_service/api/served_model.h"

namespace lockstep::compute {

inline constexpr int kMaxScoredChoiceCount = 256;

struct ChoiceScoring {
  std::vector<TokenId> lead;  // The tokens before the answer: the prompt and any reasoning.
  std::vector<std::string> texts;
  bool strips_leading_space = false;
  bool scores_end_tokens = true;  // If false, the empty option gets the remaining probability.
  std::string tenant;
  std::string cache_salt;
  std::stop_token stop;
};

// Does not block. `done` is called once, on any thread, with a probability for each text.
void ScoreChoices(const ServedModel& model, ChoiceScoring scoring,
                  std::function<void(absl::StatusOr<std::vector<double>>)> done);

}  // namespace lockstep::compute
