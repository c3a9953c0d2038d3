#include "compute_service/engine/speculation/draft_parts.h"

#include <spdlog/spdlog.h>

#include "compute_service/engine/devices.h"

namespace lockstep::compute {
namespace {

// The first timed pass replaces this scale, so only the proportions matter.
PassCost::Prior CostPriorOf(const Plan& plan, const ModelSpec& spec, int64_t token_read_bytes) {
  const double bytes_per_second = plan.gpu ? 1e12 : 3e10;
  const auto page_bytes =
      static_cast<double>(KvCache::PageSizeBytes(spec.Attentions(), plan.kv.type));
  return {static_cast<double>(token_read_bytes) / bytes_per_second,
          page_bytes / kPageTokenCount / bytes_per_second};
}

absl::StatusOr<std::unique_ptr<DraftModel>> LoadSeparateModel(const LoadedModel& model,
                                                              const Checkpoint& draft) {
  ASSIGN_OR_RETURN(const Plan plan, PlanForDraftModel(model.plan, draft));
  ASSIGN_OR_RETURN(std::unique_ptr<Runner> runner, Runner::Create(draft, plan, model.threads));
  return MakeSeparateDraftModel(std::move(runner), plan, model.vocabulary);
}

absl::StatusOr<std::unique_ptr<DraftModel>> LoadOwnHead(const LoadedModel& model) {
  RETURN_IF_ERROR(model.checkpoint.prediction_head.status());
  if (model.plan.draft_model != DraftModelKind::kPredictionHead)
    return InvalidArgument(
        "it does not fit the spare memory, or it is quantized and the model is not");
  return MakePredictionHead(model.checkpoint, model.plan, model.runner);
}

}  // namespace

absl::StatusOr<DraftPlanner::Parts> LoadDraftParts(const LoadedModel& model,
                                                   const Checkpoint* draft) {
  const Plan& plan = model.plan;
  const Checkpoint& checkpoint = model.checkpoint;
  const absl::StatusOr<StoredPredictionHead>& head = checkpoint.prediction_head;
  DraftPlanner::Parts parts = {CostPriorOf(plan, checkpoint.spec, TokenReadBytes(checkpoint))};
  std::unique_ptr<DraftModel> draft_model;
  PassCost::Prior cost_prior = {};
  if (draft != nullptr) {
    ASSIGN_OR_RETURN(draft_model, At("--draft-model", LoadSeparateModel(model, *draft)));
    cost_prior = CostPriorOf(plan, draft->spec, TokenReadBytes(*draft));
  } else if (plan.drafts && !absl::IsNotFound(head.status())) {
    // The model runs without its head, so no fault of the head's is an error.
    absl::StatusOr<std::unique_ptr<DraftModel>> loaded = LoadOwnHead(model);
    if (loaded.ok()) {
      draft_model = *std::move(loaded);
      cost_prior = CostPriorOf(plan, head->spec, TokenReadBytes(checkpoint, *head));
      spdlog::info("the checkpoint's prediction head drafts tokens");
    } else {
      spdlog::warn("the checkpoint's prediction head is not used: {}", Message(loaded.status()));
    }
  }
  if (plan.fixed_draft_cost) {
    parts.cost_prior = {.weight_seconds = 1, .is_fixed = true};
    cost_prior = {.weight_seconds = *plan.fixed_draft_cost, .is_fixed = true};
  }
  if (draft_model)
    parts.model =
        std::make_unique<ModelDrafter>(std::move(draft_model), cost_prior, model.vocabulary);
  return parts;
}

}  // namespace lockstep::compute
