// The first level of the mask cache: what a lexer state does with each token, whatever the grammar
// and the stack. States of equal structure share it.
//
// It names no state and no label. A group has a witness instead, a text that leads from the state
// to one like all the group's, and a user asks its own lexer about that.

#pragma once

#include <array>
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
  // Tokens that stay inside the lexeme, and after which it has the same outcomes.
  struct Staying {
    std::string witness;
    std::vector<TokenId> sparse;
    std::optional<TokenMask> dense;
    Fingerprint fingerprint;  // Of the tokens.
  };

  // Places inside tokens where the lexeme ends in the same ways. Those may be missing whose tokens
  // are allowed anyway, by staying.
  struct Leaving {
    // The nodes of this byte, which is the first after the lexeme.
    std::span<const TokenTrie::NodeId> SuffixesOf(uint8_t byte) const {
      return std::span(suffixes).subspan(starts[byte], starts[byte + 1] - starts[byte]);
    }

    std::string witness;
    ByteSet bytes;  // Of the rests. A guard lets them through.
    std::vector<TokenTrie::NodeId> suffixes;
    std::array<int32_t, 257> starts = {};
  };

  // A node with many tokens below it, such as the space's. Those are looked up anew from there.
  struct LargeSubtree {
    std::string witness;
    TokenTrie::NodeId node;
  };

  // For what follows `node` in the tokens below it. The ends of `state` itself are left out.
  static LexemeTokens Find(LexerState state, TokenTrie::NodeId node, Automaton& automaton,
                           const TokenTrie& trie, int token_count);

  std::vector<Staying> staying;
  std::vector<Leaving> leaving;
  std::vector<LargeSubtree> large_subtrees;
  size_t size_bytes = 0;
  Work work;  // What finding them took. Whoever finds them in the cache answers for it too.
};

using LexemeTokenCache = SharedCache<LexemeTokens>;

}  // namespace lockstep::grammar
