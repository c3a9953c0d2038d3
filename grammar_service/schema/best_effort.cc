#include "grammar_service/schema/best_effort.h"

#include <algorithm>
#include <utility>

#include "grammar_service/schema/keywords.h"
#include "grammar_service/schema/references.h"

namespace lockstep::grammar {
namespace {

// After this many attempts that ran out of their budget, only the outline is tried.
constexpr int kMaxCostlyAttemptCount = 3;
constexpr int64_t kMinAttemptStepCount = 500;

// Returns half of what is left above a reserve. The small minimum lets very many costly schemas
// each still get something.
int64_t ShareOf(int64_t left, int64_t limit) {
  return std::max((left - limit / 4) / 2, left / 500);
}

class BestEffortCompiler {
 public:
  BestEffortCompiler(const SchemaDocument& document, const AttemptOptions& options,
                     const Limits& limits, Budget& budget)
      : document_(document),
        options_(options),
        limits_(limits),
        budget_(budget),
        steps_left_(ShareOf(budget.steps_left(), limits.max_compile_steps)) {}

  // After a failure, the attempt's error says why nothing is enforced.
  Attempt Run() {
    while (true) {
      Attempt attempt = Try();
      if (attempt.has_succeeded()) return Restore(std::move(attempt));
      const bool has_changed = attempt.error.ok() ? Refuse(attempt) : Blame(attempt);
      if (!has_changed || !CanTry()) {
        if (attempt.error.ok()) attempt.error = InvalidArgument("{}", attempt.refusals[0].why);
        return attempt;
      }
    }
  }

 private:
  bool CanTry() const { return steps_left_ >= 2 * kMinAttemptStepCount && !budget_.spent(); }

  // Puts back each keyword that was blamed along with others and does no harm.
  Attempt Restore(Attempt best) {
    for (size_t i = 0; blamed_.size() > 1 && i < blamed_.size() && CanTry(); ++i) {
      std::vector<Refusal> before = refused_;
      std::erase_if(refused_, [&](const Refusal& one) { return one.pointer == blamed_[i]; });
      if (Attempt attempt = Try(); attempt.has_succeeded()) {
        best = std::move(attempt);
      } else {
        refused_ = std::move(before);
      }
    }
    budget_.Allocate(form_size_bytes_);
    return best;
  }

  Attempt Try() {
    const int64_t step_count = steps_left_ / 2;
    const int64_t size_bytes =
        ShareOf(limits_.max_lexer_bytes - budget_.size_bytes(), limits_.max_lexer_bytes);
    Budget own({"this schema's share of max_compile_steps", step_count},
               {"this schema's share of max_lexer_bytes", size_bytes});
    Attempt attempt = TryNormalForm(document_, refused_, options_, limits_, own);
    const int64_t spent_count = step_count - std::max<int64_t>(own.steps_left(), 0);
    steps_left_ -= spent_count;
    budget_.Spend(spent_count);
    if (attempt.has_succeeded()) form_size_bytes_ = own.size_bytes();
    costly_count_ += own.spent() ? 1 : 0;
    return attempt;
  }

  int64_t CountOf(const std::string& pointer) const {
    return std::ranges::count(refused_, pointer, &Refusal::pointer);
  }

  // Returns false if it was left out before.
  bool LeaveOut(const std::string& pointer, const std::string& why) {
    const int64_t count = CountOf(pointer);
    if (count >= 2) return false;
    refused_.insert(refused_.end(), 2 - count, {pointer, why});
    blamed_.push_back(pointer);
    return true;
  }

  bool Refuse(const Attempt& attempt) {
    const Refusal& first = attempt.refusals[0];
    if (CountOf(first.pointer) >= 2) return Simplify(document_.Root(), first.why);
    refused_.insert(refused_.end(), attempt.refusals.begin(), attempt.refusals.end());
    return true;
  }

  bool Blame(const Attempt& attempt) {
    if (costly_count_ >= kMaxCostlyAttemptCount && !std::exchange(options_.reader.is_outline, true))
      return true;
    std::string why(Message(attempt.error));
    if (why.starts_with('#')) why.erase(0, why.find(": ") + 2);
    if (attempt.error_pointer.starts_with("#/")) {
      const absl::StatusOr<SchemaLocation> location =
          Follow(document_.Root(), attempt.error_pointer.substr(1));
      if (location.ok() && (Simplify(*location, why) || LeaveOut(location->pointer, why)))
        return true;
    }
    return Simplify(document_.Root(), why);
  }

  // Leaves out the next keywords of a schema. Returns false if only its structure is left.
  bool Simplify(const SchemaLocation& schema, const std::string& why) {
    const json::object* keywords = schema.value->if_object();
    if (keywords == nullptr) return false;
    bool has_changed = false;
    for (const auto& member : *keywords) {
      if (IsKnownKeyword(member.key()) && Asserts(member.key()) && !GivesStructure(member.key()))
        has_changed |= LeaveOut(schema.Inside(member.key(), member.value()).pointer, why);
    }
    return has_changed ||
           (keywords->contains("required") && LeaveOut(schema.pointer + "/required", why));
  }

  const SchemaDocument& document_;
  AttemptOptions options_;
  const Limits& limits_;
  Budget& budget_;
  int64_t steps_left_;
  int costly_count_ = 0;
  int64_t form_size_bytes_ = 0;  // Of the last attempt that succeeded.
  std::vector<Refusal> refused_;
  std::vector<std::string> blamed_;  // The pointers among them that are only suspected.
};

}  // namespace

Attempt TryBestEffort(const absl::StatusOr<SchemaDocument>& document, const AttemptOptions& options,
                      const Limits& limits, Budget& budget) {
  Attempt attempt = document.ok() ? BestEffortCompiler(*document, options, limits, budget).Run()
                                  : Attempt{.error = document.status()};
  if (attempt.has_succeeded()) return attempt;
  const absl::StatusOr<SchemaDocument> any_object =
      SchemaDocument::Parse(R"({"type": "object"})", kDefaultMaxJsonDepth);
  Attempt last = TryNormalForm(*any_object, {}, options, limits, budget);
  last.report.left_out = {fmt::format("#: any object is allowed: {}", Message(attempt.error))};
  return last;
}

}  // namespace lockstep::grammar
