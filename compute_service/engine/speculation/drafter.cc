#include "compute_service/engine/speculation/drafter.h"

#include <algorithm>

namespace lockstep::compute {
namespace {

// By Ground, before a request has shown its own.
constexpr std::array<float, kGroundCount> kFirstChances = {0.9f, 0.95f, 0.55f, 0.8f, 0.6f,
                                                           0.3f, 0.2f,  0.45f, 0.75f};
constexpr float kFirstChanceWeight = 6;
constexpr float kMemory = 0.96f;  // What is left of a record after each new trial.

// Only so much is searched, so that a guess costs little at any length.
constexpr size_t kMaxSearchedTokenCount = 16'384;
constexpr size_t kMaxEchoTokenCount = 8;
constexpr size_t kMaxForcedSizeBytes = 96;
constexpr int kMaxNarrowTokenCount = 64;

std::span<const TokenId> Searched(std::span<const TokenId> tokens) {
  return tokens.last(std::min(tokens.size(), kMaxSearchedTokenCount));
}

// A control token becomes a line's end.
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
  Record& record = records_[static_cast<int>(grounds_[observed_count_])];
  record = {record.right_count * kMemory + (is_right ? 1.f : 0.f), record.count * kMemory + 1};
  observed_count_ = is_right ? observed_count_ + 1 : proposal_.size();
}

void Drafter::Advance(std::string_view bytes) {
  json_.Take(bytes);
  forced_bytes_.erase(0, forced_bytes_.starts_with(bytes) ? bytes.size() : std::string::npos);
  lacks_outlook_ =
      encode_ && forced_bytes_.empty() && (json_.is_open() ? !json_.has_ending() : is_narrow_);
}

void Drafter::Receive(const MaskState& state) {
  lacks_outlook_ = false;
  forced_bytes_ = state.forced_bytes.substr(0, kMaxForcedSizeBytes);
  is_narrow_ = !json_.is_open() && state.mask->AllowedCount() <= kMaxNarrowTokenCount;
  if (!state.ending) return json_.SetEnding(state.ending_start);
  const std::span<const TokenId> ending = *state.ending;
  json_.SetEnding(
      TextOf(vocabulary_, ending.first(std::min(ending.size(), 4 * kMaxDraftTokenCount))));
}

float Drafter::ChanceOf(Ground ground) const {
  const int index = static_cast<int>(ground);
  return (records_[index].right_count + kFirstChanceWeight * kFirstChances[index]) /
         (records_[index].count + kFirstChanceWeight);
}

void Drafter::ProposeText() {
  DraftText text;
  text.Add(forced_bytes_, Ground::kForced);
  if (json_.is_open()) {
    json_.Extend(text);
  } else if (text.bytes.ends_with(' ')) {
    text.bytes.pop_back();  // It would go with the next word.
  }
  if (text.bytes.empty()) return;
  proposal_ = encode_(text.bytes).value_or(std::vector<TokenId>());
  auto first = text.grounds.begin();
  for (const TokenId token : proposal_) {
    if (token >= vocabulary_.token_count()) break;
    const auto last =
        first + std::min(std::ssize(vocabulary_.bytes(token)), text.grounds.end() - first);
    if (first == last) break;
    grounds_.push_back(*std::ranges::min_element(first, last, {},
                                                 [&](Ground ground) { return ChanceOf(ground); }));
    first = last;
  }
}

void Drafter::ProposeEcho(std::span<const TokenId> tokens) {
  size_t best_end = 0;
  size_t best_count = 0;
  for (size_t end = tokens.size() - 1; end > 0 && best_count < kMaxEchoTokenCount; --end) {
    size_t count = 0;
    while (count < std::min(end, kMaxEchoTokenCount) &&
           tokens[end - 1 - count] == tokens[tokens.size() - 1 - count]) {
      ++count;
    }
    if (count > best_count) std::tie(best_end, best_count) = std::pair(end, count);
  }
  for (size_t i = 0; best_count > 0 && i < kMaxDraftTokenCount; ++i) {
    // A loop goes on into the guess itself.
    const size_t at = best_end + i;
    proposal_.push_back(at < tokens.size() ? tokens[at] : TokenId{proposal_[at - tokens.size()]});
    const size_t count = best_count + i;
    grounds_.push_back(count == 1 ? Ground::kEcho1 : count < 4 ? Ground::kEcho2 : Ground::kEcho4);
  }
}

std::span<const float> Drafter::Propose(std::span<const TokenId> tokens, size_t max_count) {
  proposal_.clear();
  grounds_.clear();
  chances_.clear();
  observed_count_ = 0;
  if (encode_) ProposeText();
  if (proposal_.empty() && !json_.is_open()) ProposeEcho(Searched(tokens));
  proposal_.resize(std::min({grounds_.size(), max_count, kMaxDraftTokenCount}));
  for (size_t i = 0; i < proposal_.size(); ++i) {
    chances_.push_back((i == 0 ? 1 : chances_.back()) * ChanceOf(grounds_[i]));
  }
  return chances_;
}

}  // namespace lockstep::compute
