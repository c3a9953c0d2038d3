#include "grammar_service/schema/whitespace.h"

#include <utility>

#include "grammar_service/regex/deriver.h"
#include "grammar_service/regex/lowering.h"

namespace lockstep::grammar {
namespace {

constexpr std::string_view kJsonBlanks = " \t\n\r";
constexpr size_t kMaxWhitespacePatternSizeBytes = 256;
constexpr int kMaxPatternRunBytes = 256;  // Each byte is a level of recursion.

// Spells out the runs of blanks that a pattern matches, since completions need a plain term.
class BlankRuns {
 public:
  BlankRuns(TermPool& terms, Budget& budget)
      : terms_(terms), budget_(budget), deriver_(terms, budget) {}

  TermId Of(TermId pattern, int max_size_bytes) {
    if (pattern == kNoText || !budget_.Spend(kJsonBlanks.size())) return kNoText;
    if (const auto known = known_.find({pattern, max_size_bytes}); known != known_.end())
      return known->second;
    TermIds ways = {terms_[pattern].nullable ? kEmptyText : kNoText};
    for (size_t i = 0; i < kJsonBlanks.size() && max_size_bytes > 0; ++i) {
      const std::string_view blank = kJsonBlanks.substr(i, 1);
      const TermId rest = Of(deriver_.Derive(pattern, blank), max_size_bytes - 1);
      ways.push_back(terms_.Concat(terms_.Literal(blank), rest));
    }
    return known_[{pattern, max_size_bytes}] = terms_.Union(ways);
  }

 private:
  TermPool& terms_;
  Budget& budget_;
  Deriver deriver_;
  absl::flat_hash_map<std::pair<TermId, int>, TermId> known_;
};

}  // namespace

absl::StatusOr<TermId> WhitespaceTerm(const CompileOptions& options, TermPool& terms,
                                      Budget& budget) {
  if (options.max_whitespace_bytes < 0) {
    return InvalidArgument("max_whitespace_bytes is {}, and must be 0 or more",
                           options.max_whitespace_bytes);
  }
  if (!options.whitespace_pattern)
    return terms.Repeat(terms.Bytes(ByteSet::Of(kJsonBlanks)), 0, options.max_whitespace_bytes);
  const std::string pattern = WithoutOuterAnchors(*options.whitespace_pattern);
  if (pattern.size() > kMaxWhitespacePatternSizeBytes ||
      options.max_whitespace_bytes > kMaxPatternRunBytes) {
    return InvalidArgument(
        "whitespace_pattern may have up to {} bytes, and max_whitespace_bytes may then be up to {}",
        kMaxWhitespacePatternSizeBytes, kMaxPatternRunBytes);
  }
  RETURN_IF_ERROR(At("whitespace_pattern", CheckUtf8(pattern)));
  const Locator locate = [](size_t) { return "whitespace_pattern"; };
  ASSIGN_OR_RETURN(const Regex regex,
                   ParseRegex(pattern, locate, kMaxWhitespacePatternSizeBytes, budget, Dialect()));
  if (regex.HasLookaround()) return InvalidArgument("whitespace_pattern: it has a lookaround");
  ASSIGN_OR_RETURN(
      const TermId term,
      RegexLowering(RegexLowering::Use::kWholeText, terms, budget).Lower(regex, locate));
  return terms.Union({kEmptyText, BlankRuns(terms, budget).Of(term, options.max_whitespace_bytes)});
}

}  // namespace lockstep::grammar
