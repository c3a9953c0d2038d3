// Walks the token trie inside a JSON Schema's value. Not thread-safe.
//
// There, the parser has no say until a lexeme ends, and the candidates for a lexeme do not compete.
// So unlike TrieWalk, this walk needs no sets of parser configurations. It follows each candidate
// of the current lexeme by its term, which for a declared key is just a list of bytes. Past the
// lexeme's end, it follows the lexer's states, which most stacks share. Only the tokens that go on
// after the whole value are left to TrieWalk.

#pragma once

#include <span>
#include <vector>

#include "grammar_service/mask/trie_walk.h"
#include "grammar_service/regex/machine.h"

namespace lockstep::grammar {

class SchemaWalk {
 public:
  // One candidate for the lexeme that a mask starts in. The configuration's frame has seen all the
  // text that it needs, so it is exact.
  struct Lexeme {
    const ParserConfig& config;
    Label label;
    const FramedEnd* end = nullptr;  // Set on first use, so a Lexeme is only for one mask.
  };

  SchemaWalk(Recognizer& recognizer, const TokenTrie& trie, TrieWalk& outer_walk)
      : recognizer_(recognizer),
        automaton_(recognizer.automaton()),
        trie_(trie),
        outer_walk_(outer_walk) {}

  // Adds the allowed tokens below `node`, after which `rest` is left of the lexeme. An end of the
  // lexeme at `node` itself is left to the caller.
  void AllowBelow(Lexeme& lexeme, TermId rest, TokenTrie::NodeId node, MaskParts& parts);
  // Adds the tokens of the group whose suffixes may follow the lexeme.
  void AllowSuffixes(Lexeme& lexeme, const LexemeTokens::Leaving& group, MaskParts& parts);
  // Visits only the nodes below `node` at which `rest` and its superset differ. Afterwards, `rest`
  // allows the superset's tokens that are not in `lost`, and those that were added to `parts`.
  void Compare(Lexeme& lexeme, TermId rest, const Machine::Superset& superset,
               TokenTrie::NodeId node, std::vector<TokenId>& lost, MaskParts& parts);

 private:
  enum class Exactness : bool { kExact, kApproximate };  // See FrameRules.

  // Returns kNoText unless the lexeme can still end.
  TermId Derive(TermId rest, uint8_t byte);
  const FramedEnd& EndOf(Lexeme& lexeme);
  // These two add the node's own token and the allowed tokens below it. `rest` or `state` is what
  // the node's byte has led to.
  void AllowFrom(Lexeme& lexeme, TermId rest, TokenTrie::NodeId node, MaskParts& parts);
  void AllowFrom(const FramedEnd& start, LexerState state, Exactness exactness,
                 TokenTrie::NodeId node, MaskParts& parts);
  // These two add the allowed tokens below the node: those that go on from `state` in the lexeme
  // that began at `start`, and those that go on after `end`.
  void AllowWithin(const FramedEnd& start, LexerState state, Exactness exactness,
                   TokenTrie::NodeId node, MaskParts& parts);
  void AllowAfter(const FramedEnd& end, Exactness exactness, TokenTrie::NodeId node,
                  MaskParts& parts);
  // Null if no text may follow the value.
  TrieWalk::State StateAfterValue(const FramedEnd& end);

  Recognizer& recognizer_;
  Automaton& automaton_;
  const TokenTrie& trie_;
  TrieWalk& outer_walk_;
};

}  // namespace lockstep::grammar
