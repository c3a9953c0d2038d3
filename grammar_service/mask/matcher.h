// A text in progress under one grammar and one vocabulary.
//
// A token is allowed exactly when the text can still be completed to a sentence after it, and an
// end token exactly when the text is one. After an end token nothing is allowed.
//
// A matcher is a few pointers: copy it to try a token, and assign a copy back to roll back. One
// matcher is for one thread at a time. Different matchers may be used at once, but copies share a
// workspace and take turns in it. A call that passes one of the grammar's limits returns
// ResourceExhausted, whatever the caches hold and other matchers do. A call that fails or refuses
// leaves the matcher as it was.

#pragma once

#include <cstddef>
#include <memory>
#include <optional>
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
  // At the empty text. Fails if the vocabulary can spell no sentence of the grammar.
  static absl::StatusOr<Matcher> Create(std::shared_ptr<const CompiledGrammar> grammar,
                                        std::shared_ptr<const VocabularyIndex> index,
                                        LeadingSpace leading_space = LeadingSpace::kKept,
                                        Slice slice = {});

  // A copy that will use a workspace of its own, or that of `other`, which must be such a copy.
  Matcher Fork() const;
  Matcher ForkBeside(const Matcher& other) const;

  // Holds for this matcher and its copies. Returns what was left of the last slice.
  Slice ExchangeSlice(Slice slice) const { return lease_->ExchangeSlice(slice); }

  // The bytes that the token would add to the text. `token` must be in the vocabulary.
  std::string_view TextOf(TokenId token) const;

  // Takes the token and returns true if the mask allows it. An id outside the vocabulary is an
  // InvalidArgument error.
  absl::StatusOr<bool> Advance(TokenId token);

  // Returns how many of the bytes can follow the text, and takes them only if all can. They are
  // bytes of the text, so no space is stripped from them, nor from a token after them.
  absl::StatusOr<size_t> AdvanceBytes(std::string_view bytes);

  // Whether the text is a sentence. It may still be able to go on.
  bool IsComplete() const { return cursor_.state.is_complete || HasEnded(); }
  // Whether an end token was taken.
  bool HasEnded() const { return cursor_.state.configs.empty(); }

  // The tokens that Advance would take. While a mask is cached, equal states give the same pointer.
  absl::StatusOr<std::shared_ptr<const TokenMask>> Mask() const;

  // The bytes with which every sentence goes on from here, up to kMaxForcedSizeBytes.
  absl::StatusOr<std::string> ForcedBytes() const;

  // It depends on the grammar, the vocabulary and the text alone.
  absl::StatusOr<Completion> Ending() const;

  // The first kMaxEndingStartSizeBytes of an ending, for guessing what comes next. Unlike Ending,
  // it takes no longer where a schema still requires much.
  absl::StatusOr<std::string> EndingStart() const;

  // What could stand next, for people: "`,` or `}`".
  absl::StatusOr<std::string> DescribeExpected() const;

 private:
  Matcher(std::shared_ptr<WorkspaceLease> lease, LeadingSpace leading_space);

  const Vocabulary& vocabulary() const { return lease_->index()->vocabulary(); }
  // Returns ask(binding, position).
  template <typename Ask>
  auto Call(Ask ask) const
      -> absl::StatusOr<std::invoke_result_t<Ask, BoundGrammar&, const ParseState&>>;
  void Move(ParseState state, std::string_view bytes, std::optional<TokenId> control_token);

  std::shared_ptr<WorkspaceLease> lease_;
  mutable TextCursor cursor_;
  LeadingSpace leading_space_;  // For the next token. Only the first can have one stripped.
};

}  // namespace lockstep::grammar
