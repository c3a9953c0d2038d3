// A grammar bound to a vocabulary. It owns the recognizer, whose automaton grows as texts reach new
// states, and answers all of Matcher's questions about a parse state. Not thread-safe.
//
// Mask returns the union of the masks of the state's parser configurations. For each of them:
//
// 1. Repeat counts that no token is long enough to reach are clamped, so that more states are
//    equal.
// 2. The mask cache, a StackMemo, is searched for a finished mask.
// 3. On a miss, MaskBuilder finds the allowed text tokens. The allowed special tokens are added,
//    and so are the end tokens if the text is complete.
// 4. The few tokens that might repeat a JSON key or a unique item are verified one by one against
//    the real text: see FrameRules.
//
// Once budget() is spent, results are meaningless. Workspace decides how much a call may spend.

#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "grammar_service/mask/mask_builder.h"
#include "grammar_service/mask/shortest_tokenizer.h"
#include "grammar_service/mask/stack_memo.h"
#include "grammar_service/mask/vocabulary_tables.h"
#include "grammar_service/parser/completion_finder.h"

namespace lockstep::grammar {

// The state after a text. It is valid only in the BoundGrammar that made it.
struct ParseState {
  ParserConfigs configs;  // Empty if the text was rejected, or has ended.
  std::string tail;       // As many of the text's last bytes as the configurations need.
  bool is_complete = false;
};

// How to treat a space at the start of the first token.
enum class LeadingSpace : bool {
  kKept,
  kStripped,  // That space is not part of the text, as with SentencePiece's decoder.
};

// A short sequence of tokens that completes the output, without the end token.
struct Completion {
  bool operator==(const Completion&) const = default;

  std::vector<TokenId> tokens;
  bool is_final = false;  // Nothing but an end token is allowed after it.
};

// A mask as the caches hold it. The spans are valid until the BoundGrammar's next mask.
struct FoundMask {
  // There must be exactly enough words.
  void WriteTo(std::span<uint32_t> words) const;

  std::shared_ptr<const TokenMask> mask;  // Null if `tokens` are all, or the budget is spent.
  std::span<const TokenId> tokens;        // Also allowed.
  std::span<const TokenId> unverified;    // Still to be checked against the real text.
};

inline constexpr size_t kMaxForcedSizeBytes = 1024;
inline constexpr size_t kMaxEndingStartSizeBytes = 192;

class BoundGrammar {
 public:
  // The grammar and the tables must outlive the result. Creating it may take up to `step_count`
  // steps.
  static absl::StatusOr<std::unique_ptr<BoundGrammar>> Create(const CompiledGrammar& grammar,
                                                              const VocabularyTables& tables,
                                                              int64_t step_count);

  Budget& budget() { return recognizer_->budget(); }
  bool holds_text() const { return recognizer_->automaton().holds_text; }
  size_t size_bytes() const;

  // Call these before and after each method below. EndCall returns the work that the call saved by
  // taking results from the vocabulary's cache.
  void BeginCall(bool reads_cache);
  Work EndCall();

  ParseState First() { return MakeState(recognizer_->first(), ""); }
  // Sets `size_bytes` to the number of leading bytes that are allowed.
  ParseState AdvanceBytes(const ParseState& state, std::string_view bytes, size_t& size_bytes);
  // Call it after the last byte of a text token.
  ParseState EndToken(ParseState state);
  // Takes a token as the terminal that names it.
  ParseState AdvanceSpecial(const ParseState& state, TokenId token);
  bool NamesToken(TokenId token) const {
    return std::ranges::count(special_tokens_, token, &SpecialToken::token) > 0;
  }

  std::shared_ptr<const TokenMask> Mask(const ParseState& state, LeadingSpace leading_space);
  // The same mask, which is quicker to find in this form. It has no unverified token.
  FoundMask MaskToWrite(const ParseState& state, LeadingSpace leading_space);
  std::string ForcedBytes(const ParseState& state);
  Completion Ending(const ParseState& state, LeadingSpace leading_space);
  std::string EndingStart(const ParseState& state);
  std::vector<std::string> DescribeNext(const ParseState& state);

 private:
  struct SpecialToken {
    TokenId token;
    Symbol terminal;
  };

  struct CachedMask {
    std::weak_ptr<const TokenMask> mask;  // VocabularyTables::masks owns it.
    // Allowed tokens that `mask` lacks. Most of a schema's masks differ from a common one in so few
    // tokens that MaskToWrite spares them a bitmask of their own.
    std::vector<TokenId> tokens;
    // Tokens in the mask that must be checked against the real text.
    std::vector<TokenId> unverified;
    Work cached_work;      // See MaskParts.
    bool has_mask = true;  // If not, `tokens` are all that is allowed, as inside a declared key.
  };

  BoundGrammar(const VocabularyTables& tables, std::unique_ptr<Recognizer> recognizer);

  absl::Status FindSpecialTokens();
  ParseState MakeState(ParserConfigs configs, std::string tail);
  // Whether the bytes can follow the text.
  bool CanRead(const ParseState& state, std::string_view bytes);

  enum class Form : bool { kWhole, kBaseAndTokens };

  std::shared_ptr<const TokenMask> UnionOfMasks(const ParseState& state,
                                                const ParserConfigs& configs);
  std::shared_ptr<const TokenMask> MaskOf(const ParseState& state, const ParserConfig& config);
  FoundMask FindMask(const ParserConfig& config, Form form);
  MaskParts BuildParts(const ParserConfig& config);
  std::shared_ptr<const TokenMask> StrippedMask(const ParseState& first);
  // Removes from the mask those of the `unverified` tokens that cannot follow the text.
  std::shared_ptr<const TokenMask> Verify(const ParseState& state,
                                          std::shared_ptr<const TokenMask> mask,
                                          std::span<const TokenId> unverified);
  std::shared_ptr<const TokenMask> Intern(TokenMask mask);
  std::shared_ptr<const TokenMask> Intern(const MaskParts& parts);

  CompletionFinder& completion_finder() {
    return completion_finder_ ? *completion_finder_ : completion_finder_.emplace(*recognizer_);
  }
  // Appends tokens for a piece of an ending.
  void Tokenize(std::string_view text, LeadingSpace leading_space, std::vector<TokenId>& tokens);
  bool IsFinalAfter(const ParseState& state, const grammar::Ending& ending);
  bool FollowToFinal(ParseState state, const grammar::Ending& ending);

  const VocabularyTables& tables_;
  const int token_count_;
  const std::unique_ptr<Recognizer> recognizer_;
  std::vector<SpecialToken> special_tokens_;
  MaskBuilder builder_;
  StackMemo<CachedMask> memo_;
  CachedMask stripped_first_mask_;
  CachedMask unkept_mask_;  // The last one that read too much of the stack for the memo.
  // Inside a string, every thread returns the same mask again and again. `repeated_mask_` is an
  // alias with its own reference count, so that the threads do not contend for one cache line.
  const CachedMask* last_hit_ = nullptr;
  std::shared_ptr<const TokenMask> repeated_mask_;
  Work cached_work_;
  std::optional<CompletionFinder> completion_finder_;  // Made on first use.
  ShortestTokenizer tokenizer_;
  absl::flat_hash_map<Fingerprint, bool> is_final_after_value_;
};

}  // namespace lockstep::grammar
