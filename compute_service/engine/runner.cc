#include "compute_service/engine/runner.h"

#include "compute_service/engine/devices.h"

namespace lockstep::compute {
namespace {

// With more rows arithmetic sets the pace, and the int8 copy takes as much of that as the head.
constexpr int kMaxEstimatedRowCount = 8;

}  // namespace

absl::StatusOr<std::unique_ptr<Runner>> Runner::Create(const Checkpoint& checkpoint,
                                                       const Plan& plan) {
  const ModelSpec& spec = checkpoint.spec;
  ASSIGN_OR_RETURN(std::unique_ptr<Device> device, CreateDevice(plan, spec));
  ASSIGN_OR_RETURN(Weights weights,
                   LoadWeights(checkpoint, plan.precision, *device,
                               plan.has_head_bounds() ? HeadForm::kBounded : HeadForm::kPlain));
  ASSIGN_OR_RETURN(
      const Activations activations,
      Activations::Create(*device, spec, plan.max_row_count(), plan.max_query_count()));
  ASSIGN_OR_RETURN(KvCache cache, KvCache::Create(*device, spec, plan.kv));
  RETURN_IF_ERROR(device->Finish());
  return std::make_unique<Runner>(std::move(device), std::move(weights), std::move(cache),
                                  activations, RopeTable(spec.rope, spec.head_size), plan);
}

Runner::Runner(std::unique_ptr<Device> device, Weights weights, KvCache cache,
               const Activations& activations, RopeTable rope, const Plan& plan)
    : device_(std::move(device)),
      weights_(std::move(weights)),
      cache_(std::move(cache)),
      activations_(activations),
      rope_(std::move(rope)),
      margin_(plan.margin),
      rope_rows_(static_cast<size_t>(plan.max_row_count()) * rope_.head_size()),
      choices_(plan.max_query_count()) {
  runs_.reserve(plan.max_batch_count);
  tokens_.reserve(plan.max_row_count());
  ordered_.reserve(choices_.size());
  rows_.reserve(choices_.size());
  queries_.reserve(choices_.size());
}

void Runner::StartPass(std::span<const Work> pass, Rounding rounding) {
  const size_t head_size = rope_.head_size();
  runs_.clear();
  tokens_.clear();
  for (const auto& [sequence, token_count, _] : pass) {
    const int first = sequence->cached_count;
    runs_.push_back({.first_row = static_cast<int>(tokens_.size()),
                     .row_count = token_count,
                     .first_position = first,
                     .pages = sequence->tables.pages,
                     .window_pages = sequence->tables.window_pages});
    for (int position = first; position < first + token_count; ++position) {
      rope_.FillRow(position, std::span(rope_rows_).subspan(tokens_.size() * head_size, head_size));
      tokens_.push_back(sequence->TokenAt(position));
    }
  }
  const Batch batch = {runs_, tokens_, std::span(rope_rows_).first(tokens_.size() * head_size)};
  rounding_ = rounding;
  device_->ops().SetRounding(rounding);
  device_->RunPass(batch, rounding == Rounding::kNone ? Replay::kNever : Replay::kForEqualShapes,
                   [&] { Forward(device_->ops(), weights_, batch, cache_, activations_); });
}

absl::Status Runner::Choose(std::span<Pick> picks) {
  // The sampler takes as many adjustments at once as a row has logits.
  while (!picks.empty()) {
    size_t count = 0;
    for (int64_t room = activations_.logits.column_count; count < picks.size(); ++count) {
      room -= std::ssize(picks[count].query.adjustments);
      if (room < 0) break;
    }
    RETURN_IF_ERROR(ChooseTogether(picks.first(count)));
    picks = picks.subspan(count);
  }
  return device_->Finish();
}

HeadRows Runner::Order(std::span<Pick> picks) {
  ordered_.clear();
  HeadWay dense_way = HeadWay::kEstimated;
  for (Pick& pick : picks) {
    pick.way = weights_.int8_head ? CheapestWay(weights_, pick.query) : HeadWay::kWhole;
    dense_way = std::min(dense_way, pick.way);
    if (pick.way != HeadWay::kSparse) ordered_.push_back(&pick);
  }
  const int dense_count = static_cast<int>(ordered_.size());
  if (dense_count > kMaxEstimatedRowCount) dense_way = HeadWay::kWhole;
  for (Pick* pick : ordered_) pick->way = dense_way;
  for (Pick& pick : picks) {
    if (pick.way == HeadWay::kSparse) ordered_.push_back(&pick);
  }
  rows_.clear();
  queries_.clear();
  for (const Pick* pick : ordered_) {
    rows_.push_back(pick->row);
    queries_.push_back(pick->query);
    if (rounding_ != Rounding::kNone && !pick->query.given) queries_.back().margin = margin_;
  }
  return {rows_, queries_, dense_way, dense_count};
}

absl::Status Runner::ChooseTogether(std::span<Pick> picks) {
  Ops& ops = device_->ops();
  const Tensor logits = ShortHead(ops, weights_, Order(picks), activations_);
  ops.Sample(logits, queries_, std::span(choices_).first(picks.size()));
  RETURN_IF_ERROR(device_->Finish());
  for (int i = 0; i < logits.row_count; ++i) {
    Pick& pick = *ordered_[i];
    pick.choice = choices_[i];
    if (!pick.choice.is_close) continue;
    const Clock::time_point start = Clock::now();
    RedoHead(ops, weights_, pick.row, pick.query, logits.Rows(i, 1), activations_);
    ops.Sample(logits.Rows(i, 1), {&pick.query, 1}, {&pick.choice, 1});
    RETURN_IF_ERROR(device_->Finish());
    pick.redo_seconds = SecondsSince(start);
  }
  return absl::OkStatus();
}

}  // namespace lockstep::compute
