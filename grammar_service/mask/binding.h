// One grammar with one vocabulary: the automaton and the masks that their matchers share.
// Thread-safe: calls take turns, and most last microseconds.

#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/tokens/vocabulary.h"
#include "grammar_service/mask/mask_builder.h"
#include "grammar_service/mask/mask_memo.h"
#include "grammar_service/mask/token_trie.h"
#include "grammar_service/parser/ender.h"

namespace lockstep::grammar {

// Where a text stands.
struct Position {
  Readings readings;  // None if the text is refused, or has ended.
  std::string tail;   // As much of the text's end as the readings need.
  bool is_complete = false;
};

// What becomes of a space with which the first token starts.
enum class LeadingSpace : bool {
  kKept,
  kStripped,  // That one space is no part of the text, as with SentencePiece's decoder.
};

inline constexpr size_t kMaxForcedSizeBytes = 1024;

class Binding {
 public:
  // These must outlive the binding.
  struct Shared {
    const Vocabulary& vocabulary;
    const TokenTrie& trie;
    LexemeTokenCache* cache;  // May be null.
    // All that the bindings have ever grown by, which is also their clock. May be null.
    std::atomic<size_t>* growth_bytes = nullptr;
  };

  static absl::StatusOr<std::shared_ptr<Binding>> Create(
      std::shared_ptr<const CompiledGrammar> grammar, Shared shared, size_t max_memo_size_bytes);

  const Position& first() const { return first_; }

  struct Advanced {
    Position position;
    size_t size_bytes;  // How much of the text could follow.
  };
  absl::StatusOr<Advanced> AdvanceBytes(const Position& position, std::string_view bytes);
  absl::StatusOr<Position> AdvanceSpecial(const Position& position, TokenId token);
  absl::StatusOr<std::shared_ptr<const TokenMask>> Mask(const Position& position);
  // The mask at first(), if the token's leading space is stripped.
  absl::StatusOr<std::shared_ptr<const TokenMask>> StrippedFirstMask();
  absl::StatusOr<std::string> ForcedBytes(const Position& position);
  absl::StatusOr<std::vector<TokenId>> Ending(const Position& position, LeadingSpace leading_space);
  // Whether no token but an end token is allowed.
  absl::StatusOr<bool> IsFinal(const Position& position, LeadingSpace leading_space);
  absl::StatusOr<std::vector<std::string>> DescribeNext(const Position& position);

  const std::shared_ptr<const CompiledGrammar>& grammar() const { return grammar_; }
  // The rest do not wait for their turn. This one does nothing while another call has it.
  void ForgetMasks();
  size_t last_use_time() const { return last_use_time_; }
  size_t memo_size_bytes() const { return memo_size_bytes_; }
  size_t size_bytes() const { return automaton_size_bytes_ + memo_size_bytes_; }
  // Whether the automaton has grown so much that new matchers should get a new one.
  bool IsWorn() const;
  // Whether each sentence is one value of one JSON Schema.
  bool is_one_schema() const;
  // If so, whether nothing may follow the value, once a matcher has found that out.
  std::optional<bool> is_value_final() const { return is_value_final_; }
  void set_is_value_final(bool is_final) { is_value_final_ = is_final; }

 private:
  class Turn;
  struct SpecialToken {
    TokenId token;
    Symbol terminal;
  };

  Binding(std::shared_ptr<const CompiledGrammar> grammar, Shared shared,
          std::unique_ptr<Recognizer> recognizer, size_t max_memo_size_bytes);

  absl::Status FindSpecialTokens();
  Position Settle(Readings readings, std::string tail);
  // Whether the bytes can follow the text.
  bool CanRead(const Position& position, std::string_view bytes);
  // Appends tokens for a piece of an ending.
  void Spell(std::string_view text, LeadingSpace leading_space, std::vector<TokenId>& tokens) const;
  MaskMemo::Entry MaskOf(const Reading& reading);
  // Takes out of the mask the doubtful tokens that cannot follow the text.
  std::shared_ptr<const TokenMask> Verify(const Position& position, const MaskMemo::Entry& entry);

  const std::shared_ptr<const CompiledGrammar> grammar_;
  const Shared shared_;
  std::vector<SpecialToken> special_tokens_;
  Position first_;
  std::atomic<size_t> automaton_size_bytes_ = 0;
  std::atomic<size_t> memo_size_bytes_ = 0;
  std::atomic<size_t> last_use_time_ = 0;
  std::atomic<std::optional<bool>> is_value_final_;

  std::mutex mutex_;  // Guards the rest.
  const std::unique_ptr<Recognizer> recognizer_;
  MaskBuilder builder_;
  MaskMemo memo_;
  std::optional<Ender> ender_;  // Made on first use.
};

}  // namespace lockstep::grammar
