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
    entries_.Truncate(0);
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

void TrieWalk::AllowSuffixes(State state, const LexemeTokens::Leaving& group, MaskParts& parts) {
  (NextBytes(state) & group.bytes).ForEach([&](uint8_t byte) {
    Entry* next = Next(state, byte);
    if (next == nullptr || !recognizer_.budget().Spend(group.SuffixesOf(byte).size() / 2)) return;
    for (const TokenTrie::NodeId node : group.SuffixesOf(byte)) AllowFrom(next, node, parts);
  });
}

void TrieWalk::AllowBelow(State state, TokenTrie::NodeId node, MaskParts& parts) {
  if (!recognizer_.budget().Spend(1 + trie_[node].child_count / 8)) return;
  trie_.ForEachChildIn(node, NextBytes(state), [&](TokenTrie::NodeId child, uint8_t byte) {
    if (Entry* next = Next(state, byte)) AllowFrom(next, child, parts);
  });
}

}  // namespace lockstep::grammar
