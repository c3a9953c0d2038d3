// Decides when a sequence with `forced_end` must stop following the model, and hands out the tokens
// that complete its output in time. Not thread-safe.
//
// With each mask, the grammar service offers a short completion of the text so far. This class
// keeps one that fits the rest of the budget. When the model samples a token after which none fits,
// that token is dropped, and the kept completion is written instead, one token in each pass.

#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "compute_service/engine/kept_ending.h"

namespace lockstep::compute {

class ForcedEnding {
 public:
  enum class State {
    kOff,        // The request has no forced ending.
    kUnstarted,  // The constraint's first state has not come yet.
    kFollowing,  // The model chooses the tokens, and a completion is kept ready.
    kForcing,    // The kept completion is being written.
  };

  // `request.max_token_count` must be set. `vocabulary` must outlive this object.
  ForcedEnding(const Request& request, const Vocabulary& vocabulary);

  State state() const { return state_; }
  int forced_count() const { return forced_count_; }
  // How many more tokens may be generated before the forced ending would have to start.
  int SpareCount(int generated_count) const {
    return kept_ ? max_token_count_ - generated_count - kept_->token_count()
                 : std::numeric_limits<int>::max();
  }

  // Call it with the constraint's first state. The arguments and errors are those of
  // KeptEnding::Create.
  absl::Status Start(const MaskState& first, int lead_count);
  // Returns whether the sampled `token` may be kept, which it may if an ending still fits the
  // budget after it. `generated_count` includes the token, and `state` is the constraint's state
  // after it. A token that completes a stop string needs no ending.
  bool Follow(TokenId token, const MaskState& state, int generated_count,
              absl::FunctionRef<bool()> completes_stop_string);
  // The next token of the kept completion. The end token comes last.
  TokenId TakeNext();

 private:
  const Vocabulary& vocabulary_;
  const int max_token_count_;
  const EndTokenRules end_token_;
  State state_;
  std::optional<KeptEnding> kept_;
  int forced_count_ = 0;
  // For the replay of a receipt: its forced ending, and how many generated tokens come before that.
  std::vector<TokenId> given_;
  int given_index_ = 0;
};

}  // namespace lockstep::compute
