// A matcher with its history, so that it can roll back to any earlier position. A position is a
// count of tokens. Not thread-safe. A call that fails changes nothing.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "grammar_service/mask/matcher.h"

namespace lockstep::grammar {

// Selects the parts of a SessionState that are costly to compute.
struct StateParts {
  bool is_empty() const {
    return !mask && !sentence_sizes && !forced_bytes && !ending && !ending_start;
  }

  bool mask = false;
  bool sentence_sizes = false;
  bool forced_bytes = false;
  bool ending = false;
  bool ending_start = false;
  bool abridges_ending = false;  // For Session::Abridge.
};

struct SessionState {
  int position = 0;
  bool is_sentence = false;
  bool is_finished = false;
  std::shared_ptr<const TokenMask> mask;
  // The text sizes at which the output was complete, within the last token and at its end.
  std::vector<int64_t> sentence_sizes_bytes;
  std::string forced_bytes;
  std::vector<TokenId> ending;
  int repeated_ending_token_count = 0;  // How many tokens Session::Abridge removed from `ending`.
  std::string ending_start;
  bool is_ending_unknown = false;  // Finding the ending would exceed a limit.
  bool is_ending_final = false;    // Nothing but an end token is allowed after it.
};

class Session {
 public:
  static absl::StatusOr<Session> Open(std::shared_ptr<const CompiledGrammar> grammar,
                                      std::shared_ptr<const VocabularyIndex> index,
                                      int max_token_count, LeadingSpace leading_space, Slice slice);

  int position() const { return static_cast<int>(steps_.size()) - 1; }
  const Matcher& matcher() const { return steps_.back().matcher; }

  // Returns a copy with its own workspace, so that the two can run in parallel.
  Session Fork() const;

  // See Matcher::ExchangeSlice.
  Slice ExchangeSlice(Slice slice) { return steps_.back().matcher.ExchangeSlice(slice); }

  // Removes from the state's ending the suffix that it shares with the previously abridged ending,
  // which the client already has.
  void Abridge(SessionState& state);

  absl::StatusOr<SessionState> Describe(StateParts parts) const {
    return DescribeAt(position(), parts);
  }

  // `expected_position` must be the present one. Takes all of the tokens, or none.
  absl::StatusOr<SessionState> Advance(int expected_position, std::span<const TokenId> tokens,
                                       StateParts parts);

  // Takes the tokens up to the first that is not allowed, and returns how many it took.
  absl::StatusOr<int> AdvanceWhileAllowed(std::span<const TokenId> tokens);

  absl::StatusOr<SessionState> RollBack(int target_position, StateParts parts);

  // The state after each token, up to the first that is not allowed. The session stays where it is.
  absl::StatusOr<std::vector<SessionState>> CheckDraft(int expected_position,
                                                       std::span<const TokenId> tokens,
                                                       StateParts parts);

 private:
  struct Step {
    Matcher matcher;
    TokenId token = 0;  // The one that led here.
    int64_t text_size_bytes = 0;
  };

  Session(Matcher matcher, int max_token_count);

  absl::Status CheckPosition(int expected_position) const;
  // Returns whether the token was allowed, and so taken.
  absl::StatusOr<bool> Take(TokenId token);
  void Truncate(int target_position);
  absl::StatusOr<SessionState> DescribeAt(int at, StateParts parts) const;
  // Changes the state only if it succeeds.
  absl::Status DescribeEnding(SessionState& state) const;
  absl::StatusOr<std::vector<int64_t>> SentenceSizesWithinToken(int at) const;

  int max_token_count_;
  std::vector<Step> steps_;  // [position]
  std::vector<TokenId> last_ending_;
};

}  // namespace lockstep::grammar
