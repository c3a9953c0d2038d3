#include "grammar_service/mask/binding.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "grammar_service/mask/expectation.h"
#include "grammar_service/mask/mask_union.h"

namespace lockstep::grammar {
namespace {

// What the containers of an automaton hold while they are empty.
constexpr size_t kEmptySizeBytes = 16 << 10;
// Copying or hashing this many tokens of a mask takes about a step.
constexpr int kTokensPerStep = 2048;

}  // namespace

Binding::Binding(const VocabularyTables& tables, std::unique_ptr<Recognizer> recognizer)
    : tables_(tables),
      token_count_(tables.vocabulary->token_count()),
      recognizer_(std::move(recognizer)),
      builder_(*recognizer_, tables.trie, token_count_, tables.lexeme_tokens),
      memo_(recognizer_->budget()),
      speller_(tables.trie) {}

absl::StatusOr<std::unique_ptr<Binding>> Binding::Create(const CompiledGrammar& grammar,
                                                         const VocabularyTables& tables,
                                                         int64_t step_count) {
  ASSIGN_OR_RETURN(auto recognizer,
                   Recognizer::Create(grammar, tables.trie.alphabet(), step_count));
  std::unique_ptr<Binding> binding(new Binding(tables, std::move(recognizer)));
  RETURN_IF_ERROR(binding->FindSpecialTokens());
  return binding;
}

absl::Status Binding::FindSpecialTokens() {
  for (const Symbol terminal : recognizer_->special_terminals()) {
    const std::string& name = recognizer_->grammar().NameOf(terminal);
    const auto found = tables_.special_tokens.find(name);
    if (found == tables_.special_tokens.end()) {
      return InvalidArgument("the vocabulary has no special token {}", name);
    }
    if (tables_.vocabulary->kind(found->second) == TokenKind::kEnd) {
      return InvalidArgument("{} is an end token, which follows each sentence and is no part of it",
                             name);
    }
    special_tokens_.push_back({found->second, terminal});
  }
  return absl::OkStatus();
}

size_t Binding::size_bytes() const {
  return kEmptySizeBytes + recognizer_->budget().size_bytes() + builder_.size_bytes() +
         speller_.size_bytes();
}

void Binding::BeginCall(bool reads_cache) { builder_.set_reads_cache(reads_cache); }

Work Binding::EndCall() {
  recognizer_->shifter().Forget();
  return std::exchange(borrowed_, {});
}

Position Binding::Settle(Readings readings, std::string tail) {
  int32_t needed_size = 0;
  for (const Reading& reading : readings) needed_size = std::max(needed_size, reading.size_bytes);
  tail.erase(0, tail.size() - needed_size);
  const auto may_end = [&](const Reading& reading) {
    return !reading.is_framed() || !recognizer_->automaton().lexer.ends(reading.lexeme).empty();
  };
  const bool is_complete = std::ranges::any_of(readings, may_end) &&
                           recognizer_->IsSentence(recognizer_->Open(readings, tail));
  return {std::move(readings), std::move(tail), is_complete};
}

Position Binding::AdvanceBytes(const Position& position, std::string_view bytes,
                               size_t& size_bytes) {
  Readings readings = position.readings;
  std::string tail = position.tail;
  size_bytes = recognizer_->Read(bytes, readings, tail);
  return Settle(std::move(readings), std::move(tail));
}

Position Binding::AdvanceSpecial(const Position& position, TokenId token) {
  const Openings openings = recognizer_->Open(position.readings, position.tail);
  Readings readings;
  for (const SpecialToken& special : special_tokens_) {
    if (special.token != token) continue;
    const Readings more = recognizer_->StepSpecial(openings, special.terminal);
    readings.insert(readings.end(), more.begin(), more.end());
  }
  return Settle(std::move(readings), "");
}

bool Binding::CanRead(const Position& position, std::string_view bytes) {
  Readings readings = position.readings;
  std::string tail = position.tail;
  recognizer_->BeginTrial();
  const bool can_read = recognizer_->Read(bytes, readings, tail) == bytes.size();
  recognizer_->EndTrial();
  return can_read;
}

std::shared_ptr<const TokenMask> Binding::Mask(const Position& position,
                                               LeadingSpace leading_space) {
  if (leading_space == LeadingSpace::kStripped) return StrippedMask(position);
  const Readings readings = recognizer_->EndKnownLexemes(position.readings, position.tail);
  if (readings.size() == 1) return MaskOf(position, readings[0]);
  TokenMask mask(token_count_);
  for (const Reading& reading : readings) {
    const std::shared_ptr<const TokenMask> part = MaskOf(position, reading);
    if (!budget().Spend(token_count_ / kTokensPerStep)) return nullptr;
    AllowAll(*part, mask);
  }
  return Intern(std::move(mask));
}

// The tokens that start with a space are those below one node of the trie, and the walk below it
// starts at the empty text. The other tokens are allowed as always.
std::shared_ptr<const TokenMask> Binding::StrippedMask(const Position& first) {
  const std::shared_ptr<const TokenMask> unstripped = Mask(first, LeadingSpace::kKept);
  if (budget().spent()) return nullptr;
  if (auto known = stripped_first_mask_.mask.lock()) {
    borrowed_ += stripped_first_mask_.borrowed;
    return known;
  }
  const TokenTrie& trie = tables_.trie;
  MaskParts parts;
  if (const std::optional<TokenTrie::NodeId> space = trie.Child(TokenTrie::kRoot, ' ')) {
    parts = builder_.Build(recognizer_->Open(first.readings), *space);
    parts.tokens.push_back(trie[*space].token);
  } else {
    // Without a token for the space alone, the trie holds no token that has a space.
    parts.tokens = parts.doubtful = trie.spaced_tokens();
  }
  TokenMask mask = *unstripped;
  for (const TokenId token : trie.spaced_tokens()) mask.Forbid(token);
  AllowAll(parts.Join(token_count_), mask);
  for (const TokenId token : parts.doubtful) {
    if (!CanRead(first, tables_.vocabulary->bytes(token).substr(1))) mask.Forbid(token);
  }
  budget().Allocate(sizeof(stripped_first_mask_));
  if (budget().spent()) return nullptr;
  trie.CopyToDuplicates(mask);
  std::shared_ptr<const TokenMask> interned = Intern(std::move(mask));
  stripped_first_mask_ = {.mask = interned, .borrowed = parts.borrowed};
  borrowed_ += parts.borrowed;
  return interned;
}

std::shared_ptr<const TokenMask> Binding::MaskOf(const Position& position, const Reading& reading) {
  const Reading key = ClampCounts(reading, tables_.trie, recognizer_->automaton());
  if (budget().spent()) return nullptr;
  const MaskMemo::Entry* known = memo_.Find(key);
  const bool is_repeat = std::exchange(last_hit_, known) == known;
  if (!is_repeat) repeated_mask_ = nullptr;
  if (auto mask =
          repeated_mask_ == nullptr && known != nullptr ? known->mask.lock() : repeated_mask_) {
    if (is_repeat && repeated_mask_ == nullptr)
      repeated_mask_ = {std::make_shared<decltype(mask)>(mask), mask.get()};
    borrowed_ += known->borrowed;
    return Verify(position, std::move(mask), known->doubtful);
  }
  last_hit_ = nullptr;  // Adding to the memo may free it.
  recognizer_->shifter().Forget();
  const Openings openings = recognizer_->Open({key});
  MaskParts parts = builder_.Build(openings);
  for (const auto& [token, terminal] : special_tokens_) {
    if (!recognizer_->StepSpecial(openings, terminal).empty()) parts.tokens.push_back(token);
  }
  if (recognizer_->IsSentence(openings)) {
    for (const TokenId token : tables_.vocabulary->end_tokens()) parts.tokens.push_back(token);
  }
  if (!budget().Spend((1 + parts.groups.size()) * (token_count_ / kTokensPerStep))) return nullptr;
  borrowed_ += parts.borrowed;
  std::shared_ptr<const TokenMask> mask = Intern(parts);
  memo_.Add(key, std::min(parts.lowest_height, recognizer_->shifter().lowest_height_read()),
            {mask, parts.doubtful, parts.borrowed});
  return Verify(position, std::move(mask), parts.doubtful);
}

std::shared_ptr<const TokenMask> Binding::Verify(const Position& position,
                                                 std::shared_ptr<const TokenMask> mask,
                                                 std::span<const TokenId> doubtful) {
  std::optional<TokenMask> fewer;
  for (const TokenId token : doubtful) {
    if (CanRead(position, tables_.vocabulary->bytes(token))) continue;
    if (budget().spent()) return nullptr;
    if (!fewer) fewer = *mask;
    fewer->Forbid(token);
  }
  if (!fewer) return mask;
  tables_.trie.CopyToDuplicates(*fewer);
  return Intern(*std::move(fewer));
}

std::shared_ptr<const TokenMask> Binding::Intern(TokenMask mask) {
  const std::span<const std::byte> bytes = std::as_bytes(mask.words());
  const Fingerprint key = Fingerprint::Of(bytes);
  if (auto known = tables_.masks.Find(key)) return known;
  return tables_.masks.Add(key, std::make_shared<TokenMask>(std::move(mask)), bytes.size());
}

std::shared_ptr<const TokenMask> Binding::Intern(const MaskParts& parts) {
  const Fingerprint key = parts.Identify();
  if (auto known = tables_.masks.Find(key)) return known;
  const auto mask = std::make_shared<TokenMask>(parts.Join(token_count_));
  tables_.trie.CopyToDuplicates(*mask);
  return tables_.masks.Add(key, mask, mask->words().size_bytes());
}

std::string Binding::ForcedBytes(const Position& position) {
  return FindForcedBytes(*recognizer_, position.readings, position.tail, kMaxForcedSizeBytes);
}

void Binding::Spell(std::string_view text, LeadingSpace leading_space,
                    std::vector<TokenId>& tokens) {
  if (leading_space == LeadingSpace::kKept || !tokens.empty() || text.empty() ||
      !tables_.trie.alphabet().Has(' ')) {
    return speller_.Spell(text, tokens);
  }
  // A model starts with the space that is stripped, so it is left out only if that saves a token.
  speller_.Spell(" " + std::string(text), tokens);
  if (text.starts_with(' ')) return;
  std::vector<TokenId> bare;
  speller_.Spell(text, bare);
  if (bare.size() < tokens.size()) tokens = std::move(bare);
}

Completion Binding::Ending(const Position& position, LeadingSpace leading_space) {
  grammar::Ending ending;
  if (!position.is_complete && !position.readings.empty())
    ending = ender().Find(position.readings, position.tail);
  if (budget().spent()) return {};
  const std::string_view text = ending.text;
  Completion completion;
  size_t spelled_size = 0;
  for (const auto& [size_bytes, terminal] : ending.specials) {
    Spell(text.substr(spelled_size, size_bytes - spelled_size), leading_space, completion.tokens);
    completion.tokens.push_back(
        std::ranges::find(special_tokens_, terminal, &SpecialToken::terminal)->token);
    spelled_size = size_bytes;
  }
  Spell(text.substr(spelled_size), leading_space, completion.tokens);
  const bool may_take_space = completion.tokens.empty() && tables_.trie.alphabet().Has(' ') &&
                              leading_space == LeadingSpace::kStripped;
  completion.is_final = !may_take_space && IsFinalAfter(position, ending);
  return completion;
}

// Of a schema's values only a number can grow. After any other, what may follow depends on the
// stack below it alone, so the value's rest need not be read each time.
bool Binding::IsFinalAfter(const Position& position, const grammar::Ending& ending) {
  const size_t value_size = ending.value_size_bytes;
  if (value_size == 0 || position.readings.size() > 1 || !position.readings[0].is_framed() ||
      absl::ascii_isdigit(ending.text[value_size - 1])) {
    return FollowToFinal(position, ending);
  }
  const Reading& reading = position.readings[0];
  Fingerprinter fingerprinter;
  fingerprinter.Add(reading.scanner, recognizer_->shifter().BelowFrames(reading.stack)->fingerprint,
                    Fingerprint::Of(std::as_bytes(std::span(ending.text).subspan(value_size))));
  for (const auto& [size_bytes, terminal] : ending.specials)
    fingerprinter.Add(size_bytes - value_size, terminal);
  const Fingerprint key = fingerprinter.Finish();
  if (const auto known = is_final_after_value_.find(key); known != is_final_after_value_.end())
    return known->second;
  const bool is_final = FollowToFinal(position, ending);
  budget().Allocate(2 * sizeof(key));
  if (!budget().spent()) is_final_after_value_[key] = is_final;
  return is_final;
}

// Each byte that the recognizer takes is a token, so no mask is needed.
bool Binding::FollowToFinal(Position position, const grammar::Ending& ending) {
  const std::string_view text = ending.text;
  size_t at = 0;
  for (const auto& [size_bytes, terminal] : ending.specials) {
    recognizer_->Read(text.substr(at, size_bytes - at), position.readings, position.tail);
    position = AdvanceSpecial(
        position, std::ranges::find(special_tokens_, terminal, &SpecialToken::terminal)->token);
    at = size_bytes;
  }
  recognizer_->Read(text.substr(at), position.readings, position.tail);
  const Openings openings = recognizer_->Open(position.readings, position.tail);
  const auto can_stand = [&](const SpecialToken& special) {
    return !recognizer_->StepSpecial(openings, special.terminal).empty();
  };
  return !HasNextByte(*recognizer_, openings) && std::ranges::none_of(special_tokens_, can_stand);
}

std::string Binding::EndingStart(const Position& position) {
  if (position.is_complete || position.readings.empty()) return "";
  return ender().FindStart(position.readings, position.tail, kMaxEndingStartSizeBytes);
}

std::vector<std::string> Binding::DescribeNext(const Position& position) {
  const Openings openings = recognizer_->Open(position.readings, position.tail);
  std::vector<std::string> phrases =
      DescribeNextText(*recognizer_, position.readings, position.tail);
  for (const SpecialToken& special : special_tokens_) {
    if (recognizer_->StepSpecial(openings, special.terminal).empty()) continue;
    phrases.push_back(recognizer_->grammar().NameOf(special.terminal));
  }
  if (position.is_complete) phrases.emplace_back("the end");
  return phrases;
}

}  // namespace lockstep::grammar
