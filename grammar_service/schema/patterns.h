// Turns `pattern` and `format` into terms over a string's decoded text. Not thread-safe.

#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "grammar_service/grammar/limits.h"
#include "grammar_service/regex/lowering.h"

namespace lockstep::grammar {

class Patterns {
 public:
  // All must outlive this object.
  Patterns(RustSyntax rust, const Limits& limits, TermPool& terms, Budget& budget)
      : rust_(rust),
        limits_(limits),
        terms_(terms),
        budget_(budget),
        lowering_(RegexLowering::Use::kWholeText, terms, budget) {}

  // Returns a term for the texts that contain a match, since `pattern` is not anchored.
  absl::StatusOr<TermId> Search(std::string_view pattern);
  // Returns a term for whole matches. It is only for built-in patterns, which are known to be
  // valid.
  TermId Whole(std::string_view pattern) {
    return Read(fmt::format("^(?:{})$", pattern)).value_or(kNoText);
  }

  TermPool& terms() { return terms_; }

 private:
  absl::StatusOr<TermId> Read(std::string_view pattern);
  absl::StatusOr<TermId> Lower(Regex regex, const Locator& locate);

  RustSyntax rust_;
  const Limits& limits_;
  TermPool& terms_;
  Budget& budget_;
  RegexLowering lowering_;
  std::map<std::string, TermId, std::less<>> known_;
  std::set<TermId> cost_checked_;
};

}  // namespace lockstep::grammar
