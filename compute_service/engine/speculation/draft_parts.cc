#include "compute_service/engine/speculation/draft_parts.h"

#include <spdlog/spdlog.h>

#include "compute_service/engine/devices.h"

namespace lockstep::compute {
namespace {

// The first timed pass replaces this scale, so only the proportions matter.
PassCost::Guess GuessCost(const Plan& plan, const ModelSpec& spec, int64_t token_read_bytes) {
  const double bytes_per_second = plan.gpu ? 1e12 : 3e10;
  const KvCacheSpec one_page = {
      .type = plan.kv.type,
      .groups = std::vector(kMaxCacheGroupCount, CacheGroupSpec{.page_count = 1})};
  const auto page_bytes = static_cast<double>(KvCache::SizeBytes(spec.Attentions(), one_page));
  return {static_cast<double>(token_read_bytes) / bytes_per_second,
          page_bytes / kPageTokenCount / bytes_per_second};
}

absl::StatusOr<std::unique_ptr<DraftModel>> LoadSeparateModel(const LoadedModel& model,
                                                              const Checkpoint& draft) {
  ASSIGN_OR_RETURN(const Plan plan, PlanForDraftModel(model.plan, draft));
  ASSIGN_OR_RETURN(std::unique_ptr<Runner> runner, Runner::Create(draft, plan, model.threads));
  return MakeSeparateDraftModel(std::move(runner), plan, model.vocabulary);
}

}  // namespace

absl::StatusOr<DraftPlanner::Parts> LoadDraftParts(const LoadedModel& model,
                                                   const Checkpoint* draft) {
  const Plan& plan = model.plan;
  const Checkpoint& checkpoint = model.checkpoint;
  const absl::StatusOr<StoredPredictionHead>& head = checkpoint.prediction_head;
  DraftPlanner::Parts parts = {GuessCost(plan, checkpoint.spec, TokenReadBytes(checkpoint))};
  std::unique_ptr<DraftModel> draft_model;
  PassCost::Guess guess = {};
  if (draft != nullptr) {
    ASSIGN_OR_RETURN(draft_model, At("--draft-model", LoadSeparateModel(model, *draft)));
    guess = GuessCost(plan, draft->spec, TokenReadBytes(*draft));
  } else if (plan.draft_model == DraftModelKind::kPredictionHead) {
    ASSIGN_OR_RETURN(draft_model, MakePredictionHead(checkpoint, plan, model.runner));
    guess = GuessCost(plan, head->spec, TokenReadBytes(checkpoint, *head));
    spdlog::info("the checkpoint's prediction head drafts tokens");
  } else if (plan.drafts && !head.ok() && !absl::IsNotFound(head.status())) {
    spdlog::warn("the checkpoint's prediction head is not used: {}", Message(head.status()));
  }
  if (plan.fixed_draft_cost) {
    parts.guess = {.weight_seconds = 1, .is_fixed = true};
    guess = {.weight_seconds = *plan.fixed_draft_cost, .is_fixed = true};
  }
  if (draft_model)
    parts.model = std::make_unique<ModelDrafter>(std::move(draft_model), guess, model.vocabulary);
  return parts;
}

}  // namespace lockstep::compute
