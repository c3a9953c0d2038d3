// The second level of the mask cache: the whole masks of one automaton, by the reading's lexer
// state and as much of its stack as building the mask read. It only points to the masks, which the
// vocabulary's cache owns. Not thread-safe.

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
    std::vector<TokenId> unverified;  // Allowed on a guess, which the text may refute.
    Work cached_work;                 // As MaskParts has it.
  };

  explicit MaskMemo(Budget& budget) : budget_(budget) {}

  // Null if absent. It lasts until the next change.
  const Entry* Find(const ParserConfig& config) const;

  // The mask depends on no node below `lowest_height`.
  void Add(const ParserConfig& config, int64_t lowest_height, Entry entry);

 private:
  Budget& budget_;
  // By the reading and its top nodes. Null means that the next node down is needed as well.
  absl::flat_hash_map<Fingerprint, std::unique_ptr<const Entry>> by_config_;
};

}  // namespace lockstep::grammar
