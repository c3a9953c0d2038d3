#include "grammar_service/regex/mask_cost.h"

#include <algorithm>
#include <random>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "common/base/utf8.h"
#include "grammar_service/regex/deriver.h"
#include "grammar_service/regex/importer.h"
#include "grammar_service/regex/shortest.h"

namespace lockstep::grammar {
namespace {

constexpr int kTextCount = 8;
constexpr int kTextSizeBytes = 400;
constexpr int kTriedByteCount = 3;
// For a plain term with fewer partial matches open than this, two texts are enough.
constexpr int kManyWays = 4;
constexpr int kMaxWayCount = 1'000'000;
// Below this many steps for a byte, no tokens are tried.
constexpr int64_t kCostlyByteStepCount = 200;
constexpr int kTokenCount = 1500;
// The probe gets 1/40 of each limit, which allows for a vocabulary of 200,000 tokens.
constexpr int64_t kPartsPerLimit = 40;
// The probe may do this much, however low the limits are set.
constexpr Work kMinWork = {500'000, 1 << 20};

class MaskCostProbe {
 public:
  MaskCostProbe(const TermPool& source, Work allowed, Budget& whole)
      : allowed_(allowed), whole_(whole), importer_(source, terms_) {}

  // Returns false if the probe ran out of its share of the limits.
  bool Run(TermId source_term) {
    const TermId start = importer_(source_term);
    for (int i = 0; i < kTextCount; ++i) {
      if (i == 2 && terms_[start].is_plain && widest_.first < kManyWays) break;
      if (!InOwnBudget([&] { WriteText(start); })) return false;
    }
    if (costliest_.first < kCostlyByteStepCount) return true;
    for (const TermId term : {start, costliest_.second, widest_.second}) {
      if (!terms_[term].is_plain && !InOwnBudget([&] { search_.Find(term); })) return false;
    }
    return InOwnBudget([&] { TryTokens(costliest_.second); }) &&
           InOwnBudget([&] { TryTokens(widest_.second); });
  }

 private:
  // A score, and the term that had it.
  using Record = std::pair<int64_t, TermId>;

  template <typename Job>
  bool InOwnBudget(Job job) {
    budget_.Renew(allowed_);
    job();
    return whole_.Spend(budget_.used().step_count) && !budget_.spent();
  }

  int CountWays(TermId id) {
    const Term& term = terms_[id];
    if (term.kind != TermKind::kUnion && term.kind != TermKind::kAnd && term.kind != TermKind::kNot)
      return term.largest_count > 1 ? 1 : 0;
    if (const auto known = way_counts_.find(id); known != way_counts_.end()) return known->second;
    int count = 0;
    for (const TermId part : term.parts) count = std::min(count + CountWays(part), kMaxWayCount);
    return way_counts_[id] = count;
  }

  // Returns the derivative, or kNoText if it matches nothing.
  TermId After(TermId term, uint8_t byte) {
    const TermId next = deriver_.Derive(term, byte);
    return deriver_.IsEmpty(next) ? kNoText : next;
  }

  // Generates one text. It stops well before the budget ends, so only a single very costly byte can
  // exhaust the budget.
  void WriteText(TermId term) {
    const auto has_room = [&] {
      return budget_.used().FitsIn({allowed_.step_count / 5, allowed_.size_bytes / 3});
    };
    for (int size = 0; size < kTextSizeBytes && term != kNoText && has_room(); ++size) {
      const ByteSet ascii = terms_[term].first & ByteSet::Range(0, 0x7F);
      const auto bytes = terms_.Representatives(ascii.empty() ? terms_[term].first : ascii);
      const int64_t steps_left = budget_.steps_left();
      const size_t first = random_();
      Record best = {-1, kNoText};
      int tried_count = 0;
      for (size_t i = 0; i < bytes.size() && tried_count < kTriedByteCount; ++i) {
        const TermId next = After(term, bytes[(first + i) % bytes.size()]);
        if (next == kNoText) continue;
        ++tried_count;
        if (CountWays(next) > best.first) best = {CountWays(next), next};
      }
      const int64_t step_count = (steps_left - budget_.steps_left()) / std::max(tried_count, 1);
      // The first byte is not scored, because it includes one-time setup costs.
      if (size > 0) costliest_ = std::max(costliest_, Record(step_count, term));
      widest_ = std::max(widest_, best);
      term = best.second;
    }
  }

  // Returns a synthetic token: a word, a run of printable ASCII, or a word in another script.
  std::string MakeToken() {
    constexpr std::pair<char32_t, char32_t> kAlphabets[] = {
        {'a', 'z'}, {'a', 'z'}, {'a', 'z'}, {' ', '~'}, {' ', '~'}, {0xC0, 0x6FF}, {0x900, 0x5000}};
    const auto [first, last] = kAlphabets[random_() % std::size(kAlphabets)];
    std::string token = random_() % 2 == 0 ? " " : "";
    for (size_t count = 1 + random_() % 10; count > 0; --count)
      AppendUtf8(first + random_() % (last - first + 1), token);
    return token;
  }

  void TryTokens(TermId start) {
    for (int i = 0; i < kTokenCount && !budget_.spent(); ++i) {
      TermId term = start;
      // A real vocabulary has many tokens within any narrow class, so a rejected ASCII byte is
      // skipped and the token goes on.
      for (const char byte : MakeToken()) {
        const TermId next = After(term, byte);
        if (next != kNoText || static_cast<uint8_t>(byte) >= 0x80) term = next;
      }
    }
  }

  const Work allowed_;
  Budget& whole_;
  Budget budget_{{"", kUnbounded}, {"", kUnbounded}};
  TermPool terms_{budget_};
  Importer importer_;
  Deriver deriver_{terms_, budget_};
  TextSearch search_{terms_, deriver_, budget_};
  absl::flat_hash_map<TermId, int> way_counts_;
  std::minstd_rand random_{1};
  Record costliest_ = {0, kNoText};
  Record widest_ = {0, kNoText};
};

}  // namespace

absl::Status CheckMaskCost(TermId term, const TermPool& terms, Work limits, Budget& budget) {
  if (terms[term].largest_count < 2 || terms.is_reading_version_1()) return absl::OkStatus();
  const Work allowed = {std::max(limits.step_count / kPartsPerLimit, kMinWork.step_count),
                        std::max(limits.size_bytes / kPartsPerLimit, kMinWork.size_bytes)};
  if (MaskCostProbe(terms, allowed, budget).Run(term) || budget.spent()) return budget.status();
  return ResourceExhausted(
      "a pattern's counted repeats overlap in so many ways that its masks would pass the limit of "
      "{} steps (max_match_steps) or {} bytes (max_lexer_bytes); use smaller counts, or put a "
      "character between the repeats that neither takes",
      limits.step_count, limits.size_bytes);
}

}  // namespace lockstep::grammar
