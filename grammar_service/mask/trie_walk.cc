#include "grammar_service/mask/trie_walk.h"

#include <algorithm>
#include <utility>

namespace lockstep::grammar {
namespace {

// More than a state costs in time, so that the step limit also bounds a walk's memory.
constexpr int kStepsPerWalkState = 128;
constexpr size_t kMaxKeptStateCount = 512;
constexpr int kMinKeptSubtreeSize = 12;
constexpr int kMaxOpenSubtreeCount = 3;

}  // namespace

void TrieWalk::Finish() {
  if (entries_.size() > kMaxKeptStateCount || recognizer_.budget().spent()) {
    entries_.Truncate(0);
    states_.clear();
  }
}

bool TrieWalk::Find(const ParserConfigs& configs, Kind kind, State& state) {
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
TrieWalk::Reads TrieWalk::ReadsOf(Work work) {
  const int64_t old_count = recognizer_.indenter().block_read_count();
  const int64_t height = recognizer_.shifter().HeightReadBy(work);
  return {height, recognizer_.indenter().block_read_count() > old_count};
}

ByteSet TrieWalk::NextBytesOf(const ParserConfigs& configs) const {
  ByteSet bytes;
  for (const ParserConfig& config : configs)
    bytes |= recognizer_.automaton().lexer.next_bytes(config.lexeme);
  return bytes;
}

TrieWalk::State TrieWalk::From(Continuations continuations) {
  State state = nullptr;
  if (Find(continuations.configs, Kind::kContinued, state)) {
    state->next_bytes = state->shifting_bytes = NextBytesOf(continuations.configs);
    state->continuations = std::move(continuations);
  }
  return state;
}

TrieWalk::State TrieWalk::AfterLexeme(const ParserConfig& config) {
  State state = nullptr;
  if (Find({config}, Kind::kEnded, state)) {
    state->reads =
        ReadsOf([&] { recognizer_.ContinueAfterLexeme(config, state->continuations.emplace()); });
    state->next_bytes = state->shifting_bytes = NextBytesOf(state->continuations->configs);
  }
  Note(state->reads);
  return state;
}

TrieWalk::State TrieWalk::AfterByte(ParserConfigs configs, bool is_approximate) {
  for (ParserConfig& config : configs) {
    config.size_bytes = 0;
    is_approximate = is_approximate || recognizer_.IsApproximate(config);
  }
  State state = nullptr;
  if (!Find(configs, is_approximate ? Kind::kApproximate : Kind::kExact, state)) return state;
  for (const ParserConfig& config : configs)
    state->shifting_bytes |= recognizer_.BytesAfterLexeme(config);
  state->next_bytes = NextBytesOf(configs) |= state->shifting_bytes;
  state->configs = std::move(configs);
  state->is_approximate = is_approximate;
  return state;
}

TrieWalk::State TrieWalk::Discover(State state, uint8_t byte) {
  if (recognizer_.budget().spent()) return nullptr;
  const bool shifts = state->shifting_bytes.Has(byte);
  if (shifts && !state->continuations) {
    state->reads =
        ReadsOf([&] { state->continuations = recognizer_.FindContinuations(state->configs); });
  }
  const ParserConfigs& from = shifts ? state->continuations->configs : state->configs;
  Transition transition = {shifts ? state->shifting_bytes : ~state->shifting_bytes};
  ParserConfigs configs;
  transition.reads = ReadsOf([&] {
    if (shifts) Note(state->reads);
    configs = recognizer_.Step(from, byte);
  });
  if (!configs.empty()) transition.next = AfterByte(std::move(configs), state->is_approximate);
  for (const ParserConfig& config : from)
    transition.bytes &= recognizer_.automaton().lexer.TransitionOf(config.lexeme, byte).bytes;
  return state->transitions.emplace_back(transition).next;
}

void TrieWalk::AllowFrom(State state, TokenTrie::NodeId node, MaskParts& parts) {
  if (const TokenId token = trie_[node].token; token != TokenTrie::kNoToken) {
    parts.tokens.push_back(token);
    if (state->is_approximate) parts.unverified.push_back(token);
  }
  if (trie_[node].child_count == 0) return;
  const bool is_worth_keeping = trie_[node].below_count >= kMinKeptSubtreeSize &&
                                open_subtree_count_ < kMaxOpenSubtreeCount &&
                                state->configs.size() == 1 && !state->configs[0].is_framed() &&
                                !state->is_approximate;
  is_worth_keeping ? AllowBelowMemoized(state, node, parts) : AllowBelow(state, node, parts);
}

void TrieWalk::AllowBelowMemoized(State state, TokenTrie::NodeId node, MaskParts& parts) {
  const ParserConfig& config = state->configs[0];
  const Fingerprint key =
      Fingerprinter()
          .Add(config.lexeme, config.scanner,
               recognizer_.indenter().BracketCountOf(config.stack->layout), node)
          .Finish();
  if (const std::vector<TokenId>* known = subtrees_.Find(key, config.stack)) {
    recognizer_.budget().Spend(2 + known->size() / 16);
    parts.tokens.insert(parts.tokens.end(), known->begin(), known->end());
    return;
  }
  const auto old_count = std::ssize(parts.tokens);
  const size_t old_unverified_count = parts.unverified.size();
  ++open_subtree_count_;
  const Reads reads = ReadsOf([&] { AllowBelow(state, node, parts); });
  --open_subtree_count_;
  if (recognizer_.budget().spent() || reads.has_blocks ||
      parts.unverified.size() > old_unverified_count)
    return;
  std::vector<TokenId> tokens(parts.tokens.begin() + old_count, parts.tokens.end());
  subtrees_.Add(key, config.stack, reads.lowest_height, tokens, std::span(tokens).size_bytes());
}

void TrieWalk::AllowSuffixes(State state, const LexemeTokens::Leaving& group, MaskParts& parts) {
  (NextBytes(state) & group.bytes).ForEach([&](uint8_t byte) {
    AllowSuffixes(state, group, byte, parts);
  });
}

void TrieWalk::AllowSuffixes(State state, const LexemeTokens::Leaving& group, uint8_t byte,
                             MaskParts& parts) {
  Entry* next = Next(state, byte);
  if (next == nullptr || !recognizer_.budget().Spend(group.SuffixesOf(byte).size() / 2)) return;
  for (const TokenTrie::NodeId node : group.SuffixesOf(byte)) AllowFrom(next, node, parts);
}

void TrieWalk::AllowBelow(State state, TokenTrie::NodeId node, MaskParts& parts) {
  if (!recognizer_.budget().Spend(1 + trie_[node].child_count / 8)) return;
  trie_.ForEachChildIn(node, NextBytes(state), [&](TokenTrie::NodeId child, uint8_t byte) {
    if (Entry* next = Next(state, byte)) AllowFrom(next, child, parts);
  });
}

}  // namespace lockstep::grammar
