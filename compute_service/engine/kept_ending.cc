#include "compute_service/engine/kept_ending.h"

namespace lockstep::compute {

absl::StatusOr<KeptEnding> KeptEnding::Create(const MaskState& first, const Vocabulary& vocabulary,
                                              int max_token_count, int lead_count,
                                              EndTokenRules rules) {
  constexpr std::string_view kWayOut =
      "--no-forced-end (no_forced_end in a request) lets the text be cut short instead";
  if (vocabulary.end_tokens().empty()) {
    return InvalidArgument("the model has no end token to finish a text with; {}", kWayOut);
  }
  if (!first.ending) {
    return InvalidArgument("no sentence of the constraint was found within the limits; {}",
                           kWayOut);
  }
  KeptEnding kept(vocabulary, *first.ending, rules);
  kept.is_final_ = rules.is_optional && first.is_ending_final;
  if (lead_count + kept.token_count() > max_token_count) {
    return InvalidArgument(
        "the budget is {} (max_tokens, or else what the context leaves), but a short sentence of "
        "the constraint takes {} tokens{}{}; {}",
        max_token_count, kept.token_count(), kept.is_final_ ? "" : " with the end token",
        lead_count == 0 ? "" : fmt::format(", after {} that lead to the answer", lead_count),
        kWayOut);
  }
  return kept;
}

KeptEnding::KeptEnding(const Vocabulary& vocabulary, std::span<const TokenId> ending,
                       EndTokenRules rules)
    : reversed_({vocabulary.end_tokens()[0]}), is_end_token_optional_(rules.is_optional) {
  reversed_.insert(reversed_.end(), ending.rbegin(), ending.rend());
}

bool KeptEnding::Follow(TokenId token, const MaskState& state, int left_count) {
  // An offered ending is short, but not always the shortest. So the rest of the kept ending may
  // still fit when the new offer does not.
  const bool is_on_course = token == reversed_.back();
  if (is_on_course) reversed_.pop_back();
  const int room = is_on_course ? token_count() : left_count;
  const bool is_final = is_end_token_optional_ && state.is_ending_final;
  if (!state.ending || std::ssize(*state.ending) + (is_final ? 0 : 1) > room) return is_on_course;
  reversed_.resize(1);
  reversed_.insert(reversed_.end(), state.ending->rbegin(), state.ending->rend());
  is_final_ = is_final;
  return true;
}

TokenId KeptEnding::TakeNext() {
  const TokenId token = reversed_.back();
  reversed_.pop_back();
  return token;
}

}  // namespace lockstep::compute
