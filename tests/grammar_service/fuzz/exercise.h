// What the fuzzer does with one input, and what the tests do again with those that it found.
//
// An input's first byte chooses the kind of constraint and its options. The constraint's text
// follows, and after a zero byte, bytes that choose tokens.

#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "grammar_service/frontend/compile.h"
#include "grammar_service/mask/matcher.h"

namespace lockstep::grammar {

inline constexpr Limits kFuzzLimits = {
    .max_compile_steps = 300'000, .max_schema_alternatives = 100, .max_match_steps = 300'000};

inline std::shared_ptr<const Vocabulary> FuzzVocabulary() {
  std::vector<Vocabulary::Token> tokens;
  tokens.reserve(300);
  for (int byte = 0; byte < 256; ++byte)
    tokens.push_back({std::string(1, static_cast<char>(byte))});
  for (const char* text :
       {"ab", "aa", "a b", "10", "1,1", "{\"", "\":", "\",\"", "\"}", "\"a\"", "[]", "é", "\n  "})
    tokens.push_back({text});
  tokens.push_back({"<end>", TokenKind::kEnd});
  return *Vocabulary::Create(tokens);
}

// Takes the allowed token that `choice` picks, after holding the mask and the ending to Advance.
inline absl::Status ExerciseStep(uint8_t choice, Matcher& matcher) {
  // Calls that a slice cuts short must leave nothing wrong behind.
  matcher.ExchangeSlice({1 + choice * choice / 16});
  matcher.Mask().IgnoreError();
  matcher.ExchangeSlice({1 + choice});
  matcher.Ending().IgnoreError();
  matcher.ExchangeSlice({});

  ASSIGN_OR_RETURN(const auto mask, matcher.Mask());
  std::vector<TokenId> allowed;
  mask->ForEachAllowed([&](TokenId token) { allowed.push_back(token); });
  if (allowed.empty()) return absl::InternalError("a dead end");
  for (TokenId token = choice % 16; token < mask->token_count(); token += token < 256 ? 16 : 1) {
    ASSIGN_OR_RETURN(const bool is_taken, Matcher(matcher).Advance(token));
    if (is_taken != mask->Allows(token)) return absl::InternalError("a wrong mask");
  }
  ASSIGN_OR_RETURN(const Completion ending, matcher.Ending());
  Matcher ended = matcher;
  for (const TokenId token : ending.tokens) RETURN_IF_ERROR(ended.Advance(token).status());
  if (!ended.IsComplete()) return absl::InternalError("a wrong ending");
  return matcher.Advance(mask->Allows(choice) ? choice : allowed[choice % allowed.size()]).status();
}

// An Internal error is a fault. Any other is a refusal.
inline absl::Status Exercise(std::string_view input) {
  constexpr size_t kMaxStepCount = 24;
  constexpr ConstraintKind kKinds[] = {ConstraintKind::kJsonSchema, ConstraintKind::kLark,
                                       ConstraintKind::kGbnf, ConstraintKind::kRegex};
  static const auto kIndex =
      VocabularyIndex::Create(FuzzVocabulary(), {.max_cache_bytes = 8 << 20});
  if (input.empty()) return absl::OkStatus();
  const size_t end = std::min(input.find('\0', 1), input.size());
  ConstraintSource source = {.kind = kKinds[input[0] & 3],
                             .text = std::string(input.substr(1, end - 1))};
  if (source.kind == ConstraintKind::kJsonSchema)
    source.options = {.any_key_order = (input[0] & 4) != 0,
                      .lenient = (input[0] & 8) != 0,
                      .literal_schema = (input[0] & 16) == 0};
  ASSIGN_OR_RETURN(auto compiled, Compile(source, kFuzzLimits));
  ASSIGN_OR_RETURN(Matcher matcher, Matcher::Create(std::move(compiled), kIndex));
  for (const char choice : input.substr(std::min(end + 1, input.size()), kMaxStepCount)) {
    if (!matcher.HasEnded()) RETURN_IF_ERROR(ExerciseStep(choice, matcher));
  }
  return absl::OkStatus();
}

}  // namespace lockstep::grammar
