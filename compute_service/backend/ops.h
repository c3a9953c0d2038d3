// The operations that a forward pass is written against. Each equals its definition in numerics/
// bit for bit, whatever else is in the batch; in the 16-bit modes it then rounds its results, and
// a linear layer may sum in any order. None allocates. They run in the order called, and
// may still be running when they return: see Device::Finish. One thread calls them.
//
// Steps that always follow each other are one operation, so that a GPU can run them in one launch.

#pragma once

#include <span>

#include "compute_service/backend/batch.h"
#include "compute_service/backend/tensor.h"
#include "compute_service/numerics/operations.h"
#include "compute_service/numerics/sampling.h"

namespace lockstep::compute {

enum class Write { kReplace, kAdd };

// Without its rounding, a 16-bit mode is FP32 arithmetic on the same weights.
enum class Rounding { kToPrecision, kNone };

// How far a token's logit may lie from its estimate: see numerics/estimates.h.
struct ErrorBounds {
  // [token], or null: the factor by which to multiply each estimate.
  const float* scales = nullptr;
  const float* radii = nullptr;  // [token]
  float logit_cap = 0;           // If not 0, the exact logits are capped, and the estimates not.
};

struct Refinement {
  Matrix head;  // Not quantized.
  ErrorBounds bounds;
  // The number of leading rows that hold estimates. CanRuleOutTokens is true for them.
  int estimated_row_count = 0;
};

struct Router {
  NormWeights norm;
  LinearWeights weights;
  Tensor normed;  // [token, hidden]
  Tensor logits;  // [token, expert]
};

class Ops {
 public:
  virtual ~Ops() = default;

  // Sets the rounding for the operations that follow, and returns the previous setting.
  virtual Rounding SetRounding(Rounding rounding) = 0;

  // output[row] = table[batch.tokens[row]]. The table is not MXFP4.
  virtual void Embed(const Batch& batch, const Matrix& table, Tensor output) = 0;

  // Normalizes each group of norm.size columns by itself. `output` may be `input`.
  virtual void RmsNorm(Tensor input, const NormWeights& norm, Tensor output) = 0;

  // output = function.Of(x, y). `output` may be either of them. If `y` has a single column, that
  // serves for all of its row.
  virtual void Apply(const Elementwise& function, Tensor x, Tensor y, Tensor output) = 0;

  virtual void Linear(Tensor input, const LinearWeights& weights, Write write, Tensor output) = 0;

  // Leaves gate.Of(first half, second half) in the first half of `output`, and anything in the
  // rest.
  virtual void GatedLinear(Tensor input, const LinearWeights& weights, const GateSpec& gate,
                           Tensor output) = 0;

  // Applies the rotary embedding to each head of the queries in place, and stores the rotated keys
  // and the values in the KV cache. It may overwrite `keys` and `values`. All three tensors are
  // [row, head * head_size]. In a layer with a `kv_source_layer`, only the queries are used.
  virtual void RopeAndStoreKv(const Batch& batch, const AttentionSpec& spec, Tensor queries,
                              Tensor keys, Tensor values, KvPages pages) = 0;

  // Reads all keys and values from the pages, this batch's too. `sinks` is [query_head], or null.
  virtual void Attend(const Batch& batch, const AttentionSpec& spec, const float* sinks,
                      Tensor queries, KvPages pages, Tensor output) = 0;

  // Takes each run through a recurrent layer, and saves its states as Run::states says.
  virtual void Recur(const Batch& batch, const RecurrentWeights& weights, Tensor inputs,
                     StateSlots slots, Tensor output) = 0;

  // RmsNorm of whole rows, then Linear by the router, and then the routes from its logits.
  virtual void NormAndRoute(Tensor input, const Router& router, const Routes& routes) = 0;

  // As GatedLinear, with a row of `output` for each choice of each token of `input`. `scratch` has
  // the input's width and the output's rows.
  virtual void GatedExpertLinear(Tensor input, const Routes& routes, const LinearWeights& weights,
                                 const GateSpec& gate, Tensor scratch, Tensor output) = 0;

  // As Linear, each row with its expert's weights.
  virtual void ExpertLinear(Tensor input, const Routes& routes, const LinearWeights& weights,
                            Tensor output) = 0;

  // Sums the weighted rows of each token's choices.
  virtual void Mix(Tensor outputs, const Routes& routes, Write write, Tensor sums) = 0;

  // output[i] = input[rows[i]]
  virtual void SelectRows(Tensor input, std::span<const int> rows, Tensor output) = 0;

  // Computes the exact logit of each allowed token, as Linear and the cap would without rounding. A
  // token that an estimate rules out instead gets any value with which Sample chooses the same
  // token. Other logits are left undefined. Not available in the tensor-core modes.
  virtual void Refine(Tensor input, const Refinement& refinement,
                      std::span<const SamplingQuery> queries, Tensor logits) = 0;

  // Samples a token for each row. It overwrites the logits of forbidden and of adjusted tokens. The
  // queries together must have no more adjustments than the widest row has logits. `choices` is in
  // host memory, and is filled by Device::Finish at the latest.
  virtual void Sample(Tensor logits, std::span<const SamplingQuery> queries,
                      std::span<Choice> choices) = 0;
};

}  // namespace lockstep::compute
