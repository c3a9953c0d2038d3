// The interface through which the engine gets one request's token masks. It hides the grammar
// service from the engine. grammar_client/ implements it.

#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/tokens/token_mask.h"

namespace lockstep::compute {

// Where the constraint stands after the tokens so far. Other comments call this a grammar state.
struct MaskState {
  // The tokens allowed next, with a bit for every token of the vocabulary. End tokens are allowed
  // exactly when the text is a complete output.
  std::shared_ptr<const TokenMask> mask;
  // The byte lengths, in ascending order, at which the text was a complete output. It covers the
  // lengths inside the last token and at its end, or length 0 before the first token. Only a
  // request with stop strings needs them.
  std::vector<size_t> complete_sizes_bytes;
  // A short run of tokens that would complete the output, without the end token, if such a run is
  // known. Only a request with a forced ending needs it.
  std::optional<std::vector<TokenId>> ending;
  bool is_ending_final = false;  // Only an end token can follow the ending.
  // The bytes with which every valid output continues from here. They are used only for speculative
  // decoding.
  std::string forced_bytes;
  // The first bytes of an ending, for drafting when `ending` is not requested.
  std::string ending_start;
};

// An open session. One thread at a time calls it; destroying it closes the session and does not
// block.
class MaskSource {
 public:
  virtual ~MaskSource() = default;

  // Asks for the state after `token`, and returns at once. The last state must have arrived.
  virtual void Advance(TokenId token) = 0;

  // Undoes the last Advance, whose state must have arrived, and returns at once. The next call must
  // be Advance.
  virtual void Rollback() = 0;

  // Announces draft tokens that Advance may be called with next, and returns at once. An
  // implementation may fetch their states in advance.
  virtual void PrefetchMasks(std::span<const TokenId> /*tokens*/) {}

  // The masks that have arrived so far for the draft tokens that Advance has not consumed yet.
  // Await will later return the same objects, so callers may compare the pointers.
  virtual std::vector<std::shared_ptr<const TokenMask>> PrefetchedMasks() { return {}; }

  // Returns the state that was requested last (at first, the initial state), or nothing if it has
  // not arrived within `timeout`. It may be called again for the same state. An implementation
  // whose service takes too long must itself report that as an error.
  virtual std::optional<absl::StatusOr<MaskState>> Await(std::chrono::microseconds timeout) = 0;
};

}  // namespace lockstep::compute
