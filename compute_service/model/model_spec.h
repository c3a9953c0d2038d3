// A model's shape and settings, layer by layer. Families differ only in what they put here, so the
// forward pass, the KV cache and the plan know no family.

#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "compute_service/numerics/experts.h"
#include "compute_service/numerics/operations.h"
#include "compute_service/numerics/rope.h"

namespace lockstep::compute {

struct LayerSpec {
  int query_size() const { return query_head_count * head_size; }
  int kv_size() const { return kv_head_count * head_size; }

  // Attention.
  int query_head_count = 0;
  int kv_head_count = 0;
  int head_size = 0;
  int window_token_count = 0;  // The sliding window; 0 for full attention.
  RopeSpec rope;
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool head_norms = false;  // Each query and key head is normalized before the rope.
  bool sinks = false;

  // The MLP.
  bool has_experts = false;
  int mlp_size = 0;  // With experts, the size of each.
  bool mlp_bias = false;
  GateSpec gate;
};

// The layers that have the same rope and head size share one table of cosines and sines.
struct RopeTableSpec {
  bool operator==(const RopeTableSpec&) const = default;

  RopeSpec rope;
  int head_size = 0;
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

  std::string architecture;  // As config.json names it, such as "LlamaForCausalLM".
  int token_count = 0;       // Rows of the embedding and the head.
  int hidden_size = 0;
  int context_token_count = 0;
  float norm_epsilon = 0;
  bool tied_head = false;
  RoutingSpec routing;  // For every layer with experts. A family without experts leaves it empty.
  std::vector<LayerSpec> layers;
};

// The settings that affect the arithmetic but do not show in the tensors, as text. It goes into the
// fingerprint, so the text for a model that a release could run must never change.
std::string ArithmeticSettings(const ModelSpec& spec);

}  // namespace lockstep::compute
