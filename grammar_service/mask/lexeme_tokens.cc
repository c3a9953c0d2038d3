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
constexpr int kMinCoveredCount = 8;
// A smaller subtree is quicker to walk than to look up.
constexpr int kMinLargeSubtreeTokenCount = 500;
// In a subtree with this many nodes, the lexer's next bytes pick the children to visit.
constexpr int kMinIndexedCount = 1000;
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
        text_(trie.max_depth(), '\0'),
        path_(trie.max_depth() + 1) {}

  void Run(LexerState start, TokenTrie::NodeId node) {
    has_one_candidate_ = automaton_.lexer.mode(start) == Lexer::Mode::kAnyMatch &&
                         automaton_.lexer.candidates(start).size() == 1;
    StateInfo& info = infos_.emplace_back(
        StateInfo{.state = start, .live_bytes = automaton_.lexer.next_bytes(start)});
    if (node == TokenTrie::kRoot && info.live_bytes.Has('a')) AcceptPlainTokens(info);
    VisitChildren(node, 0, info);
  }

 private:
  // What a visit has found of the tokens below its node.
  enum class Below : uint8_t { kToScan, kStays, kDone };

  // What the walk knows about one lexer state.
  struct StateInfo {
    LexerState state;
    int staying = kNoGroup;  // kNoGroup if the lexeme can never end.
    int leaving = kNoGroup;
    uint32_t* dense_words = nullptr;  // Of the staying group, once it is known to be dense.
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

  // Accepts at once the plain tokens that stay inside the lexeme, if all up to some length do.
  void AcceptPlainTokens(StateInfo& start) {
    constexpr int kMaxLength = TokenTrie::kMaxPlainLength;
    start.staying = Next(start, 'a', 0).staying;
    if (start.staying == kNoGroup) return;
    if (has_one_candidate_) {
      const TermId term = automaton_.lexer.candidates(start.state)[0].term;
      plain_length_ = std::min(automaton_.runs.Of(term, TextClass::kPlain), kMaxLength);
    }
    const bool takes_all =
        (CharactersOf(TextClass::kPlain)[0][0] & trie_.alphabet() & ~start.live_bytes).empty();
    if (plain_length_ == 0 && takes_all && Proves(start, TextClass::kPlain, kMaxLength, 0))
      plain_length_ = kMaxLength;
    if (plain_length_ > 0) tokens_.staying[start.staying].dense = trie_.PlainTokens(plain_length_);
  }

  // For a node with many tokens below it, of which the lexer may take only a few.
  void VisitChildren(TokenTrie::NodeId node, size_t depth, StateInfo& info) {
    ByteSet bytes = info.live_bytes;
    bytes |= info.leaving_bytes;
    trie_.ForEachChildIn(node, bytes, [&](TokenTrie::NodeId child, uint8_t /*byte*/) {
      if (automaton_.budget.Spend()) Scan(trie_.VisitsFrom(child), depth, info);
    });
  }

  // `info` is the state before the first visit's byte, which is byte number `first_depth`.
  void Scan(std::span<const TokenTrie::Visit> visits, size_t first_depth, StateInfo& info) {
    const size_t skipped_depth = visits[0].depth - first_depth;
    const int plain_length = plain_length_;
    path_[first_depth] = &info;
    int64_t visit_count = 0;
    for (auto visit = visits.begin(); visit != visits.end(); ++visit, ++visit_count) {
      const size_t depth = visit->depth - skipped_depth;
      StateInfo& from = *path_[depth];
      if (visit->plain_length <= plain_length) {
        visit += visit->below_count;
        continue;
      }
      Below below = Below::kDone;
      if (from.live_bytes.Has(visit->byte))
        below = Take(*visit, depth, *(path_[depth + 1] = &Next(from, visit->byte, depth)));
      if (from.leaving_bytes.Has(visit->byte) && !(below == Below::kStays && has_one_candidate_))
        tokens_.leaving[from.leaving].suffixes.push_back(visit->node);
      visit += below == Below::kToScan ? 0 : visit->below_count;
    }
    automaton_.budget.Spend(visit_count / 2);
  }

  // `info` is the state after the visit's byte.
  Below Take(const TokenTrie::Visit& visit, size_t depth, StateInfo& info) {
    if (info.staying == kNoGroup) return Below::kDone;
    if (info.dense_words != nullptr) {
      // Half of all nodes have no token, so a branch would often be mispredicted.
      const uint32_t token = std::max(visit.token, 0);
      info.dense_words[token / 32] |= uint32_t{visit.token != TokenTrie::kNoToken} << token % 32;
    } else if (visit.token != TokenTrie::kNoToken) {
      LexemeTokens::Staying& group = tokens_.staying[info.staying];
      group.Add({&visit.token, 1}, token_count_);
      if (group.dense) info.dense_words = group.dense->mutable_words().data();
    }
    if (visit.below_count < kMinCoveredCount)
      return visit.below_count == 0 ? Below::kStays : Below::kToScan;
    if (visit.below_count >= kMinLargeSubtreeTokenCount && IsLargeSubtree(info, visit.node)) {
      tokens_.large_subtrees.push_back({text_.substr(0, depth + 1), visit.node});
      return Below::kDone;
    }
    if (trie_[visit.node].class_below != TextClass::kAny && Covers(info, visit.node, depth + 1)) {
      tokens_.staying[info.staying].Add(trie_.TokensBelow(visit.node), token_count_);
      return Below::kStays;
    }
    if (visit.below_count < kMinIndexedCount) return Below::kToScan;
    VisitChildren(visit.node, depth + 1, info);
    return Below::kDone;
  }

  // A subtree is large only where letters can follow the lexeme, since most tokens continue with
  // letters. Under kAnyMatch that would hold at every node, so that mode is excluded.
  bool IsLargeSubtree(const StateInfo& info, TokenTrie::NodeId id) const {
    return info.leaving != kNoGroup && !(info.leaving_bytes & ByteSet::Range('a', 'z')).empty() &&
           std::ssize(trie_.TokensBelow(id)) >= kMinLargeSubtreeTokenCount &&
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
    return node.height <= kMaxCoveredHeight && Proves(info, node.class_below, node.height, depth);
  }

  // IsSafe, within a limit on the states that all proofs together may make.
  bool Proves(StateInfo& info, TextClass text_class, int count, size_t depth) {
    const auto tracks = [&](const Lexer::Candidate& one) {
      return automaton_.terms[one.term].has_tracker;
    };
    // A tracker has hundreds of states inside the characters past ASCII, and tokens reach few.
    if (text_class >= TextClass::kWideLetters &&
        std::ranges::any_of(automaton_.lexer.candidates(info.state), tracks))
      return false;
    const size_t old_count = infos_.size();
    max_state_count_ =
        old_count + kMaxProofStateCount - std::min(proof_state_count_, kMaxProofStateCount);
    const bool is_safe = IsSafe(info, text_class, count, depth);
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
    if (info.next[byte] == 0) AddTransition(info, byte, depth);
    return *info.targets[info.next[byte] - 1];
  }

  [[gnu::noinline]] void AddTransition(StateInfo& info, uint8_t byte, size_t depth) {
    const auto [bytes, state] = automaton_.lexer.TransitionOf(info.state, byte);
    StateInfo*& target = by_state_[state];
    if (target == nullptr) target = &infos_.emplace_back(Classify(state, depth + 1));
    info.targets.push_back(target);
    bytes.ForEach([&](uint8_t like) { info.next[like] = info.targets.size(); });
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
  std::vector<StateInfo*> path_;  // The state before each byte of `text_`.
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
  uint32_t* const words = dense->mutable_words().data();
  for (const uint32_t token : tokens) words[token / 32] |= 1U << token % 32;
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
