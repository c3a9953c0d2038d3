// The lexeme cache, the first of the two mask caches. An entry sorts the vocabulary by what one
// lexer state does with each token. It involves no parser, so all grammars share it for states of
// equal structure (Lexer::Structure). For a state inside /[0-9]+/:
//
// - `3` and `45` stay inside the lexeme. Such tokens are grouped by how the lexeme can still end
//   after them, so one check with the parser decides a whole group.
// - `3]` leaves the lexeme. The entry records the trie node at which the suffix `]` starts, and
//   only that suffix has to be walked with the parser.
// - `a` is rejected by the lexer, and is not recorded.
//
// State ids and labels differ between lexers, so an entry holds none. Each group has a witness
// instead: a sample text that leads to a state typical of the group. The caller steps its own lexer
// over the witness to get that state.

#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "grammar_service/lexer/automaton.h"
#include "grammar_service/mask/shared_cache.h"
#include "grammar_service/mask/token_trie.h"

namespace lockstep::grammar {

struct LexemeTokens {
  // What an entry is about.
  struct Scope {
    LexerState state;
    // Only the tokens below this node are sorted, by their bytes after it.
    TokenTrie::NodeId node = TokenTrie::kRoot;
    // A suffix is recorded if some guard allows its first byte, or if that byte is one of these.
    ByteSet unguarded_bytes;
  };

  // Tokens that stay inside the lexeme, and after which it has the same reachable ends. They are
  // held either as a list or as a bitmask.
  struct Staying {
    // `token_count` is the vocabulary's.
    void Add(std::span<const TokenId> tokens, int token_count);
    void Add(const TokenMask& tokens);
    size_t size_bytes() const;

    std::string witness;
    std::vector<TokenId> sparse;
    std::optional<TokenMask> dense;
    Fingerprint fingerprint;  // Of the tokens.
  };

  // The points inside tokens at which the lexeme can end with the same set of ends. A point may be
  // omitted if its tokens are allowed anyway, as staying tokens.
  struct Leaving {
    // Returns the trie nodes of the suffixes that start with `byte`, which is one of `bytes`.
    std::span<const TokenTrie::NodeId> SuffixesOf(uint8_t byte) const {
      const int rank = (bytes & ByteSet::Range(0, byte)).Count();
      return std::span(suffixes).subspan(starts[rank - 1], starts[rank] - starts[rank - 1]);
    }

    std::string witness;
    ByteSet recorded_bytes;  // Suffixes that start with any other byte are left out.
    ByteSet bytes;           // The first bytes of the suffixes.
    std::vector<TokenTrie::NodeId> suffixes;
    std::vector<int32_t> starts;  // Where the suffixes of each of `bytes` start, and the last end.
  };

  // A trie node with many tokens below it, at which the lexeme can end, such as the node for a
  // space. Walking it would be slow, so it gets cache entries of its own.
  struct LargeSubtree {
    std::string witness;
    TokenTrie::NodeId node;
  };

  // Once all tokens are sorted: indexes the suffixes, and sets the fingerprints and the size.
  void Seal(const TokenTrie& trie);

  std::vector<Staying> staying;
  std::vector<Leaving> leaving;
  std::vector<LargeSubtree> large_subtrees;
  size_t size_bytes = 0;
  Work work;  // The cost of computing the entry. A cache hit is charged it too: see Workspace.
};

using LexemeTokenCache = SharedCache<LexemeTokens>;

}  // namespace lockstep::grammar
