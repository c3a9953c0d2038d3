// The inference engine. It runs requests on one model, with continuous batching over a paged KV
// cache, on its own thread. Thread-safe. In an exact mode, a request's tokens and logits depend
// only on the request and the model.
//
// Submit wraps a request in a Sequence (sequence.h) and hands it to the Loop (loop.h). In each
// step, the Scheduler (scheduler.h) chooses the tokens to compute, and a Pass (pass.h) has the
// Runner (runner.h) compute them and sample the next tokens. Each token then goes to the request's
// Listener. The engine gets its masks through MaskSource (mask_source.h), and
// speculation/speculation.h explains speculative decoding.

#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "common/base/status.h"
#include "common/tokens/vocabulary.h"
#include "compute_service/engine/counters.h"
#include "compute_service/engine/plan.h"
#include "compute_service/engine/request.h"
#include "compute_service/engine/speculation/drafter.h"

namespace lockstep::compute {

struct ModelFacts {
  std::string architecture;  // As config.json names it, such as "LlamaForCausalLM".
  std::string weights_hash;  // Covers the tensors and the settings that the arithmetic reads.
  int arithmetic_version = 0;
  // Rows of the LM head. This may differ from the tokenizer's vocabulary size.
  int token_count = 0;
  int64_t parameter_count = 0;
  int64_t weight_size_bytes = 0;
};

struct Checkpoint;
class Loop;

class Engine {
 public:
  // Loads the checkpoint in `folder` and starts the engine's thread. `encode` tokenizes draft text
  // for speculative decoding. A draft model must have the same vocabulary.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(
      const std::filesystem::path& folder, std::shared_ptr<const Vocabulary> vocabulary,
      const EngineOptions& options, TextEncoder encode = nullptr,
      const std::filesystem::path& draft_folder = {});
  static absl::StatusOr<std::unique_ptr<Engine>> Create(
      const Checkpoint& checkpoint, std::shared_ptr<const Vocabulary> vocabulary,
      const EngineOptions& options, TextEncoder encode = nullptr,
      const Checkpoint* draft = nullptr);

  // Ends what is still running with UNAVAILABLE.
  ~Engine();

  // Whether the request is valid, so that it can be refused before its grammar is compiled.
  absl::Status Check(const Request& request) const;

  // Queues a request, or refuses an invalid request with INVALID_ARGUMENT. The queue has no limit,
  // because admission control is the caller's job. With a forced ending, the budget may be too
  // small for the ending that the constraint offers at the start. That is refused here if the first
  // grammar state has already arrived, and otherwise fails the request later.
  absl::StatusOr<RequestId> Submit(Request request, std::shared_ptr<Listener> listener);

  // Ends the request with CANCELLED, unless it has ended already.
  void Cancel(RequestId id);

  // The vocabulary given to Create, without any tokens that the model has no row for. Masks must be
  // computed for this vocabulary, or they could require a token that the model cannot generate.
  const std::shared_ptr<const Vocabulary>& vocabulary() const { return vocabulary_; }

  const Plan& plan() const { return plan_; }
  const ModelFacts& facts() const { return facts_; }
  EngineCounters counters() const;
  // OK until the device is lost. After that, the error with which every request ends.
  absl::Status health() const;
  // How long the engine has had work without finishing a step, or 0 if it is idle. Waiting for a
  // mask does not count as a stall.
  double stalled_seconds() const;

 private:
  Engine(Plan plan, ModelFacts facts, std::shared_ptr<const Vocabulary> vocabulary,
         TextEncoder encode, std::unique_ptr<Loop> loop);

  const Plan plan_;
  const ModelFacts facts_;
  const std::shared_ptr<const Vocabulary> vocabulary_;
  const TextEncoder encode_;
  const std::shared_ptr<const TokenMask> free_mask_;
  const std::unique_ptr<const ReasoningFormat> reasoning_format_;  // May be null.
  std::atomic<RequestId> next_id_ = 1;
  const std::unique_ptr<Loop> loop_;
};

}  // namespace lockstep::compute
