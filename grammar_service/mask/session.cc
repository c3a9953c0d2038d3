#include "grammar_service/mask/session.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace lockstep::grammar {

absl::StatusOr<Session> Session::Open(std::shared_ptr<const CompiledGrammar> grammar,
                                      std::shared_ptr<const VocabularyIndex> index,
                                      int max_token_count, LeadingSpace leading_space,
                                      Slice slice) {
  ASSIGN_OR_RETURN(Matcher matcher,
                   Matcher::Create(std::move(grammar), std::move(index), leading_space, slice));
  return Session(std::move(matcher), max_token_count);
}

Session::Session(Matcher matcher, int max_token_count) : max_token_count_(max_token_count) {
  steps_.push_back({.matcher = std::move(matcher)});
}

Session Session::Fork() const {
  Session fork(steps_[0].matcher.Fork(), max_token_count_);
  fork.steps_.reserve(steps_.size());
  for (const Step& step : std::span(steps_).subspan(1)) {
    fork.steps_.push_back(
        {step.matcher.ForkBeside(fork.steps_[0].matcher), step.token, step.text_size_bytes});
  }
  return fork;
}

void Session::Abridge(SessionState& state) {
  if (state.is_ending_unknown) return;
  const auto shared_end = std::mismatch(state.ending.rbegin(), state.ending.rend(),
                                        last_ending_.rbegin(), last_ending_.rend())
                              .first;
  state.repeated_ending_token_count = static_cast<int>(shared_end - state.ending.rbegin());
  std::vector<TokenId> head(state.ending.begin(), shared_end.base());
  last_ending_ = std::exchange(state.ending, std::move(head));
}

absl::StatusOr<SessionState> Session::Advance(int expected_position,
                                              std::span<const TokenId> tokens, StateParts parts) {
  RETURN_IF_ERROR(CheckPosition(expected_position));
  absl::Cleanup undo = [&] { Truncate(expected_position); };
  ASSIGN_OR_RETURN(const int count, AdvanceWhileAllowed(tokens));
  if (count < std::ssize(tokens))
    return InvalidArgument("token {} is not allowed at position {}", tokens[count], position());
  ASSIGN_OR_RETURN(SessionState state, Describe(parts));
  std::move(undo).Cancel();
  return state;
}

absl::StatusOr<int> Session::AdvanceWhileAllowed(std::span<const TokenId> tokens) {
  const int start = position();
  for (const TokenId token : tokens) {
    const absl::StatusOr<bool> is_allowed = Take(token);
    if (!is_allowed.ok()) {
      Truncate(start);
      return is_allowed.status();
    }
    if (!*is_allowed) break;
  }
  return position() - start;
}

absl::StatusOr<SessionState> Session::RollBack(int target_position, StateParts parts) {
  if (target_position < 0 || target_position > position()) {
    return InvalidArgument("cannot roll back to position {} from {}", target_position, position());
  }
  ASSIGN_OR_RETURN(SessionState state, DescribeAt(target_position, parts));
  Truncate(target_position);
  return state;
}

absl::StatusOr<std::vector<SessionState>> Session::CheckDraft(int expected_position,
                                                              std::span<const TokenId> tokens,
                                                              StateParts parts) {
  RETURN_IF_ERROR(CheckPosition(expected_position));
  const absl::Cleanup undo = [&] { Truncate(expected_position); };
  std::vector<SessionState> states;
  for (const TokenId token : tokens) {
    ASSIGN_OR_RETURN(const bool is_allowed, Take(token));
    if (!is_allowed) break;
    ASSIGN_OR_RETURN(states.emplace_back(), Describe(parts));
  }
  return states;
}

absl::Status Session::CheckPosition(int expected_position) const {
  if (expected_position == position()) return absl::OkStatus();
  return Error(absl::StatusCode::kFailedPrecondition, "the session is at position {}, not {}",
               position(), expected_position);
}

absl::StatusOr<bool> Session::Take(TokenId token) {
  if (position() >= max_token_count_) {
    return InvalidArgument("a session may take {} tokens at most (see --max-session-tokens)",
                           max_token_count_);
  }
  Step step = steps_.back();
  ASSIGN_OR_RETURN(const bool is_allowed, step.matcher.Advance(token));
  if (!is_allowed) return false;
  step.token = token;
  step.text_size_bytes += std::ssize(steps_.back().matcher.TextOf(token));
  steps_.push_back(std::move(step));
  return true;
}

void Session::Truncate(int target_position) {
  steps_.erase(steps_.begin() + target_position + 1, steps_.end());
}

absl::StatusOr<SessionState> Session::DescribeAt(int at, StateParts parts) const {
  const Matcher& matcher = steps_[at].matcher;
  SessionState state = {
      .position = at, .is_sentence = matcher.IsComplete(), .is_finished = matcher.HasEnded()};
  if (parts.mask) {
    ASSIGN_OR_RETURN(state.mask, matcher.Mask());
  }
  if (parts.sentence_sizes) {
    ASSIGN_OR_RETURN(state.sentence_sizes_bytes, SentenceSizesWithinToken(at));
    if (state.is_sentence) state.sentence_sizes_bytes.push_back(steps_[at].text_size_bytes);
  }
  if (parts.forced_bytes && !state.is_sentence) {
    // Forced bytes only feed speculative decoding, so exceeding a limit here must not fail the
    // request.
    absl::StatusOr<std::string> forced = matcher.ForcedBytes();
    if (!absl::IsResourceExhausted(forced.status())) RETURN_IF_ERROR(forced.status());
    state.forced_bytes = std::move(forced).value_or("");
  }
  if (parts.ending) {
    // Not finding an ending is no error: a client that kept an earlier ending can roll back to it.
    const absl::Status status = DescribeEnding(state);
    if (!absl::IsResourceExhausted(status)) RETURN_IF_ERROR(status);
    state.is_ending_unknown = !status.ok();
  }
  if (parts.ending_start) {
    absl::StatusOr<std::string> start = matcher.EndingStart();
    if (!absl::IsResourceExhausted(start.status())) RETURN_IF_ERROR(start.status());
    state.ending_start = std::move(start).value_or("");
  }
  return state;
}

absl::Status Session::DescribeEnding(SessionState& state) const {
  const Matcher& matcher = steps_[state.position].matcher;
  ASSIGN_OR_RETURN(Completion ending, matcher.Ending());
  if (std::ssize(ending.tokens) > max_token_count_ - state.position) {
    return ResourceExhausted("the ending has {} tokens, too many for the session",
                             ending.tokens.size());
  }
  state.ending = std::move(ending.tokens);
  state.is_ending_final = ending.is_final;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int64_t>> Session::SentenceSizesWithinToken(int at) const {
  std::vector<int64_t> sizes;
  if (at == 0) return sizes;
  Step walk = steps_[at - 1];
  std::string_view bytes = walk.matcher.TextOf(steps_[at].token);
  for (; ++walk.text_size_bytes < steps_[at].text_size_bytes; bytes.remove_prefix(1)) {
    ASSIGN_OR_RETURN(const size_t size_bytes, walk.matcher.AdvanceBytes(bytes.substr(0, 1)));
    if (size_bytes == 0) break;  // The grammar took the token by its name, and not as text.
    if (walk.matcher.IsComplete()) sizes.push_back(walk.text_size_bytes);
  }
  return sizes;
}

}  // namespace lockstep::grammar
