// A text in progress under one grammar and one vocabulary.
//
// A token is allowed exactly when the text can still be completed to a sentence after it, and an
// end token exactly when the text is one. After an end token nothing is allowed.
//
// A matcher is a few pointers: copy it to fork, and assign a copy back to roll back. One matcher is
// for one thread at a time. Different matchers may be used at once, copies of each other included.
// A call that passes one of the grammar's limits returns ResourceExhausted. A call that fails or
// refuses leaves the matcher as it was.

#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/tokens/token_mask.h"
#include "grammar_service/mask/binding.h"
#include "grammar_service/mask/vocabulary_index.h"
#include "grammar_service/parser/compiled_grammar.h"

namespace lockstep::grammar {

class Matcher {
 public:
  // At the empty text. Fails if the vocabulary can spell no sentence of the grammar.
  static absl::StatusOr<Matcher> Create(std::shared_ptr<const CompiledGrammar> grammar,
                                        std::shared_ptr<const VocabularyIndex> index,
                                        LeadingSpace leading_space = LeadingSpace::kKept);

  // The bytes that the token would add to the text. `token` must be in the vocabulary.
  std::string_view TextOf(TokenId token) const;

  // Takes the token and returns true if the mask allows it. An id outside the vocabulary is an
  // InvalidArgument error.
  absl::StatusOr<bool> Advance(TokenId token);

  // Returns how many of the bytes can follow the text, and takes them only if all can. They are
  // bytes of the text, so no space is stripped from them, nor from a token after them.
  absl::StatusOr<size_t> AdvanceBytes(std::string_view bytes);

  // Whether the text is a sentence. It may still be able to go on.
  bool IsComplete() const { return position_.is_complete; }
  // Whether an end token was taken.
  bool HasEnded() const { return position_.readings.empty(); }

  // The tokens that Advance would take. While a mask is cached, equal states give the same pointer.
  absl::StatusOr<std::shared_ptr<const TokenMask>> Mask() const;

  // The bytes with which every sentence goes on from here, up to kMaxForcedSizeBytes.
  absl::StatusOr<std::string> ForcedBytes() const { return binding_->ForcedBytes(position_); }

  // A short run of tokens that makes the text a sentence, without the end token. It depends on the
  // grammar, the vocabulary and the text alone.
  absl::StatusOr<std::vector<TokenId>> Ending() const;
  // Whether nothing but an end token is allowed after `ending`, which Ending must have returned.
  absl::StatusOr<bool> IsFinalAfter(std::span<const TokenId> ending) const;

  // What could stand next, for people: "`,` or `}`".
  absl::StatusOr<std::string> DescribeExpected() const;

 private:
  Matcher(std::shared_ptr<const VocabularyIndex> index, std::shared_ptr<Binding> binding,
          LeadingSpace leading_space);

  std::shared_ptr<const VocabularyIndex> index_;  // Outlives the binding.
  std::shared_ptr<Binding> binding_;
  Position position_;
  LeadingSpace leading_space_;  // For the next token. Only the first can have one stripped.
};

}  // namespace lockstep::grammar
