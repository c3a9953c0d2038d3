#include "grammar_service/mask/lexeme_tokens.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <span>
#include <utility>

#include "absl/functional/function_ref.h"

namespace lockstep::grammar {
namespace {

constexpr int kNoGroup = -1;
constexpr size_t kGroupSizeBytes = 256;
// More than a place's time, so that the step limit bounds the memory too.
constexpr int kStepsPerLexerState = 128;
// A smaller subtree is quicker to walk than to reason about.
constexpr size_t kMinCoveredCount = 6;
// A smaller subtree is quicker to walk than to look up.
constexpr size_t kMinHubCount = 500;
// Few tokens are longer.
constexpr int kMaxCoveredHeight = 32;
// A proof that tries all runs of characters can meet far more states than the tokens would.
constexpr size_t kMaxProofPlaceCount = 400;

ByteSet BytesThatMayFollow(std::span<const LexemeEnd> ends, Automaton& automaton) {
  ByteSet bytes;
  for (const LexemeEnd& end : ends) {
    if (end.guard == kAnyText) return ByteSet::All();
    for (const uint8_t byte : automaton.terms.Representatives(automaton.terms[end.guard].first)) {
      if (automaton.deriver.Derive(end.guard, byte) != kNoText)
        bytes |= automaton.terms.ClassOf(byte);
    }
  }
  return bytes;
}

// Walks the trie with the lexer alone, and sorts the states that it meets into groups. Where a
// state takes any run of a class of characters, it accepts the subtrees of that class at once.
class TokenClassifier {
 public:
  TokenClassifier(Automaton& automaton, const TokenTrie& trie, int token_count,
                  LexemeTokens& tokens)
      : automaton_(automaton),
        trie_(trie),
        token_count_(token_count),
        tokens_(tokens),
        text_(trie.max_depth(), '\0') {}

  void Run(LexerState start, TokenTrie::NodeId node) {
    is_alone_ = automaton_.lexer.mode(start) == Lexer::Mode::kAnyMatch &&
                automaton_.lexer.candidates(start).size() == 1;
    Place& place = places_.emplace_back(
        Place{.state = start, .live_bytes = automaton_.lexer.next_bytes(start)});
    if (is_alone_ && node == TokenTrie::kRoot) {
      const TermId term = automaton_.lexer.candidates(start)[0].term;
      plain_length_ =
          std::min(automaton_.runs.Of(term, TextClass::kPlain), TokenTrie::kMaxPlainLength);
    }
    if (const int group = plain_length_ > 0 ? Next(place, 'a', 0).staying : kNoGroup;
        group != kNoGroup)
      tokens_.staying[group].many = trie_.PlainTokens(plain_length_);
    Visit(trie_[node], 0, place);
  }

 private:
  // A lexer state.
  struct Place {
    LexerState state;
    int staying = kNoGroup;  // kNoGroup if the lexeme can never end.
    int leaving = kNoGroup;
    ByteSet live_bytes;
    ByteSet leaving_bytes;
    // By class: runs of this many characters are known to stay in the group, and of that many not.
    std::array<uint8_t, kTextClassCount> safe_counts = {};
    std::array<uint8_t, kTextClassCount> unsafe_counts = {};
    std::array<bool, kTextClassCount> has_asked_runs = {};
    std::array<uint16_t, 256> next = {};  // 1 + an index into `targets`, once it is known.
    absl::InlinedVector<Place*, 4> targets;
  };

  void Visit(const TokenTrie::Node& node, size_t depth, Place& place) {
    if (!automaton_.budget.Spend(1 + node.child_count / 8)) return;
    for (TokenTrie::NodeId id = node.first_child, end = node.end_child(); id < end; ++id) {
      if (plain_length_ > 0 && trie_.HasOnlyPlainTokens(id, plain_length_)) continue;
      const uint8_t byte = trie_.byte(id);
      const bool stays =
          place.live_bytes.Has(byte) && VisitChild(id, depth, Next(place, byte, depth));
      if (place.leaving_bytes.Has(byte) && !(stays && is_alone_))
        tokens_.leaving[place.leaving].rests.push_back(id);
    }
  }

  // `place` stands after the child. Returns whether all its tokens were seen to stay at once.
  bool VisitChild(TokenTrie::NodeId id, size_t depth, Place& place) {
    if (place.staying == kNoGroup) return false;
    const TokenTrie::Node& child = trie_[id];
    if (child.token != TokenTrie::kNoToken) Add({&child.token, 1}, place.staying);
    if (child.child_count == 0) return true;
    if (IsHub(place, id)) {
      tokens_.hubs.push_back({text_.substr(0, depth + 1), id});
    } else if (child.class_below != TextClass::kAny && Covers(place, id, depth + 1)) {
      Add(trie_.TokensBelow(id), place.staying);
      return true;
    } else {
      Visit(child, depth + 1, place);
    }
    return false;
  }

  // Most tokens go on with letters. Where any cut counts, every node would be a hub.
  bool IsHub(const Place& place, TokenTrie::NodeId id) const {
    return place.leaving != kNoGroup && !(place.leaving_bytes & ByteSet::Range('a', 'z')).empty() &&
           trie_.TokensBelow(id).size() >= kMinHubCount &&
           automaton_.lexer.mode(place.state) != Lexer::Mode::kAnyMatch;
  }

  bool Covers(Place& place, TokenTrie::NodeId id, size_t depth) {
    const TokenTrie::Node& node = trie_[id];
    const int text_class = static_cast<int>(node.class_below);
    uint8_t& safe_count = place.safe_counts[text_class];
    if (is_alone_ && !std::exchange(place.has_asked_runs[text_class], true)) {
      for (const Lexer::Candidate& only : automaton_.lexer.candidates(place.state))
        safe_count = std::max<int>(safe_count, automaton_.runs.Of(only.term, node.class_below));
    }
    if (node.height <= safe_count) return true;
    if (node.height > kMaxCoveredHeight || trie_.TokensBelow(id).size() < kMinCoveredCount)
      return false;
    const auto tracks = [&](const Lexer::Candidate& one) {
      return automaton_.terms[one.term].has_tracker;
    };
    // A tracker has hundreds of states inside the characters past ASCII, and tokens reach few.
    if (node.class_below >= TextClass::kWideLetters &&
        std::ranges::any_of(automaton_.lexer.candidates(place.state), tracks))
      return false;
    const size_t old_count = places_.size();
    max_place_count_ =
        old_count + kMaxProofPlaceCount - std::min(proof_place_count_, kMaxProofPlaceCount);
    const bool is_safe = IsSafe(place, node.class_below, node.height, depth);
    proof_place_count_ += places_.size() - old_count;
    return is_safe;
  }

  // Whether every run of up to `count` characters stays inside the lexeme and in the place's group.
  bool IsSafe(Place& place, TextClass text_class, int count, size_t depth) {
    uint8_t& safe_count = place.safe_counts[static_cast<int>(text_class)];
    uint8_t& unsafe_count = place.unsafe_counts[static_cast<int>(text_class)];
    if (count <= safe_count) return true;
    if ((unsafe_count != 0 && count >= unsafe_count) || places_.size() > max_place_count_)
      return false;
    bool only_loops = true;
    const auto is_safe = [&](Place& next, size_t next_depth) {
      only_loops &= &next == &place;
      return &next == &place ||
             (next.staying == place.staying && IsSafe(next, text_class, count - 1, next_depth));
    };
    for (const CharacterBytes& bytes : CharactersOf(text_class)) {
      if (AllLeadTo(place, bytes, depth, is_safe)) continue;
      unsafe_count = count;
      return false;
    }
    safe_count = only_loops ? kLongestRun : std::max<int>(safe_count, count);
    return true;
  }

  bool AllLeadTo(Place& place, std::span<const ByteSet> bytes, size_t depth,
                 absl::FunctionRef<bool(Place&, size_t)> is_safe) {
    if (bytes.empty()) return is_safe(place, depth);
    ByteSet left = bytes[0] & trie_.alphabet();
    if ((!is_alone_ && !(left & place.leaving_bytes).empty()) || !automaton_.budget.Spend(2))
      return false;
    while (!left.empty()) {
      const uint8_t byte = left.Lowest();
      Place& next = Next(place, byte, depth);
      if (next.staying == kNoGroup || !AllLeadTo(next, bytes.subspan(1), depth + 1, is_safe))
        return false;
      left &= ~automaton_.lexer.TransitionOf(place.state, byte).bytes;
    }
    return true;
  }

  // `text_` leads to `place` in its first `depth` bytes.
  Place& Next(Place& place, uint8_t byte, size_t depth) {
    if (depth == text_.size()) text_.push_back(0);
    text_[depth] = static_cast<char>(byte);
    if (place.next[byte] == 0) {
      const auto [bytes, state] = automaton_.lexer.TransitionOf(place.state, byte);
      Place*& target = by_state_[state];
      if (target == nullptr) target = &places_.emplace_back(Classify(state, depth + 1));
      place.targets.push_back(target);
      bytes.ForEach([&](uint8_t like) { place.next[like] = place.targets.size(); });
    }
    return *place.targets[place.next[byte] - 1];
  }

  void Add(std::span<const TokenId> tokens, int staying) {
    LexemeTokens::Staying& group = tokens_.staying[staying];
    if (group.many) {
      for (const TokenId token : tokens) group.many->Allow(token);
      return;
    }
    group.few.insert(group.few.end(), tokens.begin(), tokens.end());
    if (std::cmp_less_equal(group.few.size(), token_count_ / 128)) return;
    group.many.emplace(token_count_);
    for (const TokenId token : std::exchange(group.few, {})) group.many->Allow(token);
  }

  Place Classify(LexerState state, size_t depth) {
    automaton_.budget.Spend(kStepsPerLexerState);
    Place place = {.state = state, .live_bytes = automaton_.lexer.next_bytes(state)};
    const Outcomes::SetId outcomes = automaton_.outcomes.Of(state);
    if (outcomes == Outcomes::kNone) return place;
    const auto [staying, is_new_staying] = staying_.try_emplace(outcomes, staying_.size());
    if (is_new_staying) tokens_.staying.push_back({text_.substr(0, depth)});
    place.staying = staying->second;

    const std::span<const LexemeEnd> ends = automaton_.lexer.ends(state);
    if (ends.empty()) return place;
    const auto [leaving, is_new_leaving] =
        leaving_.try_emplace(Fingerprint::Of(std::as_bytes(ends)), leaving_.size());
    if (is_new_leaving) {
      tokens_.leaving.push_back({text_.substr(0, depth)});
      bytes_after_.push_back(BytesThatMayFollow(ends, automaton_));
    }
    place.leaving = leaving->second;
    place.leaving_bytes = bytes_after_[place.leaving];
    return place;
  }

  Automaton& automaton_;
  const TokenTrie& trie_;
  int token_count_;
  LexemeTokens& tokens_;
  // The lexeme has one way to end, so a token that may stay inside it need not leave it.
  bool is_alone_ = false;
  int plain_length_ = 0;          // The plain tokens up to this length stay, and need no visit.
  size_t proof_place_count_ = 0;  // The places that IsSafe has added.
  size_t max_place_count_ = 0;    // Where its present call gives up.
  std::string text_;
  std::deque<Place> places_;
  absl::flat_hash_map<LexerState, Place*> by_state_;
  absl::flat_hash_map<Outcomes::SetId, int> staying_;
  absl::flat_hash_map<Fingerprint, int> leaving_;
  std::vector<ByteSet> bytes_after_;
};

void SortRests(const TokenTrie& trie, LexemeTokens::Leaving& group) {
  for (const TokenTrie::NodeId node : group.rests) {
    group.bytes.Add(trie.byte(node));
    ++group.starts[trie.byte(node) + 1];
  }
  std::partial_sum(group.starts.begin(), group.starts.end(), group.starts.begin());
  std::array<int32_t, 257> places = group.starts;
  std::vector<TokenTrie::NodeId> sorted(group.rests.size());
  for (const TokenTrie::NodeId node : group.rests) sorted[places[trie.byte(node)]++] = node;
  group.rests = std::move(sorted);
}

}  // namespace

LexemeTokens LexemeTokens::Find(LexerState state, TokenTrie::NodeId node, Automaton& automaton,
                                const TokenTrie& trie, int token_count) {
  LexemeTokens tokens = {.size_bytes = kGroupSizeBytes};
  const Work before = automaton.budget.used();
  TokenClassifier(automaton, trie, token_count, tokens).Run(state, node);
  tokens.work = automaton.budget.used() - before;
  for (Staying& group : tokens.staying) {
    group.fingerprint = Fingerprint::Of(group.many ? std::as_bytes(group.many->words())
                                                   : std::as_bytes(std::span(group.few)));
    tokens.size_bytes += kGroupSizeBytes + group.few.capacity() * sizeof(TokenId) +
                         (group.many ? group.many->words().size_bytes() : 0);
  }
  tokens.size_bytes += std::span(tokens.hubs).size_bytes();
  for (Leaving& group : tokens.leaving) {
    SortRests(trie, group);
    tokens.size_bytes += kGroupSizeBytes + sizeof(group) + std::span(group.rests).size_bytes();
  }
  return tokens;
}

}  // namespace lockstep::grammar
