#include "cli/check.h"

#include <fmt/format.h>

#include <string_view>
#include <vector>

#include "cli/check_batch.h"
#include "cli/constraint_flags.h"
#include "cli/output.h"
#include "common/base/file.h"
#include "common/base/utf8.h"
#include "common/program/process.h"
#include "grammar_service/frontend/compile.h"
#include "grammar_service/grammar/quoting.h"
#include "grammar_service/mask/matcher.h"

namespace lockstep {
namespace {

using grammar::Matcher;

constexpr size_t kMaxTextSizeBytes = size_t{256} << 20;
// Each piece of a text gets a fresh step limit, as each token does in generation.
constexpr size_t kPieceSizeBytes = 64;

std::string Section(std::string_view title, const std::vector<std::string>& lines) {
  return lines.empty() ? "" : fmt::format("{}:\n  {}\n", title, fmt::join(lines, "\n  "));
}

// A JSON Schema compiles to one terminal of a fixed grammar, so that grammar's counts would say
// nothing about it.
std::string Headline(grammar::ConstraintKind kind, const grammar::CompileReport& report) {
  if (kind == grammar::ConstraintKind::kJsonSchema) {
    return fmt::format("compiled {}{}\n", NameOf(kind),
                       report.enforced.empty() ? ": no keyword to enforce" : "");
  }
  return fmt::format("compiled {}: terminals {}, rules {}, parser states {}, conflicts {}\n",
                     NameOf(kind), report.terminal_count, report.rule_count,
                     report.parser_state_count, report.conflict_count);
}

std::string Describe(grammar::ConstraintKind kind, const grammar::CompileReport& report) {
  return Headline(kind, report) + Section("enforced", report.enforced) +
         Section(fmt::format("conflicts, each followed both ways ({} of {})",
                             report.conflicts.size(), report.conflict_count),
                 report.conflicts) +
         Section("relaxed, so that any cut into terminals counts", report.relaxed) +
         Section("allowed here, though Lark's own lexer differs", report.lexer_differences) +
         Section("left out, and so not enforced", report.left_out) +
         Section("ignored as annotations", report.ignored);
}

// Each byte is a token, and the special tokens that the grammar names exist.
absl::StatusOr<Matcher> MatcherOfBytes(
    const std::shared_ptr<const grammar::CompiledGrammar>& compiled,
    const grammar::Limits& limits) {
  std::vector<Vocabulary::Token> tokens;
  tokens.reserve(256);
  for (int byte = 0; byte < 256; ++byte)
    tokens.push_back({std::string(1, static_cast<char>(byte))});
  for (const grammar::Terminal& terminal : compiled->grammar().terminals) {
    if (terminal.kind != grammar::Terminal::Kind::kSpecialToken) continue;
    tokens.push_back({terminal.name, TokenKind::kSpecial});
  }
  ASSIGN_OR_RETURN(auto vocabulary, Vocabulary::Create(tokens));
  return Matcher::Create(compiled, grammar::VocabularyIndex::Create(std::move(vocabulary), limits));
}

// Consumes the longest prefix of the text that the constraint allows, and returns its length.
absl::StatusOr<size_t> TakeLongestPrefix(std::string_view text, Matcher& matcher) {
  for (size_t at = 0; at < text.size(); at += kPieceSizeBytes) {
    const std::string_view piece = text.substr(at, kPieceSizeBytes);
    ASSIGN_OR_RETURN(const size_t size_bytes, matcher.AdvanceBytes(piece));
    if (size_bytes == piece.size()) continue;
    RETURN_IF_ERROR(matcher.AdvanceBytes(piece.substr(0, size_bytes)).status());
    return at + size_bytes;
  }
  return text.size();
}

// Prints the verdict, and returns the exit status.
absl::StatusOr<int> JudgeText(std::string_view text, Matcher matcher) {
  ASSIGN_OR_RETURN(const size_t at, TakeLongestPrefix(text, matcher));
  if (at == text.size() && matcher.IsComplete()) {
    RETURN_IF_ERROR(Print("complete\n"));
    return kExitDone;
  }
  ASSIGN_OR_RETURN(const std::string expected, matcher.DescribeExpected());
  const std::string_view rest = text.substr(at);
  const std::string found =
      rest.empty() ? "the end" : grammar::QuoteBytes(rest.substr(0, DecodeUtf8(rest).size_bytes));
  RETURN_IF_ERROR(Print(fmt::format("{} at byte {} ({}): found {}; expected {}\n",
                                    rest.empty() ? "incomplete" : "rejected", at,
                                    LineAndColumn(text, at), found, expected)));
  return kExitFailed;
}

absl::StatusOr<int> CheckConstraint(const CheckOptions& options) {
  ASSIGN_OR_RETURN(const auto compiled, At(options.constraint_place,
                                           grammar::Compile(*options.constraint, options.limits)));
  std::optional<std::string> text;
  if (!options.text_file.empty()) {
    ASSIGN_OR_RETURN(text, ReadTextFile(PathOf(options.text_file), kMaxTextSizeBytes));
  }
  RETURN_IF_ERROR(Print(Describe(options.constraint->kind, compiled->report())));
  if (!text) return kExitDone;
  ASSIGN_OR_RETURN(Matcher matcher, MatcherOfBytes(compiled, options.limits));
  return JudgeText(*text, std::move(matcher));
}

}  // namespace

int RunCheck(const CheckOptions& options) {
  if (!options.constraint) return Conclude(CheckBatch(options));
  const absl::StatusOr<int> exit_status = CheckConstraint(options);
  if (exit_status.ok()) return *exit_status;
  // Input past a limit is bad input, and must not pass for a rejected text.
  const bool is_past_limit = absl::IsResourceExhausted(exit_status.status());
  return Conclude(is_past_limit ? InvalidArgument("{}", Message(exit_status.status()))
                                : exit_status.status());
}

}  // namespace lockstep
