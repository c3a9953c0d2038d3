#include "grammar_service/mask/schema_walk.h"

#include <optional>
#include <utility>

namespace lockstep::grammar {

using NodeId = TokenTrie::NodeId;

TermId SchemaWalk::Derive(TermId rest, uint8_t byte) {
  const TermId next = automaton_.deriver.Derive(rest, byte);
  return automaton_.deriver.IsEmpty(next) || automaton_.budget.spent() ? kNoText : next;
}

const FramedEnd& SchemaWalk::EndOf(Lexeme& lexeme) {
  const LexemeEnd end = {lexeme.label, kAnyText};
  if (lexeme.end == nullptr) lexeme.end = &recognizer_.CachedEnd(lexeme.config, {&end, 1});
  return *lexeme.end;
}

void SchemaWalk::AllowBelow(Lexeme& lexeme, TermId rest, NodeId node, MaskParts& parts) {
  const Term& term = automaton_.terms[rest];
  if (rest == kEmptyText || !automaton_.budget.Spend()) return;
  if (term.is_literal && term.kind == TermKind::kUnion) {
    for (const TermId part : term.parts) AllowBelow(lexeme, part, node, parts);
    return;
  }
  automaton_.budget.Spend(term.is_literal ? 0 : trie_[node].child_count / 8);
  trie_.ForEachChildIn(node, term.first, [&](NodeId child, uint8_t byte) {
    AllowFrom(lexeme, Derive(rest, byte), child, parts);
  });
}

void SchemaWalk::AllowFrom(Lexeme& lexeme, TermId rest, NodeId node, MaskParts& parts) {
  if (rest == kNoText) return;
  if (const TokenId token = trie_[node].token; token != TokenTrie::kNoToken)
    parts.tokens.push_back(token);
  if (trie_[node].child_count == 0) return;
  if (automaton_.terms[rest].nullable) AllowAfter(EndOf(lexeme), Exactness::kExact, node, parts);
  AllowBelow(lexeme, rest, node, parts);
}

void SchemaWalk::AllowFrom(const FramedEnd& start, LexerState state, Exactness exactness,
                           NodeId node, MaskParts& parts) {
  if (state == kDeadState) return;
  if (start.may_be_approximate && exactness == Exactness::kExact &&
      recognizer_.FramesOf(start.next).IsApproximate(start.next.stack->frame, state)) {
    exactness = Exactness::kApproximate;
  }
  if (const TokenId token = trie_[node].token; token != TokenTrie::kNoToken) {
    parts.tokens.push_back(token);
    if (exactness == Exactness::kApproximate) parts.unverified.push_back(token);
  }
  if (trie_[node].child_count == 0) return;
  AllowWithin(start, state, exactness, node, parts);
  // With the budget spent, the lexer state may be wrong, and the frames do not check it.
  const std::span<const LexemeEnd> ends = automaton_.lexer.ends(state);
  if (!ends.empty() && !automaton_.budget.spent())
    AllowAfter(recognizer_.CachedEnd(start, ends), exactness, node, parts);
}

void SchemaWalk::AllowWithin(const FramedEnd& start, LexerState state, Exactness exactness,
                             NodeId node, MaskParts& parts) {
  if (!automaton_.budget.Spend(1 + trie_[node].child_count / 8)) return;
  Lexer& lexer = automaton_.lexer;
  trie_.ForEachChildIn(node, lexer.next_bytes(state), [&](NodeId child, uint8_t byte) {
    AllowFrom(start, lexer.Step(state, byte), exactness, child, parts);
  });
}

TrieWalk::State SchemaWalk::StateAfterValue(const FramedEnd& end) {
  if (!end.has_value || automaton_.budget.spent()) return nullptr;
  Continuations continuations;
  recognizer_.ContinueAfterValue(end.next, continuations);
  return continuations.configs.empty() ? nullptr : outer_walk_.From(std::move(continuations));
}

void SchemaWalk::AllowAfter(const FramedEnd& end, Exactness exactness, NodeId node,
                            MaskParts& parts) {
  AllowWithin(end, end.next.lexeme, exactness, node, parts);
  const TrieWalk::State outer = StateAfterValue(end);
  if (outer == nullptr) return;
  const auto first = std::ssize(parts.tokens);
  outer_walk_.AllowBelow(outer, node, parts);
  if (exactness == Exactness::kApproximate)
    parts.unverified.insert(parts.unverified.end(), parts.tokens.begin() + first,
                            parts.tokens.end());
}

void SchemaWalk::AllowSuffixes(Lexeme& lexeme, const LexemeTokens::Leaving& group,
                               MaskParts& parts) {
  if (group.suffixes.empty() || automaton_.budget.spent()) return;
  const FramedEnd& end = EndOf(lexeme);
  (automaton_.lexer.next_bytes(end.next.lexeme) & group.bytes).ForEach([&](uint8_t byte) {
    const LexerState state = automaton_.lexer.Step(end.next.lexeme, byte);
    if (!automaton_.budget.Spend(group.SuffixesOf(byte).size() / 2)) return;
    for (const NodeId node : group.SuffixesOf(byte))
      AllowFrom(end, state, Exactness::kExact, node, parts);
  });
  if (const TrieWalk::State outer = StateAfterValue(end))
    outer_walk_.AllowSuffixes(outer, group, parts);
}

void SchemaWalk::Compare(Lexeme& lexeme, TermId rest, const Machine::Superset& superset,
                         NodeId node, std::vector<TokenId>& lost, MaskParts& parts) {
  if (!automaton_.budget.Spend(1 + trie_[node].child_count / 8)) return;
  const std::optional<uint8_t> needed = superset.distinguishing_byte;
  ByteSet bytes = automaton_.terms[superset.term].first & superset.differing_first_bytes;
  if (needed) bytes &= trie_.BytesToward(node, *needed);
  trie_.ForEachChildIn(node, bytes, [&](NodeId child, uint8_t byte) {
    const TermId wider = Derive(superset.term, byte);
    const TermId next = wider == kNoText ? kNoText : Derive(rest, byte);
    if (wider == next) return;
    if (next != kNoText && !automaton_.terms[wider].nullable)
      return Compare(lexeme, next, {wider, needed}, child, lost, parts);
    if (const TokenId token = trie_[child].token; token != TokenTrie::kNoToken)
      lost.push_back(token);
    lost.insert(lost.end(), trie_.TokensBelow(child).begin(), trie_.TokensBelow(child).end());
    AllowFrom(lexeme, next, child, parts);
  });
}

}  // namespace lockstep::grammar
