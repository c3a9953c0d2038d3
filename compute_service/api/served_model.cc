#include "compute_service/api/served_model.h"

#include "common/base/hash.h"
#include "common/base/utf8.h"
#include "common/program/process.h"
#include "compute_service/chat/chat_variables.h"
#include "compute_service/model/family.h"

namespace lockstep::compute {
namespace {

// The device, the kernels and the batch and cache sizes do not affect any result, so they are left
// out.
std::string Fingerprint(const PromptEncoder& prompts, const Engine& engine) {
  Hasher hasher;
  hasher.AddField(engine.facts().weights_hash);
  hasher.AddField(prompts.tokenizer().hash());
  hasher.AddField(prompts.tokenizer().vocabulary()->hash());
  hasher.AddField(prompts.template_hash());
  hasher.AddField(std::to_string(engine.facts().arithmetic_version));
  return fmt::format("v1:{}:kv-{}:{}", NameOf(engine.plan().precision),
                     NameOf(engine.plan().kv.type), hasher.Hex());
}

// Which control tokens end a reply may differ, and so may the unused ids at the end.
absl::Status CheckSameTokens(const Vocabulary& model, const std::filesystem::path& draft_path) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const Tokenizer> tokenizer, Tokenizer::Load(draft_path));
  const Vocabulary& draft = *tokenizer->vocabulary();
  const auto bytes_of = [](const Vocabulary& vocabulary, TokenId token) {
    const bool is_used =
        token < vocabulary.token_count() && vocabulary.kind(token) != TokenKind::kUnused;
    return is_used ? vocabulary.bytes(token) : "";
  };
  const auto shown = [](std::string_view bytes) {
    return bytes.empty() ? "unused" : fmt::format("{:?}", bytes);
  };
  for (TokenId token = 0; token < std::max(model.token_count(), draft.token_count()); ++token) {
    if (bytes_of(model, token) == bytes_of(draft, token)) continue;
    return InvalidArgument(
        "its vocabulary differs from the model's: token {} is {} in the draft model and {} in the "
        "model",
        token, shown(bytes_of(draft, token)), shown(bytes_of(model, token)));
  }
  return absl::OkStatus();
}

v1::Plan ToProto(const Plan& plan) {
  v1::Plan message;
  message.set_device(std::string(plan.device()));
  if (plan.gpu) message.set_gpu_name(plan.gpu->name);
  message.set_precision(std::string(NameOf(plan.precision)));
  message.set_kv_type(std::string(NameOf(plan.kv.type)));
  message.set_attention(std::string(NameOf(plan.attention)));
  message.set_isa(plan.isa);
  message.set_thread_count(plan.thread_count);
  message.set_max_batch_count(plan.max_batch_count);
  message.set_max_waiting_count(plan.max_waiting_count);
  message.set_prefill_chunk_token_count(plan.prefill_chunk_token_count);
  message.set_kv_token_count(plan.kv_token_count());
  message.set_context_token_count(plan.context_token_count);
  message.set_certified_head(plan.certified_head);
  message.set_margin(plan.margin);
  message.set_drafts(plan.drafts);
  constexpr std::array kDraftModelNames = {"", "separate", "prediction_head"};
  message.set_draft_model(kDraftModelNames[static_cast<int>(plan.draft_model)]);
  message.set_packed_weights(plan.packed_weights);
  message.set_prefix_cache_token_count(plan.prefix_page_count * kPageTokenCount);
  for (const auto& [setting, reason] : plan.downgrades) message.add_notes(reason);
  return message;
}

}  // namespace

absl::StatusOr<ModelLocation> FetchModel(const std::string& model) {
  // An architecture that we cannot run is refused before its weights are fetched, and before its
  // tokenizer can give a less useful error.
  HubOptions hub = HubOptions::FromEnvironment();
  hub.check_configuration = [](const std::filesystem::path& folder) {
    return ReadModelSpec(folder).status();
  };
  ASSIGN_OR_RETURN(ModelLocation location, ResolveModel(model, ModelFiles::kAll, hub));
  RETURN_IF_ERROR(hub.check_configuration(location.path));
  return location;
}

absl::StatusOr<ServedModel> ServedModel::Load(const ModelOptions& options) {
  if (!options.date.empty()) RETURN_IF_ERROR(At("--date", CheckDate(options.date)));
  if (!options.draft_model.empty() && options.engine.no_drafts)
    return InvalidArgument("--draft-model cannot be used with --no-drafts");
  ASSIGN_OR_RETURN(const ModelLocation location, FetchModel(options.model));
  absl::StatusOr<ModelLocation> draft = ModelLocation();
  if (!options.draft_model.empty()) draft = At("--draft-model", FetchModel(options.draft_model));
  RETURN_IF_ERROR(draft.status());
  if (options.on_fetched) options.on_fetched();
  const std::filesystem::path& path = location.path;
  ASSIGN_OR_RETURN(PromptEncoder prompts, PromptEncoder::Load(path, options.chat_template_file));
  if (!draft->path.empty()) {
    RETURN_IF_ERROR(
        At("--draft-model", CheckSameTokens(*prompts.tokenizer().vocabulary(), draft->path)));
  }
  RequestDefaults defaults = {.date = options.date,
                              .forces_end = options.forces_end,
                              .strips_leading_space = prompts.tokenizer().strips_leading_space()};
  ASSIGN_OR_RETURN(defaults.sampling, ReadModelSampling(path));
  ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine,
                   Engine::Create(path, prompts.tokenizer().vocabulary(), options.engine,
                                  prompts.verbatim_encoder(), draft->path));
  return ServedModel(
      ReplaceInvalidUtf8(options.served_name.empty() ? options.model : options.served_name),
      location.commit, std::move(prompts), std::move(engine), std::move(defaults));
}

ServedModel::ServedModel(std::string name, std::string revision, PromptEncoder prompts,
                         std::unique_ptr<Engine> engine, RequestDefaults defaults)
    : name_(std::move(name)),
      revision_(std::move(revision)),
      prompts_(std::move(prompts)),
      engine_(std::move(engine)),
      fingerprint_(Fingerprint(prompts_, *engine_)),
      defaults_(std::move(defaults)) {}

RequestDefaults ServedModel::Defaults() const {
  RequestDefaults defaults = defaults_;
  if (defaults.date.empty()) defaults.date = TodayInUtc();
  return defaults;
}

v1::Summary ServedModel::StartSummary() const {
  const Plan& plan = engine_->plan();
  v1::Summary summary;
  summary.set_model(name_);
  summary.set_revision(revision_);
  summary.set_fingerprint(fingerprint_);
  summary.set_device(plan.DeviceName());
  if (Has16Bits(plan.precision)) summary.set_margin(plan.margin);
  return summary;
}

v1::GetModelInfoResponse ServedModel::Describe() const {
  const ModelFacts& facts = engine_->facts();
  const Vocabulary& vocabulary = *engine_->vocabulary();
  v1::GetModelInfoResponse info;
  info.set_name(name_);
  info.set_revision(revision_);
  info.set_fingerprint(fingerprint_);
  info.set_architecture(facts.architecture);
  info.set_parameter_count(facts.parameter_count);
  info.set_weight_size_bytes(facts.weight_size_bytes);
  info.set_vocabulary_token_count(vocabulary.token_count());
  for (const TokenId token : vocabulary.end_tokens()) info.add_end_token_ids(token);
  *info.mutable_plan() = ToProto(engine_->plan());
  info.set_server_version(std::string(Version()));
  info.set_date(Defaults().date);
  return info;
}

}  // namespace lockstep::compute
