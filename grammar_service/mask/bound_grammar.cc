#include "grammar_service/mask/bound_grammar.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "grammar_service/mask/expectation.h"
#include "grammar_service/mask/mask_union.h"
#include "grammar_service/parser/token_limits.h"

namespace lockstep::grammar {
namespace {

// What the containers of an automaton hold while they are empty.
constexpr size_t kEmptySizeBytes = 16 << 10;
// Copying or hashing this many tokens of a mask takes about a step.
constexpr int kTokensPerStep = 2048;
// Setting this many bits takes about as long as copying a mask.
constexpr size_t kMaxListedTokenCount = 512;

// Outside the grammar, the delimiter of strings is a control token and no text.
std::string UpToDelimiter(const std::string& text) {
  return text.substr(0, text.find(kStringDelimiterByte));
}

}  // namespace

void FoundMask::WriteTo(std::span<uint32_t> words) const {
  if (mask == nullptr) {
    std::memset(words.data(), 0, words.size_bytes());
  } else {
    std::memcpy(words.data(), mask->words().data(), words.size_bytes());
  }
  for (const TokenId token : tokens) words[token / 32] |= 1U << token % 32;
}

BoundGrammar::BoundGrammar(const VocabularyTables& tables, std::unique_ptr<Recognizer> recognizer)
    : tables_(tables),
      token_count_(tables.vocabulary->token_count()),
      recognizer_(std::move(recognizer)),
      builder_(*recognizer_, tables),
      memo_(*recognizer_),
      tokenizer_(tables.trie) {}

absl::StatusOr<std::unique_ptr<BoundGrammar>> BoundGrammar::Create(const CompiledGrammar& grammar,
                                                                   const VocabularyTables& tables,
                                                                   int64_t step_count) {
  ASSIGN_OR_RETURN(auto recognizer,
                   Recognizer::Create(grammar, tables.trie.alphabet(), step_count));
  std::unique_ptr<BoundGrammar> bound(new BoundGrammar(tables, std::move(recognizer)));
  RETURN_IF_ERROR(bound->FindSpecialTokens());
  return bound;
}

absl::Status BoundGrammar::FindSpecialTokens() {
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

size_t BoundGrammar::size_bytes() const {
  return kEmptySizeBytes + recognizer_->budget().size_bytes() + recognizer_->cache_size_bytes() +
         builder_.size_bytes() + tokenizer_.size_bytes();
}

void BoundGrammar::BeginCall(bool reads_cache) { builder_.set_reads_cache(reads_cache); }

Work BoundGrammar::EndCall() {
  recognizer_->shifter().ClearCache();
  recognizer_->TrimCache();
  return std::exchange(cached_work_, {});
}

ParseState BoundGrammar::MakeState(ParserConfigs configs, std::string tail) {
  int32_t needed_size = 0;
  for (const ParserConfig& config : configs) needed_size = std::max(needed_size, config.size_bytes);
  tail.erase(0, tail.size() - needed_size);
  const auto may_end = [&](const ParserConfig& config) {
    return !config.is_framed() || !recognizer_->automaton().lexer.ends(config.lexeme).empty();
  };
  const bool is_complete = std::ranges::any_of(configs, may_end) &&
                           recognizer_->IsComplete(recognizer_->FindContinuations(configs, tail));
  return {std::move(configs), std::move(tail), is_complete};
}

ParseState BoundGrammar::AdvanceBytes(const ParseState& state, std::string_view bytes,
                                      size_t& size_bytes) {
  ParserConfigs configs = state.configs;
  std::string tail = state.tail;
  size_bytes = recognizer_->Read(bytes, configs, tail);
  return MakeState(std::move(configs), std::move(tail));
}

ParseState BoundGrammar::EndToken(ParseState state) {
  if (!recognizer_->grammar().has_token_limits) return state;
  return MakeState(CountToken(*recognizer_, state.configs), std::move(state.tail));
}

ParseState BoundGrammar::AdvanceSpecial(const ParseState& state, TokenId token) {
  const Continuations continuations = recognizer_->FindContinuations(state.configs, state.tail);
  ParserConfigs configs;
  for (const SpecialToken& special : special_tokens_) {
    if (special.token != token) continue;
    const ParserConfigs more = recognizer_->StepSpecial(continuations, special.terminal);
    configs.insert(configs.end(), more.begin(), more.end());
  }
  return MakeState(std::move(configs), "");
}

bool BoundGrammar::CanRead(const ParseState& state, std::string_view bytes) {
  ParserConfigs configs = state.configs;
  std::string tail = state.tail;
  recognizer_->BeginTrial();
  const bool can_read = recognizer_->Read(bytes, configs, tail) == bytes.size();
  recognizer_->EndTrial();
  return can_read;
}

std::shared_ptr<const TokenMask> BoundGrammar::Mask(const ParseState& state,
                                                    LeadingSpace leading_space) {
  if (leading_space == LeadingSpace::kStripped) return StrippedMask(state);
  return UnionOfMasks(state, recognizer_->EndKnownLexemes(state.configs, state.tail));
}

FoundMask BoundGrammar::MaskToWrite(const ParseState& state, LeadingSpace leading_space) {
  if (leading_space == LeadingSpace::kStripped) return {StrippedMask(state)};
  const ParserConfigs configs = recognizer_->EndKnownLexemes(state.configs, state.tail);
  if (configs.size() != 1) return {UnionOfMasks(state, configs)};
  FoundMask found = FindMask(configs[0], Form::kBaseAndTokens);
  if (found.unverified.empty()) return found;
  return {Verify(state, std::move(found.mask), found.unverified)};
}

std::shared_ptr<const TokenMask> BoundGrammar::UnionOfMasks(const ParseState& state,
                                                            const ParserConfigs& configs) {
  if (configs.size() == 1) return MaskOf(state, configs[0]);
  TokenMask mask(token_count_);
  for (const ParserConfig& config : configs) {
    const std::shared_ptr<const TokenMask> part = MaskOf(state, config);
    if (!budget().Spend(token_count_ / kTokensPerStep)) return nullptr;
    AllowAll(*part, mask);
  }
  return Intern(std::move(mask));
}

// The first mask when a leading space is stripped. Tokens that start with a space form one subtree
// of the trie, which is walked from the empty text. Other tokens are treated as usual.
std::shared_ptr<const TokenMask> BoundGrammar::StrippedMask(const ParseState& first) {
  const std::shared_ptr<const TokenMask> unstripped = Mask(first, LeadingSpace::kKept);
  if (budget().spent()) return nullptr;
  if (auto known = stripped_first_mask_.mask.lock()) {
    cached_work_ += stripped_first_mask_.cached_work;
    return known;
  }
  const TokenTrie& trie = tables_.trie;
  MaskParts parts;
  if (const std::optional<TokenTrie::NodeId> space = trie.Child(TokenTrie::kRoot, ' ')) {
    parts = builder_.Build(recognizer_->FindContinuations(first.configs), *space);
    parts.tokens.push_back(trie[*space].token);
  } else {
    // Without a token for the space alone, the trie holds no token that has a space.
    parts.tokens = parts.unverified = trie.spaced_tokens();
  }
  TokenMask mask = *unstripped;
  for (const TokenId token : trie.spaced_tokens()) mask.Forbid(token);
  AllowAll(parts.Join(token_count_), mask);
  for (const TokenId token : parts.unverified) {
    if (!CanRead(first, tables_.vocabulary->bytes(token).substr(1))) mask.Forbid(token);
  }
  budget().Allocate(sizeof(stripped_first_mask_));
  if (budget().spent()) return nullptr;
  trie.CopyToDuplicates(mask);
  std::shared_ptr<const TokenMask> interned = Intern(std::move(mask));
  stripped_first_mask_ = {.mask = interned, .cached_work = parts.cached_work};
  cached_work_ += parts.cached_work;
  return interned;
}

std::shared_ptr<const TokenMask> BoundGrammar::MaskOf(const ParseState& state,
                                                      const ParserConfig& config) {
  FoundMask found = FindMask(config, Form::kWhole);
  return Verify(state, std::move(found.mask), found.unverified);
}

FoundMask BoundGrammar::FindMask(const ParserConfig& config, Form form) {
  const ParserConfig key = ClampCounts(config, tables_.trie, recognizer_->automaton());
  if (budget().spent()) return {};
  const Fingerprint lexeme =
      Fingerprinter().Add(key.lexeme, key.scanner, key.stack->layout, form).Finish();
  const CachedMask* known = memo_.Find(lexeme, key.stack);
  const bool is_repeat = std::exchange(last_hit_, known) == known;
  if (!is_repeat) repeated_mask_ = nullptr;
  auto mask = repeated_mask_ == nullptr && known != nullptr ? known->mask.lock() : repeated_mask_;
  if (known != nullptr && (mask != nullptr || !known->has_mask)) {
    if (is_repeat && mask != nullptr && repeated_mask_ == nullptr)
      repeated_mask_ = {std::make_shared<decltype(mask)>(mask), mask.get()};
    cached_work_ += known->cached_work;
    return {std::move(mask), known->tokens, known->unverified};
  }
  last_hit_ = nullptr;  // Adding to the memo may free it.
  recognizer_->shifter().ClearCache();
  MaskParts parts = BuildParts(key);
  if (budget().spent()) return {};
  cached_work_ += parts.cached_work;
  CachedMask cached = {.unverified = parts.unverified, .cached_work = parts.cached_work};
  if (form == Form::kBaseAndTokens && parts.unverified.empty() &&
      parts.tokens.size() <= kMaxListedTokenCount) {
    cached.tokens = parts.tokens;
    parts.tokens.clear();
    tables_.trie.AddDuplicates(cached.tokens);
    cached.has_mask = !parts.groups.empty();
  }
  if (cached.has_mask) cached.mask = mask = Intern(parts);
  const size_t size_bytes = sizeof(TokenId) * (cached.tokens.capacity() + cached.unverified.size());
  known =
      memo_.Add(lexeme, key.stack, recognizer_->shifter().lowest_height_read(), cached, size_bytes);
  if (known == nullptr) known = &(unkept_mask_ = std::move(cached));
  return {std::move(mask), known->tokens, known->unverified};
}

MaskParts BoundGrammar::BuildParts(const ParserConfig& config) {
  const Continuations continuations = recognizer_->FindContinuations({config});
  MaskParts parts = builder_.Build(continuations);
  for (const auto& [token, terminal] : special_tokens_) {
    if (!recognizer_->StepSpecial(continuations, terminal).empty()) parts.tokens.push_back(token);
  }
  if (recognizer_->IsComplete(continuations)) {
    for (const TokenId token : tables_.vocabulary->end_tokens()) parts.tokens.push_back(token);
  }
  const int64_t dense_count =
      std::ranges::count_if(parts.groups, [](auto& group) { return group->dense.has_value(); });
  budget().Spend(parts.groups.size() + (1 + dense_count) * (token_count_ / kTokensPerStep));
  return parts;
}

std::shared_ptr<const TokenMask> BoundGrammar::Verify(const ParseState& state,
                                                      std::shared_ptr<const TokenMask> mask,
                                                      std::span<const TokenId> unverified) {
  std::optional<TokenMask> fewer;
  for (const TokenId token : unverified) {
    if (CanRead(state, BytesForGrammars(*tables_.vocabulary, token))) continue;
    if (budget().spent()) return nullptr;
    if (!fewer) fewer = *mask;
    fewer->Forbid(token);
  }
  if (!fewer) return mask;
  tables_.trie.CopyToDuplicates(*fewer);
  return Intern(*std::move(fewer));
}

std::shared_ptr<const TokenMask> BoundGrammar::Intern(TokenMask mask) {
  const std::span<const std::byte> bytes = std::as_bytes(mask.words());
  const Fingerprint key = Fingerprint::Of(bytes);
  if (auto known = tables_.masks.Find(key)) return known;
  return tables_.masks.Add(key, std::make_shared<TokenMask>(std::move(mask)), bytes.size());
}

std::shared_ptr<const TokenMask> BoundGrammar::Intern(const MaskParts& parts) {
  const Fingerprint key = parts.Identify();
  if (auto known = tables_.masks.Find(key)) return known;
  const auto mask = std::make_shared<TokenMask>(parts.Join(token_count_));
  tables_.trie.CopyToDuplicates(*mask);
  return tables_.masks.Add(key, mask, mask->words().size_bytes());
}

std::string BoundGrammar::ForcedBytes(const ParseState& state) {
  return UpToDelimiter(
      FindForcedBytes(*recognizer_, state.configs, state.tail, kMaxForcedSizeBytes));
}

void BoundGrammar::Tokenize(std::string_view text, LeadingSpace leading_space,
                            std::vector<TokenId>& tokens) {
  if (leading_space == LeadingSpace::kKept || !tokens.empty() || text.empty() ||
      !tables_.trie.alphabet().Has(' ')) {
    return tokenizer_.Tokenize(text, tokens);
  }
  // A model normally starts with the stripped space, so it is omitted only if that saves a token.
  tokenizer_.Tokenize(" " + std::string(text), tokens);
  if (text.starts_with(' ')) return;
  std::vector<TokenId> bare;
  tokenizer_.Tokenize(text, bare);
  if (bare.size() < tokens.size()) tokens = std::move(bare);
}

Completion BoundGrammar::Ending(const ParseState& state, LeadingSpace leading_space) {
  grammar::Ending ending;
  if (!state.is_complete && !state.configs.empty())
    ending = completion_finder().Find(state.configs, state.tail);
  if (budget().spent()) return {};
  const std::string_view text = ending.text;
  Completion completion;
  size_t tokenized_size = 0;
  for (const auto& [size_bytes, terminal] : ending.specials) {
    Tokenize(text.substr(tokenized_size, size_bytes - tokenized_size), leading_space,
             completion.tokens);
    completion.tokens.push_back(
        std::ranges::find(special_tokens_, terminal, &SpecialToken::terminal)->token);
    tokenized_size = size_bytes;
  }
  Tokenize(text.substr(tokenized_size), leading_space, completion.tokens);
  const bool may_take_space = completion.tokens.empty() && tables_.trie.alphabet().Has(' ') &&
                              leading_space == LeadingSpace::kStripped;
  completion.is_final = !may_take_space && IsFinalAfter(state, ending);
  return completion;
}

// Of a schema's values, only a number can be extended once it is complete. After any other value,
// what may follow depends only on the stack below it, so the answer is cached by that stack.
bool BoundGrammar::IsFinalAfter(const ParseState& state, const grammar::Ending& ending) {
  const size_t value_size = ending.value_size_bytes;
  if (value_size == 0 || state.configs.size() > 1 || !state.configs[0].is_framed() ||
      absl::ascii_isdigit(ending.text[value_size - 1])) {
    return FollowToFinal(state, ending);
  }
  const ParserConfig& config = state.configs[0];
  Fingerprinter fingerprinter;
  fingerprinter.Add(config.scanner, recognizer_->shifter().BelowFrames(config.stack)->fingerprint,
                    Fingerprint::Of(std::as_bytes(std::span(ending.text).subspan(value_size))));
  for (const auto& [size_bytes, terminal] : ending.specials)
    fingerprinter.Add(size_bytes - value_size, terminal);
  const Fingerprint key = fingerprinter.Finish();
  if (const auto known = is_final_after_value_.find(key); known != is_final_after_value_.end())
    return known->second;
  const bool is_final = FollowToFinal(state, ending);
  budget().Allocate(2 * sizeof(key));
  if (!budget().spent()) is_final_after_value_[key] = is_final;
  return is_final;
}

// Every byte that the recognizer accepts is also a token, so checking bytes is enough.
bool BoundGrammar::FollowToFinal(ParseState state, const grammar::Ending& ending) {
  const std::string_view text = ending.text;
  size_t at = 0;
  for (const auto& [size_bytes, terminal] : ending.specials) {
    recognizer_->Read(text.substr(at, size_bytes - at), state.configs, state.tail);
    state = AdvanceSpecial(
        state, std::ranges::find(special_tokens_, terminal, &SpecialToken::terminal)->token);
    at = size_bytes;
  }
  recognizer_->Read(text.substr(at), state.configs, state.tail);
  const Continuations continuations = recognizer_->FindContinuations(state.configs, state.tail);
  const auto can_stand = [&](const SpecialToken& special) {
    return !recognizer_->StepSpecial(continuations, special.terminal).empty();
  };
  return !HasNextByte(*recognizer_, continuations) &&
         std::ranges::none_of(special_tokens_, can_stand);
}

std::string BoundGrammar::EndingStart(const ParseState& state) {
  if (state.is_complete || state.configs.empty()) return "";
  return UpToDelimiter(
      completion_finder().FindStart(state.configs, state.tail, kMaxEndingStartSizeBytes));
}

std::vector<std::string> BoundGrammar::DescribeNext(const ParseState& state) {
  const Continuations continuations = recognizer_->FindContinuations(state.configs, state.tail);
  std::vector<std::string> phrases = DescribeNextText(*recognizer_, state.configs, state.tail);
  for (const SpecialToken& special : special_tokens_) {
    if (recognizer_->StepSpecial(continuations, special.terminal).empty()) continue;
    phrases.push_back(recognizer_->grammar().NameOf(special.terminal));
  }
  if (state.is_complete) phrases.emplace_back("the end");
  return phrases;
}

}  // namespace lockstep::grammar
