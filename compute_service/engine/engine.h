// Runs requests on one model: continuous batching over a paged KV cache, on a thread of its own.
// Thread-safe. A request's tokens and logits depend on the request and the model alone.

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
  int token_count = 0;  // Rows of the head; it may differ from the vocabulary's.
  int64_t parameter_count = 0;
  int64_t weight_size_bytes = 0;
};

struct Checkpoint;
class Loop;

class Engine {
 public:
  // Loads the checkpoint in `folder` and starts the thread. `encode` serves drafts.
  static absl::StatusOr<std::unique_ptr<Engine>> Create(
      const std::filesystem::path& folder, std::shared_ptr<const Vocabulary> vocabulary,
      const EngineOptions& options, TextEncoder encode = nullptr);
  static absl::StatusOr<std::unique_ptr<Engine>> Create(
      const Checkpoint& checkpoint, std::shared_ptr<const Vocabulary> vocabulary,
      const EngineOptions& options, TextEncoder encode = nullptr);

  // Ends what is still running with UNAVAILABLE.
  ~Engine();

  // Whether the request is valid, so that it can be refused before its grammar is compiled.
  absl::Status Check(const Request& request) const;

  // Refuses a bad request (INVALID_ARGUMENT), or any when the queue is full (RESOURCE_EXHAUSTED).
  // A budget too small for the constraint's first ending is refused here if the first state has
  // come, and fails the request later if not.
  absl::StatusOr<RequestId> Submit(Request request, std::shared_ptr<Listener> listener);

  // The request ends with CANCELLED, unless it has ended already.
  void Cancel(RequestId id);

  // The one given to Create, less any tokens that the model has no row for. Masks must be made
  // for this one, or they could lead to a token that cannot be written.
  const std::shared_ptr<const Vocabulary>& vocabulary() const { return vocabulary_; }

  const Plan& plan() const { return plan_; }
  const ModelFacts& facts() const { return facts_; }
  EngineCounters counters() const;
  // Once the device is lost, the error with which every request ends from then on.
  absl::Status health() const;
  // How long there has been work with no step ending; 0 without work. A wait for a mask is none.
  double stalled_seconds() const;

 private:
  Engine(Plan plan, ModelFacts facts, std::shared_ptr<const Vocabulary> vocabulary,
         TextEncoder encode, std::unique_ptr<Loop> loop);

  const Plan plan_;
  const ModelFacts facts_;
  const std::shared_ptr<const Vocabulary> vocabulary_;
  const TextEncoder encode_;
  const std::shared_ptr<const TokenMask> free_mask_;
  const std::unique_ptr<const Framing> framing_;  // May be null.
  std::atomic<RequestId> next_id_ = 1;
  const std::unique_ptr<Loop> loop_;
};

}  // namespace lockstep::compute
