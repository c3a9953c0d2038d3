// A model's shape and settings, layer by layer. Families differ only in what they put here, so the
// forward pass, the KV cache and the plan know no family.

#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "compute_service/numerics/experts.h"
#include "compute_service/numerics/operations.h"
#include "compute_service/numerics/recurrence.h"
#include "compute_service/numerics/rope.h"

namespace lockstep::compute {

// The MLP that runs beside a layer's experts.
enum class SharedMlp {
  kNone,
  kGated,  // Qwen's shared expert: its output is weighted by a sigmoid of the input.
  kNormed  // Gemma's: it, the router and the experts each have norms of their own.
};

struct LayerSpec {
  int query_size() const { return query_head_count * head_size; }
  int kv_size() const { return kv_head_count * head_size; }
  int rotary_size() const { return head_size - unrotated_size; }

  // Takes the attention out.
  void MakeRecurrent(const RecurrentSpec& spec) {
    recurrence = spec;
    query_head_count = kv_head_count = head_size = unrotated_size = window_token_count = 0;
    rope = {};
  }

  // Attention.
  int query_head_count = 0;
  int kv_head_count = 0;
  int head_size = 0;
  int window_token_count = 0;  // The sliding window; 0 for full attention.
  RopeSpec rope;
  int unrotated_size = 0;             // As in AttentionSpec.
  std::optional<double> score_scale;  // By default, one over the root of the head size.
  int kv_source_layer = -1;           // As in AttentionSpec. Such layers come last.
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool head_norms = false;       // Each query and key head is normalized before the rope.
  bool value_norm = false;       // Each value head is normalized, without weights.
  bool values_are_keys = false;  // The values are normalized from the keys' projection.
  bool sinks = false;
  bool output_gate = false;  // The output is multiplied by the sigmoid of a further projection.

  // A recurrent layer has this in place of attention. `qkv_bias` and `attention_output_bias` then
  // apply to its projections.
  std::optional<RecurrentSpec> recurrence;

  // The MLP.
  bool has_experts = false;
  int mlp_size = 0;  // With experts, the size of each.
  bool mlp_bias = false;
  GateSpec gate;
  SharedMlp shared_mlp = SharedMlp::kNone;
  int shared_mlp_size = 0;

  bool output_norms = false;  // Each block's output is normalized before it joins the residual.
};

// The layers that have the same rope and rotary size share one table of cosines and sines.
struct RopeTableSpec {
  bool operator==(const RopeTableSpec&) const = default;

  RopeSpec rope;
  int rotary_size = 0;
};

struct ModelSpec {
  int layer_count() const { return static_cast<int>(layers.size()); }
  // The greatest value that a field or function of LayerSpec has in any layer.
  template <typename Projection>
  int MaxOverLayers(Projection projection) const {
    int greatest = 0;
    for (const LayerSpec& layer : layers)
      greatest = std::max<int>(greatest, std::invoke(projection, layer));
    return greatest;
  }

  // The window of each cache group: first 0, and then those of the layers, each once.
  std::vector<int> CacheGroupWindows() const;
  std::vector<RopeTableSpec> RopeTables() const;
  // Each layer's attention as the back ends take it, with its cache group and rope table.
  std::vector<AttentionSpec> Attentions() const;
  // What each layer takes of a slot for recurrent states, or nothing if no layer is recurrent.
  std::vector<size_t> StateFloatCounts() const;
  // With LongRoPE, the most tokens that a sequence has while it uses the short divisors.
  std::optional<int> ShortRopeTokenCount() const;

  std::string architecture;  // As config.json names it, such as "LlamaForCausalLM".
  int token_count = 0;       // Rows of the embedding and the head.
  int hidden_size = 0;
  int context_token_count = 0;
  float norm_epsilon = 0;
  bool tied_head = false;
  float embedding_scale = 1;
  float residual_scale = 1;  // Multiplies each block's output.
  float logit_scale = 1;
  float logit_cap = 0;       // See CapLogit. 0 is none.
  int layer_input_size = 0;  // Of the embedding that each layer has for itself in small Gemmas.
  int layer_input_token_count = 0;  // The rows of that table.
  RoutingSpec routing;  // For every layer with experts. A family without experts leaves it empty.
  float routed_scale = 1;  // Multiplies every expert's weight.
  std::vector<LayerSpec> layers;
};

// The settings that affect the arithmetic but do not show in the tensors, as text. It goes into the
// fingerprint, so the text for a model that a release could run must never change.
std::string ArithmeticSettings(const ModelSpec& spec);

}  // namespace lockstep::compute
