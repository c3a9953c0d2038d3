// The mask cache, the second of the two mask caches. It holds finished masks for one automaton. Not
// thread-safe.
//
// The key is a configuration's lexer state and as many of its top stack nodes as computing the mask
// read. A mask inside a string therefore hits at any depth of nesting, as long as those top nodes
// match. Entries are weak pointers: VocabularyTables::masks owns the masks.

#pragma once

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/tokens/token_mask.h"
#include "grammar_service/parser/recognizer.h"

namespace lockstep::grammar {

class MaskMemo {
 public:
  struct Entry {
    std::weak_ptr<const TokenMask> mask;
    // Tokens in the mask that must be checked against the real text.
    std::vector<TokenId> unverified;
    Work cached_work;  // See MaskParts.
  };

  explicit MaskMemo(Budget& budget) : budget_(budget) {}

  // Returns null on a miss. The result is valid until the next Add.
  const Entry* Find(const ParserConfig& config) const;

  // The mask depends on no stack node below `lowest_height`, counted from the stack's bottom.
  void Add(const ParserConfig& config, int64_t lowest_height, Entry entry);

 private:
  Budget& budget_;
  // Keyed by a fingerprint of the lexer state and the top n stack nodes. A null value means that
  // the key must be extended by the next node down.
  absl::flat_hash_map<Fingerprint, std::unique_ptr<const Entry>> by_config_;
};

}  // namespace lockstep::grammar
