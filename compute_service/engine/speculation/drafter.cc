#include "compute_service/engine/speculation/drafter.h"

#include <algorithm>

namespace lockstep::compute {
namespace {

// The prior acceptance rate of each DraftSource, used until a request has its own statistics.
constexpr std::array<float, kDraftSourceCount> kPriorAcceptanceRates = {
    0.9f, 0.95f, 0.55f, 0.8f, 0.6f, 0.3f, 0.2f, 0.45f, 0.75f};

// Only this many recent tokens are searched, so that drafting stays cheap at any context length.
constexpr size_t kMaxSearchedTokenCount = 16'384;
constexpr size_t kMaxLookupTokenCount = 8;
constexpr size_t kMaxForcedSizeBytes = 96;
constexpr int kMaxNarrowTokenCount = 64;

std::span<const TokenId> Searched(std::span<const TokenId> tokens) {
  return tokens.last(std::min(tokens.size(), kMaxSearchedTokenCount));
}

// Joins the tokens' bytes. A control token becomes a newline.
std::string TextOf(const Vocabulary& vocabulary, std::span<const TokenId> tokens) {
  std::string text;
  for (const TokenId token : tokens) {
    const bool is_text = token >= 0 && token < vocabulary.token_count() &&
                         vocabulary.kind(token) == TokenKind::kText;
    text += is_text ? vocabulary.bytes(token) : "\n";
  }
  return text;
}

}  // namespace

Drafter::Drafter(const Vocabulary& vocabulary, TextEncoder encode, std::span<const TokenId> prompt)
    : vocabulary_(vocabulary),
      encode_(std::move(encode)),
      json_(encode_ ? TextOf(vocabulary, Searched(prompt)) : "") {}

void Drafter::Observe(TokenId token) {
  if (observed_count_ >= proposal_.size()) return;
  const bool is_right = proposal_[observed_count_] == token;
  rates_[static_cast<int>(sources_[observed_count_])].Observe(is_right);
  observed_count_ = is_right ? observed_count_ + 1 : proposal_.size();
}

void Drafter::Advance(std::string_view bytes) {
  json_.Take(bytes);
  forced_bytes_.erase(0, forced_bytes_.starts_with(bytes) ? bytes.size() : std::string::npos);
  needs_grammar_state_ =
      encode_ && forced_bytes_.empty() && (json_.is_open() ? !json_.has_ending() : is_narrow_);
}

void Drafter::Receive(const MaskState& state) {
  needs_grammar_state_ = false;
  forced_bytes_ = state.forced_bytes.substr(0, kMaxForcedSizeBytes);
  is_narrow_ = !json_.is_open() && state.mask->AllowedCount() <= kMaxNarrowTokenCount;
  if (!state.ending) return json_.SetEnding(state.ending_start);
  const std::span<const TokenId> ending = *state.ending;
  json_.SetEnding(
      TextOf(vocabulary_, ending.first(std::min(ending.size(), 4 * kMaxDraftTokenCount))));
}

float Drafter::ChanceOf(DraftSource source) const {
  const int index = static_cast<int>(source);
  return rates_[index].Estimate(kPriorAcceptanceRates[index]);
}

void Drafter::ProposeText() {
  DraftText text;
  text.Add(forced_bytes_, DraftSource::kForced);
  if (json_.is_open()) {
    json_.Extend(text);
  } else if (text.bytes.ends_with(' ')) {
    text.bytes.pop_back();  // A trailing space would be tokenized together with the next word.
  }
  if (text.bytes.empty()) return;
  proposal_ = encode_(text.bytes).value_or(std::vector<TokenId>());
  auto first = text.sources.begin();
  for (const TokenId token : proposal_) {
    if (token >= vocabulary_.token_count()) break;
    const auto last =
        first + std::min(std::ssize(vocabulary_.bytes(token)), text.sources.end() - first);
    if (first == last) break;
    sources_.push_back(*std::ranges::min_element(
        first, last, {}, [&](DraftSource source) { return ChanceOf(source); }));
    first = last;
  }
}

void Drafter::ProposeByLookup(std::span<const TokenId> tokens) {
  size_t best_end = 0;
  size_t best_count = 0;
  for (size_t end = tokens.size() - 1; end > 0 && best_count < kMaxLookupTokenCount; --end) {
    size_t count = 0;
    while (count < std::min(end, kMaxLookupTokenCount) &&
           tokens[end - 1 - count] == tokens[tokens.size() - 1 - count]) {
      ++count;
    }
    if (count > best_count) std::tie(best_end, best_count) = std::pair(end, count);
  }
  for (size_t i = 0; best_count > 0 && i < kMaxDraftTokenCount; ++i) {
    // If the copy reaches the end of the tokens, it continues from the draft itself, which extends
    // a repeating pattern.
    const size_t at = best_end + i;
    proposal_.push_back(at < tokens.size() ? tokens[at] : TokenId{proposal_[at - tokens.size()]});
    const size_t count = best_count + i;
    sources_.push_back(count == 1  ? DraftSource::kLookup1
                       : count < 4 ? DraftSource::kLookup2
                                   : DraftSource::kLookup4);
  }
}

std::span<const float> Drafter::Propose(std::span<const TokenId> tokens, size_t max_count) {
  proposal_.clear();
  sources_.clear();
  chances_.clear();
  observed_count_ = 0;
  if (encode_) ProposeText();
  if (proposal_.empty() && !json_.is_open()) ProposeByLookup(Searched(tokens));
  proposal_.resize(std::min({sources_.size(), max_count, kMaxDraftTokenCount}));
  for (size_t i = 0; i < proposal_.size(); ++i) {
    chances_.push_back((i == 0 ? 1 : chances_.back()) * ChanceOf(sources_[i]));
  }
  return chances_;
}

}  // namespace lockstep::compute
