// Finds the text tokens that can follow a place. Not thread-safe.
//
// A lexeme with few texts, such as a key, is walked along those texts. Any other takes its tokens
// from the vocabulary's cache, and only the tokens that leave it are walked.

#pragma once

#include <optional>

#include "grammar_service/mask/lexeme_tokens.h"
#include "grammar_service/mask/trie_walk.h"
#include "grammar_service/parser/recognizer.h"

namespace lockstep::grammar {

class MaskBuilder {
 public:
  // Without a cache, every lexeme is walked.
  MaskBuilder(Recognizer& recognizer, const TokenTrie& trie, int token_count,
              LexemeTokenCache* cache)
      : recognizer_(recognizer),
        lexer_(recognizer.automaton().lexer),
        trie_(trie),
        token_count_(token_count),
        cache_(cache),
        walk_(recognizer, trie) {}

  // Of tokens with equal bytes, only the one in the trie is allowed.
  MaskParts Build(const Openings& openings);
  // The same for the tokens below `node`, whose bytes up to there are not read. It walks the trie.
  MaskParts BuildBelow(TokenTrie::NodeId node, Openings openings);

 private:
  void AllowAnyMatch(const Reading& reading, Openings& narrow, MaskParts& parts);
  void AllowByTwin(const Reading& reading, const Reading& twin, std::optional<uint8_t> telling_byte,
                   MaskParts& parts);
  // For the tokens below `node`, with the reading standing after it.
  void AllowBroad(const Reading& reading, MaskParts& parts,
                  TokenTrie::NodeId node = TokenTrie::kRoot);
  TrieWalk::Place PlaceOf(const Reading& reading) { return walk_.From({.readings = {reading}}); }

  Recognizer& recognizer_;
  Lexer& lexer_;
  const TokenTrie& trie_;
  int token_count_;
  LexemeTokenCache* cache_;
  TrieWalk walk_;
};

// A reading that allows the same tokens, with the counts that no token can reach made alike.
Reading ClampCounts(Reading reading, const TokenTrie& trie, Automaton& automaton);

}  // namespace lockstep::grammar
