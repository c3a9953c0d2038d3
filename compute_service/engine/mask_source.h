// The engine's view of one request's constraint: the seam between it and the grammar service.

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

// Where the constraint stands after the tokens so far.
struct MaskState {
  // As wide as the vocabulary. It allows the end tokens exactly when the text is a sentence.
  std::shared_ptr<const TokenMask> mask;
  // The lengths of the text, in bytes and rising, at which it was a sentence: within the last
  // token and at its end, or 0 before the first token. Only a request with stop strings needs them.
  std::vector<size_t> sentence_sizes_bytes;
  // A short run of tokens that makes the text a sentence, without the end token, if one is known.
  // Only a request whose ending may be forced needs it.
  std::optional<std::vector<TokenId>> ending;
  bool is_ending_final = false;  // Only an end token can follow the ending.
  // With which every sentence goes on from here. They serve only drafts.
  std::string forced_bytes;
  std::string ending_start;  // For drafts too, where the ending itself is not needed.
};

// An open session. One thread at a time calls it; destroying it closes the session and does not
// block.
class MaskSource {
 public:
  virtual ~MaskSource() = default;

  // Asks for the state after `token`, and returns at once. The last state must have arrived.
  virtual void Advance(TokenId token) = 0;

  // Undoes the last Advance, whose state must have arrived, and returns at once. Advance comes
  // next.
  virtual void TakeBack() = 0;

  // Says which tokens may be advanced over next, and returns at once. A source may fetch their
  // states ahead.
  virtual void Foresee(std::span<const TokenId> /*tokens*/) {}

  // The masks after each of those tokens that is still ahead, as far as they have come. Await will
  // give these very objects.
  virtual std::vector<std::shared_ptr<const TokenMask>> ForeseenMasks() { return {}; }

  // The state that was last asked for (at first, the opening one), or nothing if it has not come
  // within `timeout`. It may be asked for again. A source that waits too long for its service
  // must turn that into an error by itself.
  virtual std::optional<absl::StatusOr<MaskState>> Await(std::chrono::microseconds timeout) = 0;
};

}  // namespace lockstep::compute
