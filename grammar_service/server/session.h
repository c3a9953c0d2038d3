// A matcher with its history, which can go back to any earlier position. Copy it to fork. Not
// thread-safe. A call that fails changes nothing.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "grammar_service/mask/matcher.h"

namespace lockstep::grammar {

// The parts of a state that cost time.
struct StateParts {
  bool mask = false;
  bool sentence_sizes = false;
  bool forced_bytes = false;
  bool ending = false;
};

struct SessionState {
  int position = 0;
  bool is_sentence = false;
  bool is_finished = false;
  std::shared_ptr<const TokenMask> mask;
  // The lengths at which the text was a sentence, within the last token and at its end.
  std::vector<int64_t> sentence_sizes_bytes;
  std::string forced_bytes;
  std::vector<TokenId> ending;
  bool is_ending_unknown = false;  // It is past a limit.
  bool is_ending_final = false;    // Nothing but an end token is allowed after it.
};

class Session {
 public:
  static absl::StatusOr<Session> Open(std::shared_ptr<const CompiledGrammar> grammar,
                                      std::shared_ptr<const VocabularyIndex> index,
                                      int max_token_count, LeadingSpace leading_space);

  absl::StatusOr<SessionState> Describe(StateParts parts) const {
    return DescribeAt(position(), parts);
  }

  // `expected_position` must be the present one. Takes all of the tokens, or none.
  absl::StatusOr<SessionState> Advance(int expected_position, std::span<const TokenId> tokens,
                                       StateParts parts);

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

  int position() const { return static_cast<int>(steps_.size()) - 1; }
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
};

}  // namespace lockstep::grammar
