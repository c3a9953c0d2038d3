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
  MaskBuilder(Recognizer& recognizer, const TokenTrie& trie, int token_count,
              LexemeTokenCache& cache)
      : recognizer_(recognizer),
        lexer_(recognizer.automaton().lexer),
        trie_(trie),
        token_count_(token_count),
        cache_(cache),
        walk_(recognizer, trie) {}

  void set_reads_cache(bool reads) { reads_cache_ = reads; }
  size_t size_bytes() const { return walk_.size_bytes(); }

  // For the tokens below `node`, whose bytes up to there are not read. Of tokens with equal bytes,
  // only the one in the trie is allowed.
  MaskParts Build(const Continuations& continuations, TokenTrie::NodeId node = TokenTrie::kRoot);

 private:
  void AllowAnyMatch(const ParserConfig& config, TokenTrie::NodeId node,
                     Continuations& literal_lexemes, MaskParts& parts);
  void AllowViaSuperset(const ParserConfig& config, const ParserConfig& superset,
                        std::optional<uint8_t> distinguishing_byte, TokenTrie::NodeId node,
                        MaskParts& parts);
  // For the tokens below `node`, with the reading standing after it.
  void AllowFromCache(const ParserConfig& config, MaskParts& parts, TokenTrie::NodeId node);
  TrieWalk::State WalkStateOf(const ParserConfig& config) {
    return walk_.From({.configs = {config}});
  }

  Recognizer& recognizer_;
  Lexer& lexer_;
  const TokenTrie& trie_;
  int token_count_;
  LexemeTokenCache& cache_;
  bool reads_cache_ = true;
  TrieWalk walk_;
};

// A reading that allows the same tokens, with the counts that no token can reach made alike.
ParserConfig ClampCounts(ParserConfig config, const TokenTrie& trie, Automaton& automaton);

}  // namespace lockstep::grammar
