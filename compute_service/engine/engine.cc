#include "compute_service/engine/engine.h"

#include <spdlog/spdlog.h>

#include "compute_service/chat/chat_format.h"
#include "compute_service/engine/devices.h"
#include "compute_service/engine/kept_ending.h"
#include "compute_service/engine/loop.h"
#include "compute_service/engine/speculation/draft_parts.h"

namespace lockstep::compute {
namespace {

absl::StatusOr<std::shared_ptr<const Vocabulary>> FirstTokens(
    std::shared_ptr<const Vocabulary> vocabulary, int count) {
  if (vocabulary->token_count() <= count) return vocabulary;
  std::vector<Vocabulary::Token> tokens;
  tokens.reserve(count);
  for (TokenId token = 0; token < count; ++token) {
    tokens.push_back({std::string(vocabulary->bytes(token)), vocabulary->kind(token)});
  }
  return Vocabulary::Create(tokens);
}

std::shared_ptr<const TokenMask> MaskOfUsedTokens(const Vocabulary& vocabulary) {
  const auto mask = std::make_shared<TokenMask>(vocabulary.token_count());
  for (TokenId token = 0; token < vocabulary.token_count(); ++token) {
    if (vocabulary.kind(token) != TokenKind::kUnused) mask->Allow(token);
  }
  return mask;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(const std::filesystem::path& folder,
                                                       std::shared_ptr<const Vocabulary> vocabulary,
                                                       const EngineOptions& options,
                                                       TextEncoder encode,
                                                       const std::filesystem::path& draft_folder) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(folder));
  if (draft_folder.empty())
    return Create(checkpoint, std::move(vocabulary), options, std::move(encode));
  ASSIGN_OR_RETURN(const Checkpoint draft, At("--draft-model", OpenCheckpoint(draft_folder)));
  return Create(checkpoint, std::move(vocabulary), options, std::move(encode), &draft);
}

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(const Checkpoint& checkpoint,
                                                       std::shared_ptr<const Vocabulary> vocabulary,
                                                       const EngineOptions& options,
                                                       TextEncoder encode,
                                                       const Checkpoint* draft) {
  ASSIGN_OR_RETURN(Plan plan, PlanForThisMachine(options, checkpoint, draft));
  spdlog::info("running on {}", plan.DeviceName());
  for (const auto& [setting, reason] : plan.downgrades) spdlog::warn("{}", reason);
  ASSIGN_OR_RETURN(vocabulary, FirstTokens(std::move(vocabulary), checkpoint.spec.token_count));
  const auto threads = std::make_shared<ThreadPool>(plan.thread_count);
  ASSIGN_OR_RETURN(std::unique_ptr<Runner> runner, Runner::Create(checkpoint, plan, threads));
  ASSIGN_OR_RETURN(DraftPlanner::Parts draft_parts,
                   LoadDraftParts({checkpoint, plan, *runner, vocabulary, threads}, draft));
  if (draft_parts.model == nullptr) plan.draft_model = DraftModelKind::kNone;
  ModelFacts facts = {.architecture = checkpoint.spec.architecture,
                      .weights_hash = runner->weights().hash,
                      .arithmetic_version = kArithmeticVersion,
                      .token_count = checkpoint.spec.token_count,
                      .parameter_count = checkpoint.totals.parameter_count,
                      .weight_size_bytes = checkpoint.totals.size_bytes};
  auto loop = std::make_unique<Loop>(plan, std::move(runner), std::move(draft_parts));
  return std::unique_ptr<Engine>(new Engine(std::move(plan), std::move(facts),
                                            std::move(vocabulary), std::move(encode),
                                            std::move(loop)));
}

Engine::Engine(Plan plan, ModelFacts facts, std::shared_ptr<const Vocabulary> vocabulary,
               TextEncoder encode, std::unique_ptr<Loop> loop)
    : plan_(std::move(plan)),
      facts_(std::move(facts)),
      vocabulary_(std::move(vocabulary)),
      encode_(std::move(encode)),
      free_mask_(MaskOfUsedTokens(*vocabulary_)),
      reasoning_format_(ReasoningFormatFor(*vocabulary_)),
      loop_(std::move(loop)) {}

Engine::~Engine() = default;

absl::Status Engine::Check(const Request& request) const {
  return CheckRequest(request, {.token_count = facts_.token_count,
                                .vocabulary_token_count = vocabulary_->token_count(),
                                .context_token_count = plan_.context_token_count});
}

absl::StatusOr<RequestId> Engine::Submit(Request request, std::shared_ptr<Listener> listener) {
  RETURN_IF_ERROR(Check(request));
  if (const int room = plan_.context_token_count - static_cast<int>(request.prompt.size());
      !request.max_token_count || (*request.max_token_count > room && !request.replay)) {
    request.max_token_count = room;
  }
  Reasoning reasoning(
      reasoning_format_ && !request.reply_form.has_thinking_in_constraint
          ? reasoning_format_->Open(request.prompt, request.reply_form)
          : nullptr,
      request.max_reasoning_token_count,
      request.masks ? Reasoning::Answer::kConstrained : Reasoning::Answer::kFree,
      request.end_token.closes_thinking ? vocabulary_->end_tokens() : std::span<const TokenId>());
  if (request.masks != nullptr && request.may_force_end && !request.replay) {
    if (const auto first = request.masks->Await(std::chrono::microseconds(0));
        first && first->ok()) {
      RETURN_IF_ERROR(KeptEnding::Create(**first, *vocabulary_, *request.max_token_count,
                                         reasoning.MinTokensBeforeAnswer(), request.end_token)
                          .status());
    }
  }
  const RequestId id = next_id_++;
  std::optional<Drafter> drafter;
  if (plan_.drafts)
    drafter.emplace(*vocabulary_, request.masks ? encode_ : nullptr, request.prompt);
  RETURN_IF_ERROR(loop_->Add(std::make_unique<Sequence>(
      id, std::move(request), plan_, std::move(reasoning), std::move(drafter), std::move(listener),
      vocabulary_, free_mask_)));
  return id;
}

void Engine::Cancel(RequestId id) { loop_->Cancel(id); }

absl::Status Engine::health() const { return loop_->health(); }

double Engine::stalled_seconds() const { return loop_->stalled_seconds(); }

EngineCounters Engine::counters() const {
  EngineCounters counters = loop_->counters();
  if (plan_.gpu) {
    counters.gpu_used_bytes = GpuUsedBytes().value_or(0);
    counters.gpu_total_bytes = plan_.gpu->total_bytes;
  }
  return counters;
}

}  // namespace lockstep::compute
