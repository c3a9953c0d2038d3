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
// More than a state costs in time, so that the step limit also bounds memory.
constexpr int kStepsPerLexerState = 128;
// A smaller subtree is quicker to walk than to reason about.
constexpr size_t kMinCoveredCount = 6;
// A smaller subtree is quicker to walk than to look up.
constexpr size_t kMinLargeSubtreeTokenCount = 500;
// Few tokens are longer.
constexpr int kMaxCoveredHeight = 32;
// IsSafe tries all runs of characters, which can reach far more states than real tokens do.
constexpr size_t kMaxProofStateCount = 400;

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

// Walks the trie with the lexer alone, and sorts the tokens into groups. If a state accepts any run
// of some TextClass, a subtree of that class is accepted whole, without a walk.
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
    has_one_candidate_ = automaton_.lexer.mode(start) == Lexer::Mode::kAnyMatch &&
                         automaton_.lexer.candidates(start).size() == 1;
    StateInfo& info = infos_.emplace_back(
        StateInfo{.state = start, .live_bytes = automaton_.lexer.next_bytes(start)});
    if (has_one_candidate_ && node == TokenTrie::kRoot) {
      const TermId term = automaton_.lexer.candidates(start)[0].term;
      plain_length_ =
          std::min(automaton_.runs.Of(term, TextClass::kPlain), TokenTrie::kMaxPlainLength);
    }
    if (const int group = plain_length_ > 0 ? Next(info, 'a', 0).staying : kNoGroup;
        group != kNoGroup)
      tokens_.staying[group].dense = trie_.PlainTokens(plain_length_);
    Visit(trie_[node], 0, info);
  }

 private:
  // What the walk knows about one lexer state.
  struct StateInfo {
    LexerState state;
    int staying = kNoGroup;  // kNoGroup if the lexeme can never end.
    int leaving = kNoGroup;
    ByteSet live_bytes;
    ByteSet leaving_bytes;
    // For each TextClass: all runs of up to `safe_counts` characters are known to stay in the
    // group, and the proof has failed for `unsafe_counts` characters.
    std::array<uint8_t, kTextClassCount> safe_counts = {};
    std::array<uint8_t, kTextClassCount> unsafe_counts = {};
    std::array<bool, kTextClassCount> has_asked_runs = {};
    std::array<uint16_t, 256> next = {};  // 1 + an index into `targets`, once it is known.
    absl::InlinedVector<StateInfo*, 4> targets;
  };

  void Visit(const TokenTrie::Node& node, size_t depth, StateInfo& info) {
    if (!automaton_.budget.Spend(1 + node.child_count / 8)) return;
    for (TokenTrie::NodeId id = node.first_child, end = node.end_child(); id < end; ++id) {
      if (plain_length_ > 0 && trie_.HasOnlyPlainTokens(id, plain_length_)) continue;
      const uint8_t byte = trie_.byte(id);
      const bool stays =
          info.live_bytes.Has(byte) && VisitChild(id, depth, Next(info, byte, depth));
      if (info.leaving_bytes.Has(byte) && !(stays && has_one_candidate_))
        tokens_.leaving[info.leaving].suffixes.push_back(id);
    }
  }

  // `info` is the state after the child's byte. Returns true if the child's whole subtree was
  // accepted as staying, without a walk.
  bool VisitChild(TokenTrie::NodeId id, size_t depth, StateInfo& info) {
    if (info.staying == kNoGroup) return false;
    const TokenTrie::Node& child = trie_[id];
    if (child.token != TokenTrie::kNoToken) Add({&child.token, 1}, info.staying);
    if (child.child_count == 0) return true;
    if (IsLargeSubtree(info, id)) {
      tokens_.large_subtrees.push_back({text_.substr(0, depth + 1), id});
    } else if (child.class_below != TextClass::kAny && Covers(info, id, depth + 1)) {
      Add(trie_.TokensBelow(id), info.staying);
      return true;
    } else {
      Visit(child, depth + 1, info);
    }
    return false;
  }

  // A subtree is large only where letters can follow the lexeme, since most tokens continue with
  // letters. Under kAnyMatch that would hold at every node, so that mode is excluded.
  bool IsLargeSubtree(const StateInfo& info, TokenTrie::NodeId id) const {
    return info.leaving != kNoGroup && !(info.leaving_bytes & ByteSet::Range('a', 'z')).empty() &&
           trie_.TokensBelow(id).size() >= kMinLargeSubtreeTokenCount &&
           automaton_.lexer.mode(info.state) != Lexer::Mode::kAnyMatch;
  }

  bool Covers(StateInfo& info, TokenTrie::NodeId id, size_t depth) {
    const TokenTrie::Node& node = trie_[id];
    const int text_class = static_cast<int>(node.class_below);
    uint8_t& safe_count = info.safe_counts[text_class];
    if (has_one_candidate_ && !std::exchange(info.has_asked_runs[text_class], true)) {
      for (const Lexer::Candidate& only : automaton_.lexer.candidates(info.state))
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
        std::ranges::any_of(automaton_.lexer.candidates(info.state), tracks))
      return false;
    const size_t old_count = infos_.size();
    max_state_count_ =
        old_count + kMaxProofStateCount - std::min(proof_state_count_, kMaxProofStateCount);
    const bool is_safe = IsSafe(info, node.class_below, node.height, depth);
    proof_state_count_ += infos_.size() - old_count;
    return is_safe;
  }

  // Whether every run of up to `count` characters stays inside the lexeme and in the state's group.
  bool IsSafe(StateInfo& info, TextClass text_class, int count, size_t depth) {
    uint8_t& safe_count = info.safe_counts[static_cast<int>(text_class)];
    uint8_t& unsafe_count = info.unsafe_counts[static_cast<int>(text_class)];
    if (count <= safe_count) return true;
    if ((unsafe_count != 0 && count >= unsafe_count) || infos_.size() > max_state_count_)
      return false;
    bool only_loops = true;
    const auto is_safe = [&](StateInfo& next, size_t next_depth) {
      only_loops &= &next == &info;
      return &next == &info ||
             (next.staying == info.staying && IsSafe(next, text_class, count - 1, next_depth));
    };
    for (const CharacterBytes& bytes : CharactersOf(text_class)) {
      if (AllLeadTo(info, bytes, depth, is_safe)) continue;
      unsafe_count = count;
      return false;
    }
    safe_count = only_loops ? kLongestRun : std::max<int>(safe_count, count);
    return true;
  }

  bool AllLeadTo(StateInfo& info, std::span<const ByteSet> bytes, size_t depth,
                 absl::FunctionRef<bool(StateInfo&, size_t)> is_safe) {
    if (bytes.empty()) return is_safe(info, depth);
    ByteSet left = bytes[0] & trie_.alphabet();
    if ((!has_one_candidate_ && !(left & info.leaving_bytes).empty()) ||
        !automaton_.budget.Spend(2))
      return false;
    while (!left.empty()) {
      const uint8_t byte = left.Lowest();
      StateInfo& next = Next(info, byte, depth);
      if (next.staying == kNoGroup || !AllLeadTo(next, bytes.subspan(1), depth + 1, is_safe))
        return false;
      left &= ~automaton_.lexer.TransitionOf(info.state, byte).bytes;
    }
    return true;
  }

  // Steps the lexer. The first `depth` bytes of `text_` must lead to `info`.
  StateInfo& Next(StateInfo& info, uint8_t byte, size_t depth) {
    if (depth == text_.size()) text_.push_back(0);
    text_[depth] = static_cast<char>(byte);
    if (info.next[byte] == 0) {
      const auto [bytes, state] = automaton_.lexer.TransitionOf(info.state, byte);
      StateInfo*& target = by_state_[state];
      if (target == nullptr) target = &infos_.emplace_back(Classify(state, depth + 1));
      info.targets.push_back(target);
      bytes.ForEach([&](uint8_t like) { info.next[like] = info.targets.size(); });
    }
    return *info.targets[info.next[byte] - 1];
  }

  void Add(std::span<const TokenId> tokens, int staying) {
    tokens_.staying[staying].Add(tokens, token_count_);
  }

  StateInfo Classify(LexerState state, size_t depth) {
    automaton_.budget.Spend(kStepsPerLexerState);
    StateInfo info = {.state = state, .live_bytes = automaton_.lexer.next_bytes(state)};
    const ReachableEnds::SetId reachable_ends = automaton_.reachable_ends.Of(state);
    if (reachable_ends == ReachableEnds::kNone) return info;
    const auto [staying, is_new_staying] = staying_.try_emplace(reachable_ends, staying_.size());
    if (is_new_staying) tokens_.staying.push_back({text_.substr(0, depth)});
    info.staying = staying->second;

    const std::span<const LexemeEnd> ends = automaton_.lexer.ends(state);
    if (ends.empty()) return info;
    const auto [leaving, is_new_leaving] =
        leaving_.try_emplace(Fingerprint::Of(std::as_bytes(ends)), leaving_.size());
    if (is_new_leaving) {
      tokens_.leaving.push_back({text_.substr(0, depth)});
      bytes_after_.push_back(BytesThatMayFollow(ends, automaton_));
    }
    info.leaving = leaving->second;
    info.leaving_bytes = bytes_after_[info.leaving];
    return info;
  }

  Automaton& automaton_;
  const TokenTrie& trie_;
  int token_count_;
  LexemeTokens& tokens_;
  // With one candidate under kAnyMatch, a token that can stay need not also be recorded as leaving.
  bool has_one_candidate_ = false;
  int plain_length_ = 0;          // The plain tokens up to this length stay, and need no visit.
  size_t proof_state_count_ = 0;  // The states that IsSafe has added.
  size_t max_state_count_ = 0;    // The current call of IsSafe gives up at this many states.
  std::string text_;
  std::deque<StateInfo> infos_;
  absl::flat_hash_map<LexerState, StateInfo*> by_state_;
  absl::flat_hash_map<ReachableEnds::SetId, int> staying_;
  absl::flat_hash_map<Fingerprint, int> leaving_;
  std::vector<ByteSet> bytes_after_;
};

void SortSuffixes(const TokenTrie& trie, LexemeTokens::Leaving& group) {
  for (const TokenTrie::NodeId node : group.suffixes) {
    group.bytes.Add(trie.byte(node));
    ++group.starts[trie.byte(node) + 1];
  }
  std::partial_sum(group.starts.begin(), group.starts.end(), group.starts.begin());
  std::array<int32_t, 257> next_slots = group.starts;
  std::vector<TokenTrie::NodeId> sorted(group.suffixes.size());
  for (const TokenTrie::NodeId node : group.suffixes) sorted[next_slots[trie.byte(node)]++] = node;
  group.suffixes = std::move(sorted);
  group.fingerprint = Fingerprint::Of(std::as_bytes(std::span(group.suffixes)));
}

}  // namespace

void LexemeTokens::Staying::Add(std::span<const TokenId> tokens, int token_count) {
  if (!dense && std::cmp_less_equal(sparse.size() + tokens.size(), token_count / 128)) {
    sparse.insert(sparse.end(), tokens.begin(), tokens.end());
    return;
  }
  if (!dense) {
    dense.emplace(token_count);
    for (const TokenId token : std::exchange(sparse, {})) dense->Allow(token);
  }
  for (const TokenId token : tokens) dense->Allow(token);
}

size_t LexemeTokens::Staying::size_bytes() const {
  return kGroupSizeBytes + sparse.capacity() * sizeof(TokenId) +
         (dense ? dense->words().size_bytes() : 0);
}

LexemeTokens LexemeTokens::Find(LexerState state, TokenTrie::NodeId node, Automaton& automaton,
                                const TokenTrie& trie, int token_count) {
  LexemeTokens tokens = {.size_bytes = kGroupSizeBytes};
  const Work before = automaton.budget.used();
  TokenClassifier(automaton, trie, token_count, tokens).Run(state, node);
  tokens.work = automaton.budget.used() - before;
  for (Staying& group : tokens.staying) {
    group.fingerprint = Fingerprint::Of(group.dense ? std::as_bytes(group.dense->words())
                                                    : std::as_bytes(std::span(group.sparse)));
    tokens.size_bytes += group.size_bytes();
  }
  tokens.size_bytes += std::span(tokens.large_subtrees).size_bytes();
  for (Leaving& group : tokens.leaving) {
    SortSuffixes(trie, group);
    tokens.size_bytes += kGroupSizeBytes + sizeof(group) + std::span(group.suffixes).size_bytes();
  }
  return tokens;
}

}  // namespace lockstep::grammar
