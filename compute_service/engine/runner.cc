#include "compute_service/engine/runner.h"

#include "common/base/clock.h"
#include "compute_service/engine/devices.h"

namespace lockstep::compute {
namespace {

// With more rows than this, the LM head is compute-bound. Its int8 copy needs as much arithmetic as
// the head itself, so estimating would save nothing.
constexpr int kMaxEstimatedRowCount = 8;

}  // namespace

absl::StatusOr<std::unique_ptr<Runner>> Runner::Create(const Checkpoint& checkpoint,
                                                       const Plan& plan,
                                                       std::shared_ptr<ThreadPool> threads) {
  const ModelSpec& spec = checkpoint.spec;
  ASSIGN_OR_RETURN(std::unique_ptr<Device> device, CreateDevice(plan, spec, std::move(threads)));
  ASSIGN_OR_RETURN(Weights weights,
                   LoadWeights(checkpoint, plan.precision, *device,
                               plan.has_head_bounds() ? HeadForm::kBounded : HeadForm::kPlain));
  ASSIGN_OR_RETURN(
      const Activations activations,
      Activations::Create(*device, spec, plan.max_row_count(), plan.max_query_count()));
  ASSIGN_OR_RETURN(KvCache cache, KvCache::Create(*device, spec.Attentions(), plan.kv));
  RETURN_IF_ERROR(device->Finish());
  return std::make_unique<Runner>(std::move(device), std::move(weights), std::move(cache),
                                  activations, RopeRows(spec, plan.max_row_count()), plan);
}

absl::StatusOr<std::unique_ptr<Runner>> Runner::CreateForPredictionHead(
    const Checkpoint& checkpoint, Plan plan) const {
  ASSIGN_OR_RETURN(Weights weights,
                   LoadPredictionHead(checkpoint, plan.precision, *device_, weights_));
  const ModelSpec& spec = checkpoint.prediction_head->spec;
  plan.kv = {.type = plan.kv.type, .groups = {plan.kv.groups[0]}};
  plan.margin = 0;
  ASSIGN_OR_RETURN(KvCache cache, KvCache::Create(*device_, spec.Attentions(), plan.kv));
  RETURN_IF_ERROR(device_->Finish());
  return std::make_unique<Runner>(device_, std::move(weights), std::move(cache), activations_,
                                  RopeRows(spec, plan.max_row_count()), plan);
}

Runner::Runner(std::shared_ptr<Device> device, Weights weights, KvCache cache,
               const Activations& activations, RopeRows rope, const Plan& plan)
    : device_(std::move(device)),
      weights_(std::move(weights)),
      cache_(std::move(cache)),
      activations_(activations),
      rope_(std::move(rope)),
      margin_(plan.margin),
      has_sparse_head_(plan.sparse_head),
      has_sharing_layers_(CachingLayerCount(weights_) < std::ssize(weights_.layers)),
      cache_group_count_(plan.kv.groups.size()),
      has_states_(plan.kv.has_states()),
      choices_(plan.max_query_count()) {
  runs_.reserve(plan.max_batch_count);
  tokens_.reserve(plan.max_row_count());
  pass_rows_.reserve(plan.max_row_count());
  ordered_.reserve(choices_.size());
  rows_.reserve(choices_.size());
  queries_.reserve(choices_.size());
}

Batch Runner::BatchOf(const PassInput& input, Rows rows) {
  runs_.clear();
  tokens_.clear();
  pass_rows_.clear();
  for (int pass_row = 0; const PassInput::Item& item : input.items) {
    const int first = rows == Rows::kAll ? 0 : item.unsampled_count;
    if (first < item.token_count) {
      runs_.push_back({.first_row = static_cast<int>(tokens_.size()),
                       .row_count = item.token_count - first,
                       .first_position = item.first_position + first,
                       .states = has_states_ ? item.tables->states.run : RunStates(),
                       .rope_length = item.tables->rope_length});
      std::copy_n(item.tables->pages.begin(), cache_group_count_, runs_.back().pages.begin());
    }
    for (int row = pass_row + first; row < pass_row + item.token_count; ++row) {
      tokens_.push_back(input.tokens[row]);
      pass_rows_.push_back(row);
    }
    pass_row += item.token_count;
  }
  return {runs_, tokens_, rope_.For(runs_)};
}

bool Runner::CanSkipRows(const PassInput& input) const {
  if (!has_sharing_layers_) return false;
  size_t skipped_count = 0;
  for (const PassInput::Item& item : input.items) skipped_count += item.unsampled_count;
  return skipped_count > 0 && input.tokens.size() - skipped_count <= choices_.size();
}

void Runner::StartPass(const PassInput& input, absl::FunctionRef<void(const Batch&)> operations) {
  device_->ops().SetRounding(rounding_ = Rounding::kToPrecision);
  const Batch batch = BatchOf(input, Rows::kAll);
  device_->RunPass(batch, GraphCapture::kNever, [&] { operations(batch); });
}

void Runner::StartPass(const PassInput& input, Rounding rounding) {
  Ops& ops = device_->ops();
  rounding_ = rounding;
  ops.SetRounding(rounding);
  const Batch batch = BatchOf(input, Rows::kAll);
  if (!CanSkipRows(input)) {
    device_->RunPass(
        batch, rounding == Rounding::kNone ? GraphCapture::kNever : GraphCapture::kForEqualShapes,
        [&] { Forward(ops, weights_, batch, cache_, activations_); });
    return rope_.PrepareAfter(batch.runs);
  }
  device_->RunPass(batch, GraphCapture::kNever,
                   [&] { ForwardCachingLayers(ops, weights_, batch, cache_, activations_); });
  rope_.PrepareAfter(batch.runs);
  const Batch sampled = BatchOf(input, Rows::kSampled);
  if (sampled.runs.empty()) return;
  device_->RunPass(sampled, GraphCapture::kNever, [&] {
    ForwardSharingLayers(ops, weights_, sampled, pass_rows_, cache_, activations_);
  });
}

int Runner::ResidualRowOf(const SampleRow& sample) const {
  return static_cast<int>(std::ranges::lower_bound(pass_rows_, sample.row) - pass_rows_.begin());
}

absl::Status Runner::Choose(std::span<SampleRow> samples) {
  // One call of the sampler takes at most as many logit adjustments, over all its rows, as one row
  // has logits.
  while (!samples.empty()) {
    size_t count = 0;
    for (int64_t room = activations_.logits.column_count; count < samples.size(); ++count) {
      room -= std::ssize(samples[count].query.adjustments);
      if (room < 0) break;
    }
    RETURN_IF_ERROR(ChooseTogether(samples.first(count)));
    samples = samples.subspan(count);
  }
  return device_->Finish();
}

HeadRows Runner::SortByHeadMode(std::span<SampleRow> samples) {
  ordered_.clear();
  HeadMode dense_mode = HeadMode::kEstimated;
  for (SampleRow& sample : samples) {
    sample.mode = has_sparse_head_ ? CheapestHeadMode(weights_, sample.query) : HeadMode::kWhole;
    dense_mode = std::min(dense_mode, sample.mode);
    if (sample.mode != HeadMode::kSparse) ordered_.push_back(&sample);
  }
  const int dense_count = static_cast<int>(ordered_.size());
  if (dense_count > kMaxEstimatedRowCount) dense_mode = HeadMode::kWhole;
  for (SampleRow* sample : ordered_) sample->mode = dense_mode;
  for (SampleRow& sample : samples) {
    if (sample.mode == HeadMode::kSparse) ordered_.push_back(&sample);
  }
  rows_.clear();
  queries_.clear();
  for (const SampleRow* sample : ordered_) {
    rows_.push_back(ResidualRowOf(*sample));
    queries_.push_back(sample->query);
    if (rounding_ != Rounding::kNone && !sample->query.given) queries_.back().margin = margin_;
  }
  return {rows_, queries_, dense_mode, dense_count};
}

absl::Status Runner::ChooseTogether(std::span<SampleRow> samples) {
  Ops& ops = device_->ops();
  const Tensor logits = PrunedHead(ops, weights_, SortByHeadMode(samples), activations_);
  ops.Sample(logits, queries_, std::span(choices_).first(samples.size()));
  RETURN_IF_ERROR(device_->Finish());
  for (int i = 0; i < logits.row_count; ++i) {
    SampleRow& sample = *ordered_[i];
    sample.choice = choices_[i];
    if (!sample.choice.is_close) continue;
    const Clock::time_point start = Clock::now();
    RedoHead(ops, weights_, ResidualRowOf(sample), sample.query, logits.Rows(i, 1), activations_);
    ops.Sample(logits.Rows(i, 1), {&sample.query, 1}, {&sample.choice, 1});
    RETURN_IF_ERROR(device_->Finish());
    sample.redo_seconds = SecondsSince(start);
  }
  return absl::OkStatus();
}

}  // namespace lockstep::compute
