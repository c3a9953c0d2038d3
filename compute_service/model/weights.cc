#include "compute_service/model/weights.h"

#include "compute_service/model/tensor_loader.h"
#include "compute_service/numerics/estimates.h"

namespace lockstep::compute {
namespace {

// After an error it returns empty weights and keeps the first error. The order of the calls goes
// into the fingerprint, so it must never change for a model that a release could run.
class WeightLoader {
 public:
  WeightLoader(const Checkpoint& checkpoint, Precision precision, Device& device)
      : checkpoint_(checkpoint),
        spec_(checkpoint.spec),
        precision_(precision),
        device_(device),
        tensors_(ArithmeticSettings(spec_) + (checkpoint.norm_offset != 0 ? " norms from one" : ""),
                 precision, device) {}

  absl::StatusOr<Weights> Load(HeadForm head_form) {
    Weights weights = {.embedding_scale = spec_.embedding_scale,
                       .head = Linear(checkpoint_.embedding)};
    weights.embedding = weights.head.matrix;
    if (const std::optional<StoredLayerInputs>& stored = checkpoint_.layer_inputs) {
      weights.layer_inputs = {Linear(stored->first).matrix, Linear(stored->second),
                              Norm(stored->norm)};
    }
    const std::vector<AttentionSpec> attentions = spec_.Attentions();
    for (int index = 0; index < spec_.layer_count() && status_.ok(); ++index) {
      weights.layers.push_back(
          LoadLayer(checkpoint_.layers[index], spec_.layers[index], attentions[index]));
    }
    // The head is linear, so the norm before it can scale the logits.
    weights.final_norm = Norm(checkpoint_.final_norm, spec_.logit_scale);
    if (checkpoint_.head) weights.head = Linear(*checkpoint_.head);
    weights.head_bounds.logit_cap = spec_.logit_cap;
    RETURN_IF_ERROR(status_);
    if (head_form == HeadForm::kBounded) {
      RETURN_IF_ERROR(LoadHeadBounds(checkpoint_.head_matrix(), weights));
    }
    weights.later_parts = tensors_.later_parts();
    weights.hash = tensors_.Hash();
    return weights;
  }

  absl::StatusOr<Weights> LoadPredictionHead(const Weights& model) {
    ASSIGN_OR_RETURN(const StoredPredictionHead stored, checkpoint_.prediction_head);
    Weights weights = {
        .embedding = model.embedding,
        .prediction_input = {Norm(stored.embedding_norm), Norm(stored.hidden_norm),
                             Linear(stored.projection)},
        .layers = {LoadLayer(stored.layer, stored.spec.layers[0], stored.spec.Attentions()[0])},
        .final_norm = Norm(stored.final_norm),
        .head = model.head,
        .head_bounds = {.logit_cap = spec_.logit_cap},
        .later_parts = tensors_.later_parts()};
    RETURN_IF_ERROR(status_);
    return weights;
  }

 private:
  template <typename T>
  T ValueOrEmpty(absl::StatusOr<T> result) {
    status_.Update(result.status());
    return std::move(result).value_or(T());
  }

  LinearWeights Linear(const StoredLinear& stored,
                       TensorLoader::Use use = TensorLoader::Use::kPlain) {
    return status_.ok() ? ValueOrEmpty(tensors_.LoadLinear(stored, use)) : LinearWeights();
  }
  const float* Floats(std::span<const float> values) {
    return ValueOrEmpty(tensors_.Upload(values));
  }
  const float* Floats(const std::optional<StoredTensor>& stored) {
    return stored ? Floats(tensors_.Read(*stored)) : nullptr;
  }

  NormWeights NormOf(std::span<const float> scales) {
    return {Floats(scales), static_cast<int>(scales.size()), spec_.norm_epsilon};
  }
  NormWeights Norm(const StoredTensor& stored, float factor = 1) {
    std::vector<float> scales = tensors_.Read(stored);
    for (float& scale : scales) {
      if (checkpoint_.norm_offset != 0) scale += checkpoint_.norm_offset;
      scale *= factor;
    }
    return NormOf(scales);
  }
  std::optional<NormWeights> NormIfAny(const std::optional<StoredTensor>& stored) {
    return stored ? std::optional(Norm(*stored)) : std::nullopt;
  }

  void LoadRecurrence(const StoredRecurrence& stored, const RecurrentSpec& spec, Layer& layer) {
    const std::vector<float> by_channel = tensors_.Read(stored.taps);
    std::vector<float> taps(by_channel.size());
    for (size_t i = 0; i < taps.size(); ++i)
      taps[i % spec.tap_count * spec.channel_count + i / spec.tap_count] = by_channel[i];
    RecurrentWeights& weights =
        layer.recurrence.emplace(RecurrentWeights{spec, Floats(taps), Floats(stored.bias)});
    if (!spec.is_delta()) return;
    std::vector<float> rates = tensors_.Read(stored.decay_rates);
    for (float& rate : rates) {
      if (stored.has_rate_logs) rate = -Exp(rate);
    }
    weights.decay_rates = Floats(rates);
    weights.time_biases = Floats(stored.time_biases);
    layer.value_norm = NormOf(tensors_.Read(stored.norm));
  }

  SharedMlpWeights LoadSharedMlp(const StoredSharedMlp& stored, const LayerSpec& spec) {
    SharedMlpWeights shared = {.size = spec.shared_mlp_size,
                               .gate_up = Linear(stored.gate_up, TensorLoader::Use::kGated),
                               .down = Linear(stored.down)};
    if (spec.shared_mlp == SharedMlp::kGated) {
      shared.gate = Linear(stored.gate);
      return shared;
    }
    shared.output_norm = Norm(stored.output_norm);
    shared.router_norm =
        Norm(stored.router_scales, 1 / std::sqrt(static_cast<float>(spec_.hidden_size)));
    shared.expert_input_norm = Norm(stored.expert_input_norm);
    shared.expert_output_norm = Norm(stored.expert_output_norm);
    return shared;
  }

  Layer LoadLayer(const StoredLayer& stored, const LayerSpec& spec,
                  const AttentionSpec& attention) {
    Layer layer = {.attention_norm = Norm(stored.attention_norm),
                   .qkv = Linear(stored.qkv),
                   .attention = attention,
                   .has_output_gate = spec.output_gate,
                   .values_are_keys = spec.values_are_keys,
                   .mlp_size = spec.mlp_size,
                   .gate = spec.gate,
                   .residual_scale = spec_.residual_scale};
    if (spec.head_norms) {
      layer.query_norm = NormIfAny(stored.query_norm);
      layer.key_norm = NormIfAny(stored.key_norm);
    }
    if (spec.value_norm && spec.kv_source_layer < 0)
      layer.value_norm = NormOf(std::vector(spec.head_size, 1.f));
    layer.sinks = Floats(stored.sinks);
    if (stored.recurrence && spec.recurrence)
      LoadRecurrence(*stored.recurrence, *spec.recurrence, layer);
    layer.attention_output = Linear(stored.attention_output);
    layer.attention_output_norm = NormIfAny(stored.attention_output_norm);

    layer.mlp_norm = Norm(stored.mlp_norm);
    if (stored.router) {
      layer.router = Linear(*stored.router);
      layer.routing = spec_.routing;
      layer.routing.biases = Floats(stored.expert_biases);
      layer.routing.scales =
          spec_.routed_scale == 1
              ? Floats(stored.expert_scales)
              : Floats(std::vector(spec_.routing.expert_count, spec_.routed_scale));
    }
    layer.gate_up = Linear(stored.gate_up, TensorLoader::Use::kGated);
    layer.down = Linear(stored.down);
    if (stored.shared_mlp) layer.shared_mlp = LoadSharedMlp(*stored.shared_mlp, spec);
    layer.mlp_output_norm = NormIfAny(stored.mlp_output_norm);

    if (const std::optional<StoredLayerInputs>& own = stored.own_input) {
      layer.own_input = {Linear(own->first), Linear(own->second), Norm(own->norm)};
    }
    if (stored.output_scale) layer.output_scale = tensors_.Read(*stored.output_scale)[0];
    return layer;
  }

  absl::Status LoadHeadBounds(const StoredMatrix& stored, Weights& weights) {
    const Matrix shape = {.type = NumberType::kInt8,
                          .output_count = stored.shape.output_count,
                          .input_count = stored.shape.input_count};
    if (!Has16Bits(precision_)) {
      ASSIGN_OR_RETURN(weights.int8_head.emplace().matrix, device_.AllocateMatrix(shape));
    }
    const size_t width = shape.input_count;
    std::string codes;
    std::vector<float> scales;
    std::vector<float> radii;
    RETURN_IF_ERROR(stored.ReadInPieces([&](WeightRows rows, int, int first_output) {
      codes.resize(rows.count * width);
      for (int row = 0; row < rows.count; ++row) {
        const std::vector<float> values =
            DecodeWeights(stored.values.type, rows.Rows(row, 1).values);
        if (!weights.int8_head) {
          radii.push_back(RadiusIn16Bits(precision_, values));
          continue;
        }
        const QuantizedRow quantized =
            RoundRowToInt8(values, {reinterpret_cast<int8_t*>(&codes[row * width]), width});
        scales.push_back(quantized.scale);
        radii.push_back(quantized.radius);
      }
      if (weights.int8_head) {
        device_.UploadRows({rows.count, codes}, 0, first_output, weights.int8_head->matrix);
      }
      return absl::OkStatus();
    }));
    if (weights.int8_head) {
      ASSIGN_OR_RETURN(weights.head_bounds.scales, tensors_.Upload(scales));
    }
    ASSIGN_OR_RETURN(weights.head_bounds.radii, tensors_.Upload(radii));
    return absl::OkStatus();
  }

  const Checkpoint& checkpoint_;
  const ModelSpec& spec_;
  const Precision precision_;
  Device& device_;
  TensorLoader tensors_;
  absl::Status status_;
};

}  // namespace

int64_t HeadBoundsSizeBytes(const ModelSpec& spec, Precision precision) {
  return spec.token_count *
         (2 * int64_t{sizeof(float)} + (Has16Bits(precision) ? 0 : spec.hidden_size));
}

absl::StatusOr<Weights> LoadWeights(const Checkpoint& checkpoint, Precision precision,
                                    Device& device, HeadForm head_form) {
  for (const StoredLinear* table :
       {&checkpoint.embedding,
        checkpoint.layer_inputs ? &checkpoint.layer_inputs->first : nullptr}) {
    if (table == nullptr || table->weights[0].input_order().empty()) continue;
    return InvalidArgument("{}: an embedding cannot have its columns reordered",
                           table->weights[0].values.place);
  }
  ASSIGN_OR_RETURN(Weights weights, WeightLoader(checkpoint, precision, device).Load(head_form));
  RETURN_IF_ERROR(device.Finish());
  return weights;
}

absl::StatusOr<Weights> LoadPredictionHead(const Checkpoint& checkpoint, Precision precision,
                                           Device& device, const Weights& model) {
  return WeightLoader(checkpoint, precision, device).LoadPredictionHead(model);
}

}  // namespace lockstep::compute
