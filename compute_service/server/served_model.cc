#include "compute_service/server/served_model.h"

#include <random>

#include "common/base/hash.h"
#include "common/base/utf8.h"
#include "common/rpc/grammar_wire.h"
#include "common/rpc/program.h"
#include "compute_service/checkpoint/model_spec.h"

namespace lockstep::compute {
namespace {

// 53 bits, so that the seed survives JSON readers that hold numbers as doubles.
uint64_t DrawSeed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(0, (uint64_t{1} << 53) - 1)(device);
}

SamplingSpec SamplingOf(const v1::Generation& generation) {
  SamplingSpec sampling = {.temperature = generation.temperature(),
                           .top_k = generation.top_k(),
                           .min_p = generation.min_p(),
                           .seed = generation.seed(),
                           .sample_index = generation.sample_index()};
  if (generation.has_top_p()) sampling.top_p = generation.top_p();
  if (!generation.has_seed() && sampling.temperature > 0) sampling.seed = DrawSeed();
  if (generation.has_logprobs()) sampling.top_logprob_count = generation.logprobs();
  return sampling;
}

// The device, the kernels and the sizes of things change no bit, and so are left out.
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
  RETURN_IF_ERROR(hub.check_configuration(location.folder));
  return location;
}

absl::StatusOr<ServedModel> ServedModel::Load(const ServiceOptions& options) {
  ASSIGN_OR_RETURN(const ModelLocation location, FetchModel(options.model));
  if (options.on_fetched) options.on_fetched();
  const std::filesystem::path& folder = location.folder;
  ASSIGN_OR_RETURN(PromptEncoder prompts, PromptEncoder::Load(folder, options.chat_template_file));
  ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine,
                   Engine::Create(folder, prompts.tokenizer().vocabulary(), options.engine,
                                  prompts.verbatim_encoder()));
  return ServedModel(
      ReplaceInvalidUtf8(options.served_name.empty() ? options.model : options.served_name),
      location.commit, std::move(prompts), std::move(engine));
}

ServedModel::ServedModel(std::string name, std::string revision, PromptEncoder prompts,
                         std::unique_ptr<Engine> engine)
    : name_(std::move(name)),
      revision_(std::move(revision)),
      prompts_(std::move(prompts)),
      engine_(std::move(engine)),
      fingerprint_(Fingerprint(prompts_, *engine_)) {}

absl::StatusOr<Request> ServedModel::Translate(const v1::Generation& generation) const {
  RETURN_IF_ERROR(CheckFieldsAreKnown(generation));
  Request request = {
      .sampling = SamplingOf(generation),
      .min_token_count = generation.min_tokens(),
      .stop_strings = {generation.stop().begin(), generation.stop().end()},
      .stop_tokens = {generation.stop_token_ids().begin(), generation.stop_token_ids().end()},
      .logit_biases = {generation.logit_bias().begin(), generation.logit_bias().end()},
      .penalties = {generation.presence_penalty(), generation.frequency_penalty()},
      .may_force_end = !generation.no_forced_end(),
      .expected_tokens = {generation.expected_token_ids().begin(),
                          generation.expected_token_ids().end()},
      .cache_salt = generation.cache_salt()};
  if (generation.has_repetition_penalty())
    request.penalties.repetition = generation.repetition_penalty();
  if (generation.has_prompt_logprobs())
    request.scoring = {.top_logprob_count = generation.prompt_logprobs()};
  if (generation.has_max_tokens()) request.max_token_count = generation.max_tokens();
  if (generation.has_max_reasoning_tokens()) {
    request.max_reasoning_token_count = generation.max_reasoning_tokens();
  }
  if (generation.prompt().has_chat()) request.prompt_form = PromptForm::kChat;
  const std::string& schema = generation.constraint().json_schema();
  const bool is_shown =
      generation.prompt().has_chat() && !generation.hide_schema() && !schema.empty();
  ASSIGN_OR_RETURN(request.prompt, prompts_.Encode(generation.prompt(), {schema, is_shown}));
  absl::Status refusal = engine_->Check(request);
  if (refusal.ok()) return request;
  if (!is_shown || !absl::IsInvalidArgument(refusal)) return refusal;

  const int64_t shown_token_count = std::ssize(request.prompt);
  ASSIGN_OR_RETURN(request.prompt, prompts_.Encode(generation.prompt(), {schema, false}));
  if (!engine_->Check(request).ok()) return refusal;
  return InvalidArgument(
      "{}. The schema shown to the model takes {} of the prompt's tokens; with --hide-schema "
      "(hide_schema in a request) the prompt fits, and the schema is still enforced",
      Message(refusal), shown_token_count - std::ssize(request.prompt));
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
  return info;
}

}  // namespace lockstep::compute
