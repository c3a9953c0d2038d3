// The second level of the mask cache: whole masks of one grammar, by the reading's lexer state and
// as much of its stack as building the mask read. Masks made of the same parts are one object. When
// it is full it starts anew. Not thread-safe.

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "common/tokens/token_mask.h"
#include "grammar_service/parser/recognizer.h"

namespace lockstep::grammar {

class MaskMemo {
 public:
  struct Entry {
    std::shared_ptr<const TokenMask> mask;
    std::vector<TokenId> doubtful;  // Allowed on a guess, which the text may refute.
  };

  explicit MaskMemo(size_t max_size_bytes) : max_size_bytes_(max_size_bytes) {}

  // Null if absent. It lasts until the next change.
  const Entry* Find(const Reading& reading) const;
  // What Intern has kept for these parts, or null.
  std::shared_ptr<const TokenMask> FindInterned(const Fingerprint& parts) const;
  // Returns the one object for such a mask.
  std::shared_ptr<const TokenMask> Intern(TokenMask mask);
  // The same for the parts of a mask. make() is called only if they are new.
  std::shared_ptr<const TokenMask> Intern(const Fingerprint& parts,
                                          absl::FunctionRef<TokenMask()> make);
  // The mask came from Intern, and depends on no node below `lowest_height`.
  void Add(const Reading& reading, int64_t lowest_height, Entry entry);
  void Clear() { *this = MaskMemo(max_size_bytes_); }

  size_t size_bytes() const { return size_bytes_; }

 private:
  // False, and empty again, if there is no room.
  bool Reserve(size_t size_bytes);

  size_t max_size_bytes_;
  size_t size_bytes_ = 0;
  // By the reading and its top nodes. A null mask means that the next node down is needed as well.
  absl::flat_hash_map<Fingerprint, Entry> by_reading_;
  absl::flat_hash_map<Fingerprint, std::shared_ptr<const TokenMask>> by_content_;
};

}  // namespace lockstep::grammar
