#include "grammar_service/mask/trie_walk.h"

#include <algorithm>
#include <utility>

namespace lockstep::grammar {
namespace {

// More than a state costs in time, so that the step limit also bounds a walk's memory.
constexpr int kStepsPerWalkState = 128;
constexpr size_t kMaxKeptStateCount = 128;

// Equal configurations give different states, depending on how the state was reached.
enum WalkStateKind { kExact, kApproximate, kContinued, kEnded };

}  // namespace

void TrieWalk::Finish() {
  if (entries_.size() > kMaxKeptStateCount || recognizer_.budget().spent()) {
    entries_.clear();
    states_.clear();
  }
}

bool TrieWalk::Find(const ParserConfigs& configs, int kind, State& state) {
  Fingerprinter fingerprinter;
  fingerprinter.Add(kind);
  for (const ParserConfig& config : configs)
    fingerprinter.Add(config.lexeme, config.scanner, config.stack->fingerprint,
                      config.stack->height);
  const auto [known, is_new] = states_.try_emplace(fingerprinter.Finish());
  if (is_new) {
    recognizer_.budget().Spend(kStepsPerWalkState);
    known->second = &entries_.emplace_back();
  }
  state = known->second;
  return is_new;
}

template <typename Work>
void TrieWalk::RunFor(State state, Work work) {
  state->lowest_height = std::min(state->lowest_height, recognizer_.shifter().HeightReadBy(work));
}

TrieWalk::State TrieWalk::From(Continuations continuations) {
  State state = nullptr;
  if (Find(continuations.configs, kContinued, state))
    state->continuations = std::move(continuations);
  return state;
}

TrieWalk::State TrieWalk::AfterLexeme(const ParserConfig& config) {
  State state = nullptr;
  if (Find({config}, kEnded, state))
    RunFor(state, [&] { recognizer_.ContinueAfterLexeme(config, state->continuations); });
  recognizer_.shifter().NoteRead(state->lowest_height);
  return state;
}

const ByteSet& TrieWalk::NextBytes(State state) {
  if (!std::exchange(state->has_continuations, true) && !recognizer_.budget().spent()) {
    if (!state->configs.empty())
      RunFor(state, [&] { state->continuations = recognizer_.FindContinuations(state->configs); });
    for (const ParserConfig& config : state->continuations.configs) {
      state->next_bytes |= recognizer_.automaton().lexer.next_bytes(config.lexeme);
    }
  }
  recognizer_.shifter().NoteRead(state->lowest_height);
  return state->next_bytes;
}

TrieWalk::State TrieWalk::Discover(State state, uint8_t byte) {
  if (!NextBytes(state).Has(byte) || recognizer_.budget().spent()) return nullptr;
  ParserConfigs configs;
  RunFor(state, [&] { configs = recognizer_.Step(state->continuations, byte); });
  Transition transition = {ByteSet::All(), nullptr};
  if (!configs.empty()) {
    bool is_approximate = state->is_approximate;
    for (ParserConfig& config : configs) {
      config.size_bytes = 0;
      is_approximate = is_approximate || recognizer_.IsApproximate(config);
    }
    if (Find(configs, is_approximate ? kApproximate : kExact, transition.next)) {
      transition.next->configs = std::move(configs);
      transition.next->is_approximate = is_approximate;
    }
  }
  for (const ParserConfig& config : state->continuations.configs) {
    transition.bytes &= recognizer_.automaton().lexer.TransitionOf(config.lexeme, byte).bytes;
  }
  return state->transitions.emplace_back(transition).next;
}

void TrieWalk::AllowFrom(State state, TokenTrie::NodeId node, MaskParts& parts) {
  if (const TokenId token = trie_[node].token; token != TokenTrie::kNoToken) {
    parts.tokens.push_back(token);
    if (state->is_approximate) parts.unverified.push_back(token);
  }
  if (trie_[node].child_count > 0) AllowBelow(state, node, parts);
}

void TrieWalk::AllowThrough(State state, uint8_t byte, std::span<const TokenTrie::NodeId> nodes,
                            MaskParts& parts) {
  Entry* next = Next(state, byte);
  if (next != nullptr && !recognizer_.budget().Spend(nodes.size() / 2)) return;
  for (size_t i = 0; next != nullptr && i < nodes.size(); ++i) AllowFrom(next, nodes[i], parts);
}

void TrieWalk::AllowBelow(State state, TokenTrie::NodeId node, MaskParts& parts) {
  if (!recognizer_.budget().Spend(1 + trie_[node].child_count / 8)) return;
  const ByteSet& next_bytes = NextBytes(state);
  for (TokenTrie::NodeId child = trie_[node].first_child, end = trie_[node].end_child();
       child < end; ++child) {
    if (!next_bytes.Has(trie_.byte(child))) continue;
    if (Entry* next = Next(state, trie_.byte(child))) AllowFrom(next, child, parts);
  }
}

void TrieWalk::Compare(State superset, State state, TokenTrie::NodeId node,
                       std::optional<uint8_t> distinguishing_byte, std::vector<TokenId>& lost,
                       std::vector<TokenId>& unverified) {
  if (!recognizer_.budget().Spend(1 + trie_[node].child_count / 8)) return;
  const ByteSet& next_bytes = NextBytes(superset);
  NextBytes(state);
  for (TokenTrie::NodeId child = trie_[node].first_child; child < trie_[node].end_child();
       ++child) {
    const uint8_t byte = trie_.byte(child);
    if (!next_bytes.Has(byte)) continue;
    if (distinguishing_byte && byte != *distinguishing_byte &&
        !trie_.MayHaveBelow(child, *distinguishing_byte))
      continue;
    Entry* superset_next = Next(superset, byte);
    Entry* next = Next(state, byte);
    if (superset_next == next || superset_next == nullptr) continue;
    const TokenId token = trie_[child].token;
    if (next == nullptr) {
      if (token != TokenTrie::kNoToken) lost.push_back(token);
      lost.insert(lost.end(), trie_.TokensBelow(child).begin(), trie_.TokensBelow(child).end());
      continue;
    }
    if (token != TokenTrie::kNoToken && next->is_approximate) unverified.push_back(token);
    Compare(superset_next, next, child, distinguishing_byte, lost, unverified);
  }
}

}  // namespace lockstep::grammar
