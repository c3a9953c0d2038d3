// The grammar engine's interface for one output: it accepts tokens one at a time, and says which
// may come next.
//
// A token is allowed exactly when the text can still be extended to a complete output after it. An
// end token is allowed exactly when the text is complete, and after it nothing is allowed.
//
// To see how a mask is computed, read parser/recognizer.h (the parse state), then bound_grammar.h
// (the steps), mask_builder.h (the trie walk), and lexeme_tokens.h and stack_memo.h (the two
// caches). workspace.h explains how the limits are counted.
//
// A matcher is a few pointers: copy it to try a token, and assign the copy back to roll back. Use
// each matcher from one thread at a time. Different matchers may be used at once, but copies share
// a workspace, so their calls are serialized. A call that exceeds one of the grammar's limits
// returns ResourceExhausted, regardless of what is cached and what other matchers do. A call that
// fails or rejects a token leaves the matcher unchanged.

#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "common/base/status.h"
#include "common/tokens/token_mask.h"
#include "grammar_service/mask/workspace_lease.h"
#include "grammar_service/parser/compiled_grammar.h"

namespace lockstep::grammar {

class Matcher {
 public:
  // Returns a matcher at the empty text. Fails if the vocabulary can write no complete output.
  static absl::StatusOr<Matcher> Create(std::shared_ptr<const CompiledGrammar> grammar,
                                        std::shared_ptr<const VocabularyIndex> index,
                                        LeadingSpace leading_space = LeadingSpace::kKept,
                                        Slice slice = {});

  // Fork returns a copy with a workspace of its own. ForkBeside returns a copy that shares the
  // workspace of `other`, which must be such a fork.
  Matcher Fork() const;
  Matcher ForkBeside(const Matcher& other) const;

  // Sets the slice of this matcher and its copies. Returns what was left of the previous slice.
  Slice ExchangeSlice(Slice slice) const { return lease_->ExchangeSlice(slice); }

  // The bytes that the token would add to the text. `token` must be in the vocabulary.
  std::string_view TextOf(TokenId token) const;

  // Takes the token and returns true if the mask allows it. An id outside the vocabulary is an
  // InvalidArgument error.
  absl::StatusOr<bool> Advance(TokenId token);

  // Returns how many of the bytes are allowed, and advances only if all are. No leading space is
  // stripped from them, or from a token after them.
  absl::StatusOr<size_t> AdvanceBytes(std::string_view bytes);

  // Whether the text is a complete output. It may still be possible to extend it.
  bool IsComplete() const { return cursor_.state.is_complete || HasEnded(); }
  // Whether an end token was taken.
  bool HasEnded() const { return cursor_.state.configs.empty(); }

  // The tokens that Advance would take. While a mask is cached, equal states give the same pointer.
  absl::StatusOr<std::shared_ptr<const TokenMask>> Mask() const;
  // Writes that mask to `words`, and clears any words past it. This is quicker than copying Mask().
  absl::Status FillMask(std::span<uint32_t> words) const;

  // The bytes with which every complete output continues, up to kMaxForcedSizeBytes.
  absl::StatusOr<std::string> ForcedBytes() const;

  // A short completion of the output. It depends only on the grammar, the vocabulary and the text.
  absl::StatusOr<Completion> Ending() const;

  // The first kMaxEndingStartSizeBytes of an ending, as a source of draft tokens. Unlike Ending,
  // its cost does not grow with how much a schema still requires.
  absl::StatusOr<std::string> EndingStart() const;

  // Describes what may come next, for an error message: "`,` or `}`".
  absl::StatusOr<std::string> DescribeExpected() const;

 private:
  Matcher(std::shared_ptr<WorkspaceLease> lease, LeadingSpace leading_space);

  const Vocabulary& vocabulary() const { return lease_->index()->vocabulary(); }
  // Returns ask(bound_grammar, state), run in a workspace.
  template <typename Ask>
  auto Call(Ask ask) const
      -> absl::StatusOr<std::invoke_result_t<Ask, BoundGrammar&, const ParseState&>>;
  absl::StatusOr<bool> AdvanceText(TokenId token);
  void Move(ParseState state, const TextStep& taken);

  std::shared_ptr<WorkspaceLease> lease_;
  mutable TextCursor cursor_;
  LeadingSpace leading_space_;  // For the next token. Only the first can have one stripped.
};

}  // namespace lockstep::grammar
