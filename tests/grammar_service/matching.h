// Short ways to write a constraint and to judge a text by it.

#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "grammar_service/frontend/compile.h"
#include "grammar_service/mask/matcher.h"
#include "tests/support/status_matchers.h"

namespace lockstep::grammar {

inline ConstraintSource Lark(std::string text) { return {ConstraintKind::kLark, std::move(text)}; }
inline ConstraintSource Pattern(std::string text) {
  return {ConstraintKind::kRegex, std::move(text)};
}
inline ConstraintSource Schema(std::string text, CompileOptions options = {}) {
  return {
      .kind = ConstraintKind::kJsonSchema, .text = std::move(text), .options = std::move(options)};
}

inline std::string Times(int count, std::string_view text) {
  std::string repeated;
  for (int i = 0; i < count; ++i) repeated += text;
  return repeated;
}

// Tokens in angle brackets are special, and those in two of them end the output.
inline std::shared_ptr<const Vocabulary> VocabularyOf(const std::vector<std::string>& texts) {
  std::vector<Vocabulary::Token> tokens;
  for (const std::string& text : texts) {
    const bool is_control = text.size() > 2 && text.starts_with('<');
    tokens.push_back({text, text.starts_with("<<") ? TokenKind::kEnd
                            : is_control           ? TokenKind::kSpecial
                                                   : TokenKind::kText});
  }
  return *Vocabulary::Create(tokens);
}

inline std::vector<TokenId> Allowed(const Matcher& matcher) {
  std::vector<TokenId> tokens;
  matcher.Mask().value()->ForEachAllowed([&](TokenId token) { tokens.push_back(token); });
  return tokens;
}

inline absl::StatusOr<Matcher> MatcherOf(
    const ConstraintSource& source,
    std::shared_ptr<const Vocabulary> vocabulary = Vocabulary::OfBytes(),
    const Limits& limits = {}) {
  ASSIGN_OR_RETURN(auto compiled, Compile(source, limits));
  return Matcher::Create(std::move(compiled),
                         VocabularyIndex::Create(std::move(vocabulary), limits));
}

// "complete", "prefix", "rejected" or an error's message.
inline std::string Verdict(const ConstraintSource& source, std::string_view text,
                           const Limits& limits = {}) {
  absl::StatusOr<Matcher> matcher = MatcherOf(source, Vocabulary::OfBytes(), limits);
  if (!matcher.ok()) return ErrorOf(matcher);
  const absl::StatusOr<size_t> size_bytes = matcher->AdvanceBytes(text);
  if (!size_bytes.ok()) return ErrorOf(size_bytes);
  if (*size_bytes < text.size()) return "rejected";
  return matcher->IsComplete() ? "complete" : "prefix";
}

}  // namespace lockstep::grammar
