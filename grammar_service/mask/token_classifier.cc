#include "grammar_service/mask/token_classifier.h"

#include <algorithm>
#include <span>
#include <utility>

#include "grammar_service/mask/lexeme_states.h"

namespace lockstep::grammar {
namespace {

// A smaller subtree is quicker to walk than to reason about.
constexpr int kMinCoveredCount = 8;
// A smaller subtree is quicker to walk than to look up.
constexpr int kMinLargeSubtreeTokenCount = 500;
// In a subtree with this many nodes, the lexer's next bytes pick the children to visit.
constexpr int kMinIndexedCount = 1000;
// Few tokens are longer.
constexpr int kMaxCoveredHeight = 32;
// Fewer tokens are quicker to classify than to copy and correct.
constexpr int kMinWordCount = 4000;
constexpr int kCopiedBytesPerStep = 256;
// A keyword is unlikely to start with this, so it should lead to the middle of an identifier.
// ClassifyWords checks that it does.
constexpr std::string_view kIdentifierStart = "zqz";

class TokenClassifier {
  using NodeId = TokenTrie::NodeId;
  using State = LexemeStates::State;
  static constexpr int kNoGroup = LexemeStates::kNoGroup;

 public:
  TokenClassifier(const LexemeTokens::Scope& scope, Automaton& automaton,
                  const VocabularyTables& tables, LexemeTokens& tokens)
      : scope_(scope),
        budget_(automaton.budget),
        is_any_match_(automaton.lexer.mode(scope.state) == Lexer::Mode::kAnyMatch),
        trie_(tables.trie),
        class_trie_(tables.class_trie),
        tokens_(tokens),
        states_(scope, automaton, trie_.alphabet(), tokens),
        path_(trie_.max_depth() + 1) {}

  void Run(EntryOf entry_of) {
    State& start = states_.start();
    if (scope_.node == TokenTrie::kRoot && start.live_bytes.Has('a')) AcceptPlainTokens(start);
    const ClassTrie::Node* merged = class_trie_.UnmergedNodeOf(scope_.node);
    if (merged == nullptr) return VisitChildren(scope_.node, start);
    const ByteSet classified = is_any_match_ ? ByteSet() : ClassifyWords(*merged, entry_of);
    for (const ClassTrie::Node& child : class_trie_.ChildrenOf(*merged)) {
      if ((child.bytes & classified).empty()) VisitClass(child, start);
    }
  }

 private:
  // What a visit has found of the tokens below its node.
  enum class Below : uint8_t { kToScan, kStays, kDone };

  // The nodes that ClassifyWords has classified wrongly, each with the true state before or after
  // its byte.
  struct Keywords {
    std::vector<std::pair<NodeId, State*>> subtrees;  // Before.
    std::vector<std::pair<NodeId, State*>> tokens;    // After. Only the node's own token is wrong.
  };

  // Accepts at once the plain tokens that stay inside the lexeme, if all up to some length do.
  void AcceptPlainTokens(State& start) {
    constexpr int kMaxLength = TokenTrie::kMaxPlainLength;
    start.staying = states_.Next(start, 'a').staying;
    if (start.staying == kNoGroup) return;
    plain_length_ = std::min(states_.KnownRun(start, TextClass::kPlain), kMaxLength);
    const bool takes_all =
        (CharactersOf(TextClass::kPlain)[0][0] & trie_.alphabet() & ~start.live_bytes).empty();
    if (plain_length_ == 0 && takes_all && states_.ProvesRun(start, TextClass::kPlain, kMaxLength))
      plain_length_ = kMaxLength;
    if (plain_length_ > 0) tokens_.staying[start.staying].Add(trie_.PlainTokens(plain_length_));
  }

  // `from` is the state before the node's byte.
  void VisitClass(const ClassTrie::Node& node, State& from) {
    const ByteSet live = node.bytes & from.live_bytes;
    const ByteSet leaving = node.bytes & from.leaving_bytes;
    if ((live.empty() && leaving.empty()) || node.plain_length <= plain_length_ || !budget_.Spend())
      return;
    State* next = live == node.bytes ? states_.NextOfAll(from, live) : nullptr;
    const bool stays = !live.empty() && (next == nullptr || next->staying != kNoGroup);
    if (!stays && leaving == node.bytes) {
      std::vector<NodeId>& suffixes = tokens_.leaving[from.leaving].suffixes;
      suffixes.insert(suffixes.end(), node.members.begin(), node.members.end());
      budget_.Spend(node.members.size() / 8);
    } else if (next != nullptr && leaving.empty() && !MayLeaveBeforeWord(*next)) {
      TakeClass(node, *next);
    } else if (budget_.Spend(node.members.size() / 8)) {
      for (const NodeId member : node.members) {
        if (live.Has(trie_.byte(member)) || leaving.Has(trie_.byte(member))) Scan(member, from);
      }
    }
  }

  // `state` is the state after the node's byte.
  void TakeClass(const ClassTrie::Node& node, State& state) {
    if (state.staying == kNoGroup) return;
    if (node.dense_tokens) {
      tokens_.staying[state.staying].Add(*node.dense_tokens);
    } else {
      tokens_.staying[state.staying].Add(node.tokens, trie_.token_count());
    }
    for (const ClassTrie::Node& child : class_trie_.ChildrenOf(node)) VisitClass(child, state);
  }

  // If the lexeme can be an identifier, classifies the tokens that could go on with one, and
  // returns their first bytes. This must come before any other token is classified.
  ByteSet ClassifyWords(const ClassTrie::Node& node, EntryOf entry_of) {
    State& start = states_.start();
    if (plain_length_ > 0 || std::ssize(trie_.TokensBelow(scope_.node)) < kMinWordCount) return {};
    State& word = states_.Next(start, kIdentifierStart);
    if (word.id == start.id || word.staying == kNoGroup || MayLeaveBeforeWord(word) ||
        &states_.Next(word, kIdentifierStart) != &word)
      return {};
    const auto base = entry_of({word.id, scope_.node, scope_.unguarded_bytes});
    if (base == nullptr) return {};
    CopyGroups(*base, word);
    ByteSet bytes;
    for (const ClassTrie::Node& child : class_trie_.ChildrenOf(node)) {
      if (!(child.bytes & word.live_bytes).empty()) bytes |= child.bytes;
    }
    Keywords keywords;
    FindKeywords(scope_.node, bytes, start, word, keywords);
    RemoveFromGroups(keywords);
    for (const auto& [id, state] : keywords.tokens) AddToken(trie_[id].token, *state);
    for (const auto& [id, from] : keywords.subtrees) Scan(id, *from);
    return bytes;
  }

  // `base` is the entry of `word`.
  void CopyGroups(const LexemeTokens& base, State& word) {
    for (const LexemeTokens::Staying& group : base.staying) {
      const int own = states_.Next(word, group.witness).staying;
      if (!budget_.Spend(group.size_bytes() / kCopiedBytesPerStep)) return;
      if (group.dense) tokens_.staying[own].Add(*group.dense);
      tokens_.staying[own].Add(group.sparse, trie_.token_count());
    }
    for (const LexemeTokens::Leaving& group : base.leaving) {
      const int own = states_.Next(word, group.witness).leaving;
      if (!budget_.Spend(group.suffixes.size() / 8)) return;
      tokens_.leaving[own].suffixes = group.suffixes;
    }
    for (const auto& [witness, node] : base.large_subtrees)
      tokens_.large_subtrees.push_back({std::string(kIdentifierStart) + witness, node});
  }

  // Finds the nodes below `node` that are classified otherwise from `from` than from `word`.
  void FindKeywords(NodeId node, const ByteSet& bytes, State& from, State& word,
                    Keywords& keywords) {
    if (!budget_.Spend(1 + trie_[node].child_count / 2)) return;
    ByteSet leaving = from.leaving_bytes;
    if (node != scope_.node) leaving |= word.leaving_bytes;
    trie_.ForEachChildIn(node, bytes, [&](NodeId child, uint8_t byte) {
      State& next = states_.Next(from, byte);
      const State& base = states_.Next(word, byte);
      const bool leaves_alike = !leaving.Has(byte) || from.leaving == word.leaving;
      if (&next == &base && leaves_alike) return;
      if (leaving.Has(byte) || &base != &word || next.staying == kNoGroup ||
          MayLeaveBeforeWord(next)) {
        keywords.subtrees.emplace_back(child, &from);
        return;
      }
      if (trie_[child].token != TokenTrie::kNoToken) keywords.tokens.emplace_back(child, &next);
      FindKeywords(child, ByteSet::All(), next, word, keywords);
    });
  }

  // Takes the tokens and the suffixes of these nodes out of their groups.
  void RemoveFromGroups(const Keywords& keywords) {
    std::vector<TokenId> tokens;
    tokens.reserve(keywords.tokens.size());
    std::vector<bool> nodes(trie_.node_count());
    for (const auto& [node, state] : keywords.tokens) tokens.push_back(trie_[node].token);
    for (const auto& [node, state] : keywords.subtrees) {
      budget_.Spend(trie_.VisitsFrom(node).size() / 8);
      for (const TokenTrie::Visit& visit : trie_.VisitsFrom(node)) {
        nodes[visit.node] = true;
        if (visit.token != TokenTrie::kNoToken) tokens.push_back(visit.token);
      }
    }
    TokenMask removed(trie_.token_count());
    for (const TokenId token : tokens) removed.Allow(token);
    for (LexemeTokens::Staying& group : tokens_.staying) {
      std::erase_if(group.sparse, [&](TokenId token) { return removed.Allows(token); });
      if (!group.dense) continue;
      for (const TokenId token : tokens) group.dense->Forbid(token);
    }
    for (LexemeTokens::Leaving& group : tokens_.leaving)
      std::erase_if(group.suffixes, [&](NodeId node) { return nodes[node]; });
    std::erase_if(tokens_.large_subtrees, [&](const auto& one) { return nodes[one.node]; });
  }

  // For a node with many tokens below it, of which the lexer may take only a few.
  void VisitChildren(NodeId node, State& state) {
    ByteSet bytes = state.live_bytes;
    bytes |= state.leaving_bytes;
    trie_.ForEachChildIn(node, bytes, [&](NodeId child, uint8_t /*byte*/) { Scan(child, state); });
  }

  // Classifies the node and those below it, one by one. `state` is the state before the node's
  // byte.
  void Scan(NodeId node, State& state) {
    if (!budget_.Spend()) return;
    const std::span<const TokenTrie::Visit> visits = trie_.VisitsFrom(node);
    const int plain_length = plain_length_;
    path_[visits[0].depth] = &state;
    int64_t visit_count = 0;
    for (auto visit = visits.begin(); visit != visits.end(); ++visit, ++visit_count) {
      State& from = *path_[visit->depth];
      if (visit->plain_length <= plain_length) {
        visit += visit->below_count;
        continue;
      }
      Below below = Below::kDone;
      if (from.live_bytes.Has(visit->byte))
        below = Take(*visit, *(path_[visit->depth + 1] = &states_.Next(from, visit->byte)));
      if (from.leaving_bytes.Has(visit->byte) &&
          !(below == Below::kStays && states_.has_one_candidate()))
        tokens_.leaving[from.leaving].suffixes.push_back(visit->node);
      visit += below == Below::kToScan ? 0 : visit->below_count;
    }
    budget_.Spend(visit_count / 2);
  }

  // `state` is the state after the visit's byte.
  Below Take(const TokenTrie::Visit& visit, State& state) {
    if (state.staying == kNoGroup) return Below::kDone;
    AddToken(visit.token, state);
    if (visit.below_count < kMinCoveredCount)
      return visit.below_count == 0 ? Below::kStays : Below::kToScan;
    if (visit.below_count >= kMinLargeSubtreeTokenCount && MayLeaveBeforeWord(state) &&
        std::ssize(trie_.TokensBelow(visit.node)) >= kMinLargeSubtreeTokenCount) {
      tokens_.large_subtrees.push_back({LexemeStates::WitnessOf(state), visit.node});
      return Below::kDone;
    }
    if (Covers(state, trie_[visit.node])) {
      tokens_.staying[state.staying].Add(trie_.TokensBelow(visit.node), trie_.token_count());
      return Below::kStays;
    }
    if (visit.below_count < kMinIndexedCount) return Below::kToScan;
    VisitChildren(visit.node, state);
    return Below::kDone;
  }

  // `token` may be kNoToken.
  void AddToken(TokenId token, State& state) {
    if (state.dense_words != nullptr) {
      // Half of all nodes have no token, so a branch would often be mispredicted.
      const uint32_t bit = std::max(token, 0);
      state.dense_words[bit / 32] |= uint32_t{token != TokenTrie::kNoToken} << bit % 32;
    } else if (token != TokenTrie::kNoToken) {
      LexemeTokens::Staying& group = tokens_.staying[state.staying];
      group.Add({&token, 1}, trie_.token_count());
      if (group.dense) state.dense_words = group.dense->mutable_words().data();
    }
  }

  // A subtree is worth an entry of its own only where letters can follow the lexeme, since most
  // tokens continue with letters. Under kAnyMatch that would hold at every node.
  bool MayLeaveBeforeWord(const State& state) const {
    return !is_any_match_ && !(state.leaving_bytes & ByteSet::Range('a', 'z')).empty();
  }

  // Whether all the tokens below the node stay in the state's group.
  bool Covers(State& state, const TokenTrie::Node& node) {
    return node.class_below != TextClass::kAny &&
           (node.height <= states_.KnownRun(state, node.class_below) ||
            (node.height <= kMaxCoveredHeight &&
             states_.ProvesRun(state, node.class_below, node.height)));
  }

  const LexemeTokens::Scope& scope_;
  Budget& budget_;
  const bool is_any_match_;
  const TokenTrie& trie_;
  const ClassTrie& class_trie_;
  LexemeTokens& tokens_;
  LexemeStates states_;
  int plain_length_ = 0;      // The plain tokens up to this length stay, and need no visit.
  std::vector<State*> path_;  // [depth] The state before each byte of the node that Scan is at.
};

}  // namespace

LexemeTokens ClassifyTokens(const LexemeTokens::Scope& scope, Automaton& automaton,
                            const VocabularyTables& tables, EntryOf entry_of) {
  LexemeTokens tokens;
  TokenClassifier(scope, automaton, tables, tokens).Run(entry_of);
  tokens.Seal(tables.trie);
  return tokens;
}

}  // namespace lockstep::grammar
