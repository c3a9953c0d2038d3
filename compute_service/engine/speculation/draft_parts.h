// Loads what the DraftPlanner needs.

#pragma once

#include "compute_service/engine/speculation/draft_planner.h"

namespace lockstep::compute {

struct LoadedModel {
  const Checkpoint& checkpoint;
  const Plan& plan;
  const Runner& runner;
  std::shared_ptr<const Vocabulary> vocabulary;
  std::shared_ptr<ThreadPool> threads;
};

// `draft` is the separate draft model, if the plan has one.
absl::StatusOr<DraftPlanner::Parts> LoadDraftParts(const LoadedModel& model,
                                                   const Checkpoint* draft);

}  // namespace lockstep::compute
