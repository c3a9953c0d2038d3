// Finds the text tokens that are allowed next, given the continuations of a parse state (see
// parser/recognizer.h). Not thread-safe.
//
// In principle this is a depth-first walk of the token trie that feeds each byte to the recognizer
// and skips a subtree when its byte is rejected (TrieWalk, or SchemaWalk inside a schema). How much
// is really walked depends on the lexeme:
//
// - A lexeme with few texts, such as a declared key, is walked directly, because nearly every
//   subtree is skipped at once.
// - Any other lexeme uses the lexeme cache (LexemeTokens). Each group of tokens that stay inside
//   the lexeme needs one check with the parser, and only the suffixes of tokens that leave it are
//   walked.
// - A lexeme such as "any string except these keys" would rarely hit that cache. It uses the entry
//   of a common superset, "any string", and removes the few tokens on which the two differ.
//
// In a programming language, a whole mask depends on much of the stack, because of tokens such as
// `))`, and so seldom repeats. Most of its parts read only a few nodes, and are remembered apart.

#pragma once

#include "absl/functional/function_ref.h"
#include "grammar_service/mask/lexeme_tokens.h"
#include "grammar_service/mask/schema_walk.h"
#include "grammar_service/mask/stack_memo.h"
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
        walk_(recognizer, trie),
        schema_walk_(recognizer, trie, walk_),
        walks_(recognizer) {}

  void set_reads_cache(bool reads) { reads_cache_ = reads; }
  size_t size_bytes() const { return walk_.size_bytes(); }

  // Considers the tokens below `node`, and reads only their bytes after it. Of several tokens with
  // equal bytes, the result has only the one in the trie: see TokenTrie::CopyToDuplicates.
  MaskParts Build(const Continuations& continuations, TokenTrie::NodeId node = TokenTrie::kRoot);

 private:
  // The tokens that a walk has found, or null if it found none.
  struct Walk {
    std::shared_ptr<const LexemeTokens::Staying> tokens;
    bool is_complete = true;  // See AllowSuffixes.
  };

  void AllowAnyMatch(const ParserConfig& config, TokenTrie::NodeId node,
                     Continuations& literal_lexemes, MaskParts& parts);
  void AllowInSchema(const ParserConfig& config, TokenTrie::NodeId node, MaskParts& parts);
  void AllowTermFromCache(SchemaWalk::Lexeme lexeme, TermId term, TokenTrie::NodeId node,
                          MaskParts& parts);
  // Returns the lexeme cache's entry, and computes it from `state` if it is missing. Null once the
  // budget is spent.
  std::shared_ptr<const LexemeTokens> TokensOf(Fingerprint structure, TokenTrie::NodeId node,
                                               MaskParts& parts,
                                               absl::FunctionRef<LexerState()> state);
  // Adds the tokens below `node` by way of the lexeme cache. `config` is the state after `node`.
  void AllowFromCache(const ParserConfig& config, MaskParts& parts, TokenTrie::NodeId node);
  // `config` is the state at which the group's tokens leave the lexeme. Returns false if more
  // tokens than the group's may leave it there.
  bool AllowSuffixes(const ParserConfig& config, const LexemeTokens::Leaving& group,
                     MaskParts& parts);
  // Calls `walk`, which adds tokens of `scope` from `config`, unless its result is remembered.
  // Returns what `walk` did.
  bool Remembering(const ParserConfig& config, const Fingerprint& scope, MaskParts& parts,
                   absl::FunctionRef<bool(MaskParts&)> walk);
  Fingerprint StructureOf(LexerState state);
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
  SchemaWalk schema_walk_;
  StackMemo<Walk> walks_;
  // By their fingerprint, since many walks find the same tokens.
  absl::flat_hash_map<Fingerprint, std::shared_ptr<const LexemeTokens::Staying>> walked_tokens_;
  absl::flat_hash_map<LexerState, Fingerprint> structures_;  // Of states with several candidates.
};

// Returns a configuration that allows the same tokens, with TermPool::Clamp applied to the repeat
// counts that no token is long enough to reach.
ParserConfig ClampCounts(ParserConfig config, const TokenTrie& trie, Automaton& automaton);

}  // namespace lockstep::grammar
