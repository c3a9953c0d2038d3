#include "grammar_service/regex/runs.h"

#include <algorithm>

#include "grammar_service/regex/machine.h"

namespace lockstep::grammar {
namespace {

constexpr int kMaxRunDepth = 48;
constexpr int64_t kRunEntrySizeBytes = 32;

int Capped(int64_t length) { return static_cast<int>(std::min<int64_t>(length, kLongestRun)); }

}  // namespace

int Runs::Of(TermId term, TextClass text_class) {
  const Term& whole = terms_[term];
  if (whole.is_plain) return Measure(term, text_class, 0).started;
  if (whole.kind != TermKind::kUnion) return BeforeLook(term, text_class);
  int longest = 0;
  for (const TermId part : whole.parts) longest = std::max(longest, Of(part, text_class));
  return longest;
}

// Handles a repeat that is followed by a lookaround. In such a term, a prefix of the repeat need
// not lead to a match. But in `.{0,50}\bfox`, any 49 characters can be followed by a space, and the
// space is all that the lookaround sees.
int Runs::BeforeLook(TermId term, TextClass text_class) {
  if (terms_[term].kind != TermKind::kConcat || terms_[term].looks_far) return 0;
  const auto [head_id, rest] = deriver_.SplitHead(term);
  // ResolveLookbehinds unrolls the first iteration of a repeat.
  const bool is_unrolled = terms_[head_id].kind != TermKind::kRepeat;
  const auto [repeat_id, after] = is_unrolled ? deriver_.SplitHead(rest) : std::pair(head_id, rest);
  const Term& repeat = terms_[repeat_id];
  if (repeat.kind != TermKind::kRepeat || !repeat.is_plain || repeat.min_count > 1 ||
      (is_unrolled && repeat.parts[0] != head_id) ||
      Measure(repeat.parts[0], text_class, 0).matched != 1) {
    return 0;
  }
  const TermId after_space = deriver_.Derive(terms_.Concat(repeat.parts[0], after), ' ');
  if (!deriver_.Matches(repeat.parts[0], " ") || deriver_.IsEmpty(after_space)) return 0;
  return Capped(repeat.max_count - (is_unrolled ? 0 : 1));
}

Runs::Lengths Runs::Measure(TermId term, TextClass text_class, int depth) {
  if (term == kAnyText) return {kLongestRun, kLongestRun};
  const Term& whole = terms_[term];
  const Lengths least = {0, whole.nullable ? 0 : kNoLength};
  if (!whole.first.Has('a') || depth == kMaxRunDepth || !budget_.Spend()) return least;
  if (const auto known = known_.find({term, text_class}); known != known_.end())
    return known->second;

  Lengths lengths = MeasureParts(whole, text_class, depth + 1);
  lengths.matched = std::max(lengths.matched, least.matched);
  const auto matches = [&](const CharacterBytes& bytes) { return MatchesEach(term, bytes); };
  const bool may_be_class = (whole.kind == TermKind::kBytes || whole.kind == TermKind::kUnion) &&
                            whole.min_length <= 1 && lengths.matched < 1;
  if (may_be_class && std::ranges::all_of(CharactersOf(text_class), matches))
    lengths = {std::max(lengths.started, 1), 1};
  budget_.Allocate(kRunEntrySizeBytes);
  return budget_.spent() ? least : known_[{term, text_class}] = lengths;
}

Runs::Lengths Runs::MeasureParts(const Term& whole, TextClass text_class, int depth) {
  if (whole.kind == TermKind::kMachine)
    return {whole.machine->Run(whole.machine_state, text_class)};
  if (whole.kind == TermKind::kConcat) {
    const Lengths head = Measure(whole.parts[0], text_class, depth);
    if (head.matched == kNoLength) return head;
    const Lengths rest = Measure(whole.parts[1], text_class, depth);
    return {std::max(head.started, Capped(head.matched + rest.started)),
            rest.matched == kNoLength ? kNoLength : Capped(head.matched + rest.matched)};
  }
  if (whole.kind == TermKind::kRepeat) {
    const Lengths body = Measure(whole.parts[0], text_class, depth);
    if (body.matched < 1) return body;
    const int64_t count = Capped(whole.max_count);
    return {Capped(body.matched * (count - 1) + body.started), Capped(body.matched * count)};
  }
  Lengths best;
  for (const TermId part : whole.parts) {
    const Lengths own = Measure(part, text_class, depth);
    best = {std::max(best.started, own.started), std::max(best.matched, own.matched)};
  }
  return best;
}

bool Runs::MatchesEach(TermId term, std::span<const ByteSet> character) {
  if (character.empty() || term == kNoText) return terms_[term].nullable;
  for (ByteSet left = character[0] & terms_.alphabet(); !left.empty();
       left &= ~deriver_.EquivalentBytes(term, left.Lowest())) {
    if (!MatchesEach(deriver_.Derive(term, left.Lowest()), character.subspan(1))) return false;
  }
  return true;
}

}  // namespace lockstep::grammar
