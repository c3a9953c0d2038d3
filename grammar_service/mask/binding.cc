#include "grammar_service/mask/binding.h"

#include <algorithm>
#include <utility>

#include "grammar_service/mask/expectation.h"
#include "grammar_service/mask/mask_union.h"

namespace lockstep::grammar {

// One call's hold on the recognizer, with a fresh budget.
class Binding::Turn {
 public:
  explicit Turn(Binding& binding) : binding_(binding), lock_(binding.mutex_) {
    binding.recognizer_->budget().Renew();
  }
  ~Turn() {
    binding_.recognizer_->shifter().Forget();
    const size_t old_size_bytes = binding_.size_bytes();
    binding_.automaton_size_bytes_ = binding_.recognizer_->budget().size_bytes();
    binding_.memo_size_bytes_ = binding_.memo_.size_bytes();
    if (std::atomic<size_t>* growth_bytes = binding_.shared_.growth_bytes) {
      if (binding_.size_bytes() > old_size_bytes)
        *growth_bytes += binding_.size_bytes() - old_size_bytes;
      binding_.last_use_time_ = growth_bytes->load();
    }
  }

  template <typename Result>
  absl::StatusOr<Result> Finish(Result result) const {
    RETURN_IF_ERROR(binding_.recognizer_->budget().status());
    return result;
  }

 private:
  Binding& binding_;
  std::lock_guard<std::mutex> lock_;
};

Binding::Binding(std::shared_ptr<const CompiledGrammar> grammar, Shared shared,
                 std::unique_ptr<Recognizer> recognizer, size_t max_memo_size_bytes)
    : grammar_(std::move(grammar)),
      shared_(shared),
      recognizer_(std::move(recognizer)),
      builder_(*recognizer_, shared.trie, shared.vocabulary.token_count(), shared.cache),
      memo_(max_memo_size_bytes) {}

absl::StatusOr<std::shared_ptr<Binding>> Binding::Create(
    std::shared_ptr<const CompiledGrammar> grammar, Shared shared, size_t max_memo_size_bytes) {
  ASSIGN_OR_RETURN(auto recognizer, Recognizer::Create(*grammar, shared.trie.alphabet()));
  std::shared_ptr<Binding> binding(
      new Binding(std::move(grammar), shared, std::move(recognizer), max_memo_size_bytes));
  RETURN_IF_ERROR(binding->FindSpecialTokens());
  const Turn turn(*binding);
  ASSIGN_OR_RETURN(binding->first_,
                   turn.Finish(binding->Settle(binding->recognizer_->first(), "")));
  return binding;
}

absl::Status Binding::FindSpecialTokens() {
  const Vocabulary& vocabulary = shared_.vocabulary;
  if (recognizer_->special_terminals().empty()) return absl::OkStatus();
  absl::flat_hash_map<std::string, TokenId> by_name;
  for (TokenId token = 0; token < vocabulary.token_count(); ++token) {
    const TokenKind kind = vocabulary.kind(token);
    if (kind != TokenKind::kSpecial && kind != TokenKind::kEnd) continue;
    by_name.emplace(fmt::format("<[{}]>", token), token);
    by_name.emplace(std::string(vocabulary.bytes(token)), token);
  }
  for (const Symbol terminal : recognizer_->special_terminals()) {
    const std::string& name = grammar_->grammar().NameOf(terminal);
    const auto found = by_name.find(name);
    if (found == by_name.end()) {
      return InvalidArgument("the vocabulary has no special token {}", name);
    }
    if (vocabulary.kind(found->second) == TokenKind::kEnd) {
      return InvalidArgument("{} is an end token, which follows each sentence and is no part of it",
                             name);
    }
    special_tokens_.push_back({found->second, terminal});
  }
  return absl::OkStatus();
}

void Binding::ForgetMasks() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  memo_.Clear();
  memo_size_bytes_ = 0;
}

bool Binding::IsWorn() const {
  return std::cmp_greater(automaton_size_bytes_.load(), grammar_->limits().max_lexer_bytes / 2);
}

bool Binding::is_one_schema() const {
  const Grammar& grammar = grammar_->grammar();
  if (grammar.rules.size() != 1 || grammar.rules[0].right.size() != 1) return false;
  const Symbol only = grammar.rules[0].right[0];
  return IsTerminal(only) && grammar.terminals[only].kind == Terminal::Kind::kSchema;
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

absl::StatusOr<Binding::Advanced> Binding::AdvanceBytes(const Position& position,
                                                        std::string_view bytes) {
  const Turn turn(*this);
  Readings readings = position.readings;
  std::string tail = position.tail;
  const size_t size_bytes = recognizer_->Read(bytes, readings, tail);
  return turn.Finish(Advanced{Settle(std::move(readings), std::move(tail)), size_bytes});
}

absl::StatusOr<Position> Binding::AdvanceSpecial(const Position& position, TokenId token) {
  const Turn turn(*this);
  const Openings openings = recognizer_->Open(position.readings, position.tail);
  Readings readings;
  for (const SpecialToken& special : special_tokens_) {
    if (special.token != token) continue;
    const Readings more = recognizer_->StepSpecial(openings, special.terminal);
    readings.insert(readings.end(), more.begin(), more.end());
  }
  return turn.Finish(Settle(std::move(readings), ""));
}

absl::StatusOr<std::shared_ptr<const TokenMask>> Binding::Mask(const Position& position) {
  const Turn turn(*this);
  const Readings readings = recognizer_->EndKnownLexemes(position.readings, position.tail);
  if (readings.size() == 1) return turn.Finish(Verify(position, MaskOf(readings[0])));
  TokenMask mask(shared_.vocabulary.token_count());
  for (const Reading& reading : readings) {
    if (const auto part = Verify(position, MaskOf(reading))) AllowAll(*part, mask);
  }
  return turn.Finish(memo_.Intern(std::move(mask)));
}

// The tokens that start with a space are those below one node of the trie, and the walk below it
// starts at the empty text. The other tokens are allowed as always.
absl::StatusOr<std::shared_ptr<const TokenMask>> Binding::StrippedFirstMask() {
  ASSIGN_OR_RETURN(const std::shared_ptr<const TokenMask> unstripped, Mask(first_));
  const Turn turn(*this);
  const Fingerprint key = Fingerprint::Of(std::as_bytes(std::span("the stripped first mask")));
  if (auto known = memo_.FindInterned(key)) return known;

  MaskParts parts;
  if (const std::optional<TokenTrie::NodeId> space = shared_.trie.Child(TokenTrie::kRoot, ' ')) {
    parts = builder_.BuildBelow(*space, recognizer_->Open(first_.readings));
    parts.tokens.push_back(shared_.trie[*space].token);
  } else {
    // Without a token for the space alone, the trie holds no token that has a space.
    parts.tokens = parts.doubtful = shared_.trie.spaced_tokens();
  }
  TokenMask mask = *unstripped;
  for (const TokenId token : shared_.trie.spaced_tokens()) mask.Forbid(token);
  AllowAll(parts.Join(mask.token_count()), mask);
  for (const TokenId token : parts.doubtful) {
    if (!CanRead(first_, shared_.vocabulary.bytes(token).substr(1))) mask.Forbid(token);
  }
  RETURN_IF_ERROR(recognizer_->budget().status());
  shared_.trie.CopyToDuplicates(mask);
  return memo_.Intern(key, [&] { return std::move(mask); });
}

// It has no mask once the budget is spent.
MaskMemo::Entry Binding::MaskOf(const Reading& reading) {
  const Reading key = shared_.cache == nullptr
                          ? reading
                          : ClampCounts(reading, shared_.trie, recognizer_->automaton());
  if (recognizer_->budget().spent()) return {};
  if (const MaskMemo::Entry* known = memo_.Find(key)) return *known;

  recognizer_->shifter().Forget();
  const Openings openings = recognizer_->Open({key});
  MaskParts parts = builder_.Build(openings);
  for (const auto& [token, terminal] : special_tokens_) {
    if (!recognizer_->StepSpecial(openings, terminal).empty()) parts.tokens.push_back(token);
  }
  if (recognizer_->IsSentence(openings)) {
    for (const TokenId token : shared_.vocabulary.end_tokens()) parts.tokens.push_back(token);
  }
  if (recognizer_->budget().spent()) return {};
  const auto make = [&] {
    TokenMask mask = parts.Join(shared_.vocabulary.token_count());
    shared_.trie.CopyToDuplicates(mask);
    return mask;
  };
  MaskMemo::Entry entry = {memo_.Intern(parts.Identify(), make), std::move(parts.doubtful)};
  memo_.Add(key, std::min(parts.lowest_height, recognizer_->shifter().lowest_height_read()), entry);
  return entry;
}

bool Binding::CanRead(const Position& position, std::string_view bytes) {
  Readings readings = position.readings;
  std::string tail = position.tail;
  recognizer_->BeginTrial();
  const bool can_read = recognizer_->Read(bytes, readings, tail) == bytes.size();
  recognizer_->EndTrial();
  return can_read;
}

std::shared_ptr<const TokenMask> Binding::Verify(const Position& position,
                                                 const MaskMemo::Entry& entry) {
  std::optional<TokenMask> mask;
  for (const TokenId token : entry.doubtful) {
    if (CanRead(position, shared_.vocabulary.bytes(token))) continue;
    if (!mask) mask = *entry.mask;
    mask->Forbid(token);
  }
  if (!mask) return entry.mask;
  shared_.trie.CopyToDuplicates(*mask);
  return memo_.Intern(*std::move(mask));
}

absl::StatusOr<std::string> Binding::ForcedBytes(const Position& position) {
  const Turn turn(*this);
  return turn.Finish(
      FindForcedBytes(*recognizer_, position.readings, position.tail, kMaxForcedSizeBytes));
}

void Binding::Spell(std::string_view text, LeadingSpace leading_space,
                    std::vector<TokenId>& tokens) const {
  const TokenTrie& trie = shared_.trie;
  if (leading_space == LeadingSpace::kKept || !tokens.empty() || text.empty() ||
      !trie.alphabet().Has(' ')) {
    return trie.Spell(text, tokens);
  }
  // A model starts with the space that is stripped, so it is left out only if that saves a token.
  trie.Spell(" " + std::string(text), tokens);
  if (text.starts_with(' ')) return;
  std::vector<TokenId> bare;
  trie.Spell(text, bare);
  if (bare.size() < tokens.size()) tokens = std::move(bare);
}

absl::StatusOr<std::vector<TokenId>> Binding::Ending(const Position& position,
                                                     LeadingSpace leading_space) {
  const Turn turn(*this);
  if (!ender_) ender_.emplace(*recognizer_);
  const auto [text, specials] = ender_->Find(position.readings, position.tail);
  RETURN_IF_ERROR(recognizer_->budget().status());
  std::vector<TokenId> tokens;
  size_t spelled_size = 0;
  for (const auto& [size_bytes, terminal] : specials) {
    Spell(std::string_view(text).substr(spelled_size, size_bytes - spelled_size), leading_space,
          tokens);
    tokens.push_back(std::ranges::find(special_tokens_, terminal, &SpecialToken::terminal)->token);
    spelled_size = size_bytes;
  }
  Spell(std::string_view(text).substr(spelled_size), leading_space, tokens);
  return tokens;
}

// Each byte that the recognizer takes is a token, so no mask is needed.
absl::StatusOr<bool> Binding::IsFinal(const Position& position, LeadingSpace leading_space) {
  if (leading_space == LeadingSpace::kStripped && shared_.trie.alphabet().Has(' ')) return false;
  const Turn turn(*this);
  const Openings openings = recognizer_->Open(position.readings, position.tail);
  const auto can_stand = [&](const SpecialToken& special) {
    return !recognizer_->StepSpecial(openings, special.terminal).empty();
  };
  return turn.Finish(!HasNextByte(*recognizer_, openings) &&
                     std::ranges::none_of(special_tokens_, can_stand));
}

absl::StatusOr<std::vector<std::string>> Binding::DescribeNext(const Position& position) {
  const Turn turn(*this);
  const Openings openings = recognizer_->Open(position.readings, position.tail);
  std::vector<std::string> phrases =
      DescribeNextText(*recognizer_, position.readings, position.tail);
  for (const SpecialToken& special : special_tokens_) {
    if (recognizer_->StepSpecial(openings, special.terminal).empty()) continue;
    phrases.push_back(grammar_->grammar().NameOf(special.terminal));
  }
  if (position.is_complete) phrases.emplace_back("the end");
  return turn.Finish(std::move(phrases));
}

}  // namespace lockstep::grammar
