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
//   walked (EntryWalk).
// - A lexeme such as "any string except these keys" would rarely hit that cache. It uses the entry
//   of a common superset, "any string", and removes the few tokens on which the two differ.

#pragma once

#include "absl/functional/function_ref.h"
#include "grammar_service/mask/entry_walk.h"
#include "grammar_service/mask/lexeme_tokens.h"
#include "grammar_service/mask/schema_walk.h"
#include "grammar_service/mask/trie_walk.h"
#include "grammar_service/mask/vocabulary_tables.h"
#include "grammar_service/parser/recognizer.h"

namespace lockstep::grammar {

class MaskBuilder {
 public:
  MaskBuilder(Recognizer& recognizer, const VocabularyTables& tables)
      : recognizer_(recognizer),
        lexer_(recognizer.automaton().lexer),
        tables_(tables),
        walk_(recognizer, tables.trie),
        schema_walk_(recognizer, tables.trie, walk_),
        entry_walk_(recognizer, walk_) {}

  void set_reads_cache(bool reads) { reads_cache_ = reads; }
  size_t size_bytes() const { return walk_.size_bytes(); }

  // Considers the tokens below `node`, and reads only their bytes after it. Of several tokens with
  // equal bytes, the result has only the one in the trie: see TokenTrie::CopyToDuplicates.
  MaskParts Build(const Continuations& continuations, TokenTrie::NodeId node = TokenTrie::kRoot);

 private:
  void AllowAnyMatch(const ParserConfig& config, TokenTrie::NodeId node,
                     Continuations& literal_lexemes, MaskParts& parts);
  void AllowInSchema(const ParserConfig& config, TokenTrie::NodeId node, MaskParts& parts);
  void AllowTermFromCache(SchemaWalk::Lexeme& lexeme, TermId term, TokenTrie::NodeId node,
                          MaskParts& parts);
  // Returns the lexeme cache's entry, and computes it from `scope` if it is missing. A hit adds the
  // entry's cost to `cached_work`. Null once the budget is spent.
  std::shared_ptr<const LexemeTokens> TokensOf(const Fingerprint& key, Work& cached_work,
                                               absl::FunctionRef<LexemeTokens::Scope()> scope);
  Fingerprint KeyOf(const LexemeTokens::Scope& scope);
  // Adds the tokens below `node` by way of the lexeme cache. `config` is the state after `node`.
  void AllowFromCache(const ParserConfig& config, MaskParts& parts, TokenTrie::NodeId node,
                      const ByteSet& unguarded_bytes = {});
  Fingerprint StructureOf(LexerState state);
  TrieWalk::State WalkStateOf(const ParserConfig& config) {
    return walk_.From({.configs = {config}});
  }

  Recognizer& recognizer_;
  Lexer& lexer_;
  const VocabularyTables& tables_;
  bool reads_cache_ = true;
  TrieWalk walk_;
  SchemaWalk schema_walk_;
  EntryWalk entry_walk_;
  absl::flat_hash_map<LexerState, Fingerprint> structures_;  // Of states with several candidates.
};

// Returns a configuration that allows the same tokens, with TermPool::Clamp applied to the repeat
// counts that no token is long enough to reach.
ParserConfig ClampCounts(ParserConfig config, const TokenTrie& trie, Automaton& automaton);

}  // namespace lockstep::grammar
