#include "grammar_service/regex/deriver.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <tuple>

#include "grammar_service/regex/count_merging.h"
#include "grammar_service/regex/machine.h"

namespace lockstep::grammar {
namespace {

// Terms as written nest less than this, but lookaheads in a loop can pile up as text is read.
constexpr int kMaxDerivativeDepth = 1000;
// After this many subterms, EquivalentBytes falls back on the pool's byte classes.
constexpr int kMaxEquivalenceVisitCount = 600;
// After this many subterms, IsFirstMatchLongest gives up. It is only an optimization.
constexpr int kMaxShortcutVisitCount = 1000;
constexpr int kVisitsPerStep = 8;
constexpr int64_t kDerivativeEntrySizeBytes = 32;

uint64_t KeyOf(TermId term, uint8_t byte) { return static_cast<uint64_t>(term) << 8 | byte; }

// Whether Unfold treats the term as a unit, because it has no order of preference inside.
bool IsAtom(const Term& term) {
  return term.kind == TermKind::kBytes || term.kind == TermKind::kAnd ||
         term.kind == TermKind::kNot || term.kind == TermKind::kMachine ||
         (term.kind == TermKind::kUnion && !term.may_skip && !term.has_look);
}

}  // namespace

std::pair<TermId, TermId> Deriver::SplitHead(TermId term) {
  TermId rest = kEmptyText;
  for (; terms_[term].kind == TermKind::kConcat; term = terms_[term].parts[0]) {
    rest = terms_.Concat(terms_[term].parts[1], rest);
  }
  return {term, rest};
}

TermId Deriver::AfterOneRepetition(const Term& repeat) {
  return terms_.Repeat(repeat.parts[0], std::max<int64_t>(repeat.min_count - 1, 0),
                       repeat.max_count - (repeat.max_count == kUnbounded ? 0 : 1), repeat.greed);
}

void Deriver::Unfold(Branch start, int previous_byte, Visited& visited, Branches& branches,
                     Unions unions, Laziness laziness) {
  for (Branches pending = {start}; !pending.empty() && budget_.Spend(3);) {
    const auto [term, condition] = pending.back();
    pending.pop_back();
    if (term == kNoText || condition == kNoText) continue;
    const auto [head_id, rest] = SplitHead(term);
    const Term& head = terms_[head_id];
    const TermId whole = head_id == term ? term : terms_.Concat(head_id, rest);
    if (rest == kAnyText && head.kind == TermKind::kRepeat && whole != term &&
        !terms_.is_reading_version_1()) {
      // Concat simplifies `a+` to `a` when kAnyText follows. The simplified term must not be marked
      // as visited before it has been unfolded.
      pending.push_back({whole, condition});
    } else if (!visited.emplace(whole, condition).second) {
      // Python exits a loop after an iteration that consumed no text.
      if (head.kind == TermKind::kRepeat && head.min_count == 0)
        pending.push_back({rest, condition});
    } else if (head_id == kEmptyText || IsAtom(head) ||
               (unions == Unions::kWhole && head.kind == TermKind::kUnion && !head.has_look)) {
      // A lexer needs each branch to take a byte, which a whole union or an intersection might not.
      const bool may_take_none = unions == Unions::kWhole && head_id != kEmptyText && head.nullable;
      branches.push_back(
          {may_take_none ? terms_.Concat(terms_.NonEmpty(head_id), rest) : whole, condition});
      if (head_id != kEmptyText && head.nullable) pending.push_back({rest, condition});
    } else if (head.kind == TermKind::kRepeat) {
      const TermId later = AfterOneRepetition(head);
      Branch second = {head.min_count == 0 ? rest : kNoText, condition};
      Branch first = {terms_.Concat(head.parts[0], terms_.Concat(later, rest)), condition};
      if (head.greed == Greed::kLazy) {
        if (laziness == Laziness::kByCondition && head.min_count == 0) {
          const TermId stops = ResolveLookbehinds(terms_.StartingWith(rest), previous_byte);
          first.condition = terms_.And({condition, terms_.Not(stops)});
        }
        std::swap(first, second);
      }
      pending.insert(pending.end(), {second, first});
    } else if (head.kind == TermKind::kAhead) {
      TermId following = ResolveLookbehinds(head.parts[0], previous_byte);
      if (head.polarity == Polarity::kNegative) following = terms_.Not(following);
      pending.push_back({rest, terms_.And({condition, following})});
    } else if (head.kind == TermKind::kBehind || head.kind == TermKind::kTracker) {
      const Term& wanted = terms_[head.parts[0]];
      const bool found = head.kind == TermKind::kTracker
                             ? wanted.nullable
                             : previous_byte != kNoByte && wanted.first.Has(previous_byte);
      if (found == (head.polarity == Polarity::kPositive)) pending.push_back({rest, condition});
    } else {
      for (size_t i = head.parts.size(); i-- > 0;) {
        pending.push_back({terms_.Concat(head.parts[i], rest), condition});
      }
    }
  }
}

bool Deriver::IsFirstMatchLongest(TermId term) const {
  // Only a repeat could make another match longer than the first. But a greedy repeat would have
  // found that match first, and a lazy repeat rules it out.
  const auto is_character = [&](const Term& part) {
    if (part.kind != TermKind::kChoice) return IsAtom(part);
    return part.parts.size() <= kVisitsPerStep &&
           std::ranges::all_of(part.parts, [&](TermId one) { return IsAtom(terms_[one]); });
  };
  absl::InlinedVector<TermId, 8> pending = {term};
  for (int visit_count = 0; !pending.empty(); ++visit_count) {
    if (visit_count == kMaxShortcutVisitCount) return false;
    if (visit_count % kVisitsPerStep == 0) budget_.Spend();
    const Term& part = terms_[pending.back()];
    pending.pop_back();
    if (part.kind == TermKind::kConcat) {
      pending.insert(pending.end(), part.parts.begin(), part.parts.end());
      continue;
    }
    if (!is_character(part.kind == TermKind::kRepeat ? terms_[part.parts[0]] : part)) return false;
  }
  return true;
}

bool Deriver::Descend() {
  if (++depth_ > kMaxDerivativeDepth) {
    budget_.Fail(
        ResourceExhausted("a pattern nests deeper than the limit of {}", kMaxDerivativeDepth));
  }
  return !budget_.spent();
}

TermId Deriver::TrackParts(TermId term, uint8_t byte) {
  const uint64_t key = KeyOf(term, byte);
  if (const auto known = tracked_.find(key); known != tracked_.end()) return known->second;
  TermId result = kNoText;
  if (Descend()) {
    // This is a loop, because a sequence can be too long to recurse once for each part.
    TermIds heads;
    for (; terms_[term].kind == TermKind::kConcat && terms_[term].has_tracker;
         term = terms_[term].parts[1]) {
      heads.push_back(Track(terms_[term].parts[0], byte));
    }
    const Term& last = terms_[term];
    TermIds parts = last.parts;
    for (TermId& part : parts)
      part = last.kind == TermKind::kTracker ? Derive(part, byte) : Track(part, byte);
    heads.push_back(parts == last.parts ? term : terms_.Rebuild(last, parts));
    result = terms_.Sequence(heads);
  }
  --depth_;
  budget_.Allocate(kDerivativeEntrySizeBytes);
  return budget_.spent() ? kNoText : tracked_[key] = result;
}

TermId Deriver::TakeTracked(TermId branch_term, uint8_t byte) {
  const auto [head, rest] = SplitHead(branch_term);
  return terms_.Concat(DeriveTracked(head, byte), rest);
}

TermId Deriver::ResolveLookbehinds(TermId term, int previous_byte) {
  if (!terms_[term].starts_behind) return term;
  Visited visited;
  Branches branches;
  Unfold({term, kAnyText}, previous_byte, visited, branches);
  TermIds ways;
  for (const Branch& branch : branches) ways.push_back(terms_.And({branch.condition, branch.term}));
  return terms_.Union(ways);
}

TermId Deriver::DeriveTracked(TermId term, uint8_t byte) {
  const Term& whole = terms_[term];
  if (!whole.first.Has(byte) || !budget_.Spend()) return kNoText;
  if (term == kAnyText) return kAnyText;
  if (whole.kind == TermKind::kBytes) return kEmptyText;
  if (whole.kind == TermKind::kConcat && terms_[whole.parts[0]].kind == TermKind::kBytes) {
    return ResolveLookbehinds(whole.parts[1], byte);
  }
  const uint64_t key = KeyOf(term, byte);
  if (const auto known = derivatives_.find(key); known != derivatives_.end()) return known->second;

  const TermId result = Descend() ? DeriveUncached(term, byte) : kNoText;
  --depth_;
  if (!budget_.spent()) {
    derivatives_.emplace(key, result);
    budget_.Allocate(kDerivativeEntrySizeBytes);
  }
  return result;
}

TermId Deriver::Derive(TermId term, std::string_view bytes) {
  for (size_t i = 0; i < bytes.size() && term != kNoText; ++i) {
    term = Derive(term, static_cast<uint8_t>(bytes[i]));
  }
  return term;
}

ByteSet Deriver::NextBytes(TermId term) {
  if (term == kAnyText) return ByteSet::All();
  if (const auto known = next_bytes_.find(term); known != next_bytes_.end()) return known->second;
  ByteSet bytes;
  for (const uint8_t byte : terms_.Representatives(terms_[term].first)) {
    if (Derive(term, byte) != kNoText) bytes |= terms_.ClassOf(byte);
  }
  budget_.Allocate(2 * (sizeof(term) + sizeof(bytes)));
  return budget_.spent() ? ByteSet() : next_bytes_[term] = bytes;
}

// Many lexer states share one large term, such as the guard after a keyword.
ByteSet Deriver::EquivalentBytes(TermId term, uint8_t byte) {
  constexpr int kMinCostlyVisitCount = 8;
  constexpr size_t kMaxKeptCount = 1 << 15;
  const uint64_t key = static_cast<uint64_t>(term) * 256 + byte;
  if (const auto known = equivalent_bytes_.find(key); known != equivalent_bytes_.end())
    return known->second;
  int visit_count = 0;
  const ByteSet bytes = FindEquivalentBytes(term, byte, visit_count);
  if (visit_count >= kMinCostlyVisitCount && equivalent_bytes_.size() < kMaxKeptCount &&
      !budget_.spent()) {
    budget_.Allocate(2 * (sizeof(key) + sizeof(bytes)));
    equivalent_bytes_[key] = bytes;
  }
  return bytes;
}

ByteSet Deriver::FindEquivalentBytes(TermId term, uint8_t byte, int& visit_count) const {
  ByteSet alike = ByteSet::All();
  const auto split = [&](const ByteSet& bytes) { alike &= bytes.Has(byte) ? bytes : ~bytes; };
  // Subterms, each with whether it can consume the byte. If not, only its lookbehinds see the byte.
  absl::InlinedVector<std::pair<TermId, bool>, 32> pending = {{term, true}};
  for (; !pending.empty(); ++visit_count) {
    const auto [id, may_take] = pending.back();
    const Term& whole = terms_[id];
    pending.pop_back();
    if (!whole.has_look && may_take) {
      split(whole.first);
      if (!whole.first.Has(byte)) continue;
      if (whole.is_literal) return ByteSet::Range(byte, byte);
    }
    if (visit_count > kMaxEquivalenceVisitCount) return terms_.ClassOf(byte);
    if (whole.kind == TermKind::kMachine)
      alike &= whole.machine->EquivalentBytes(whole.machine_state, byte);
    bool is_reached = may_take;
    for (const TermId part : whole.parts) {
      const bool is_behind = whole.kind == TermKind::kBehind || whole.kind == TermKind::kTracker;
      if (is_reached || is_behind || terms_[part].has_look || terms_[part].has_tracker)
        pending.emplace_back(part, is_reached || is_behind);
      if (whole.kind == TermKind::kConcat) is_reached &= terms_[part].may_skip;
    }
  }
  return alike;
}

TermId Deriver::DeriveUncached(TermId term, uint8_t byte) {
  const Term& whole = terms_[term];
  if (whole.kind == TermKind::kMachine)
    return whole.machine->Derive(whole.machine_state, byte, terms_);
  TermIds parts;
  if (whole.kind == TermKind::kNot) return terms_.Not(DeriveTracked(whole.parts[0], byte));
  if (whole.kind == TermKind::kAnd || whole.kind == TermKind::kUnion) {
    budget_.Spend(whole.parts.size() / 4);
    for (const TermId part : whole.parts) parts.push_back(DeriveTracked(part, byte));
    return whole.kind == TermKind::kAnd ? terms_.And(parts)
                                        : UnionWithMergedCounts(parts, terms_, budget_);
  }
  if (whole.kind == TermKind::kRepeat && terms_[whole.parts[0]].kind == TermKind::kBytes)
    return AfterOneRepetition(whole);
  Visited visited;
  Branches branches;
  Unfold({term, kAnyText}, kNoByte, visited, branches);
  for (const Branch& branch : branches) {
    const TermId rest = ResolveLookbehinds(TakeTracked(branch.term, byte), byte);
    if (rest != kNoText) parts.push_back(terms_.And({DeriveTracked(branch.condition, byte), rest}));
  }
  return UnionWithMergedCounts(parts, terms_, budget_);
}

bool Deriver::SurelyHasText(TermId term) const {
  if (term != kNoText && (terms_[term].is_plain || terms_[term].nullable)) return true;
  const auto known = emptiness_.find(term);
  return known != emptiness_.end() && !known->second;
}

// A best-first search over derivatives for any matching text. The parts of a union are searched one
// by one, since there are far fewer parts than sets of parts. The term with the smallest minimum
// length is expanded first, so a long counted repeat is followed straight to its end.
bool Deriver::SearchFindsNoText(TermId term) {
  if (SurelyHasText(term)) return false;
  if (emptiness_.contains(term)) return true;

  // The lead bytes of non-ASCII characters lead to many terms and seldom help, so they are delayed.
  constexpr int64_t kWideDelay = 16;
  const ByteSet wide = ByteSet::Range(0xC0, 0xFF);
  // The estimated distance, a tie-breaker, the term, and whether to try those lead bytes now.
  using Visit = std::tuple<int64_t, size_t, TermId, bool>;
  std::priority_queue<Visit, std::vector<Visit>, std::greater<>> pending;
  absl::flat_hash_map<TermId, TermId> reached_from = {{term, kNoText}};
  // Returns whether a text was found.
  const auto reach = [&](TermId next, TermId from) {
    if (SurelyHasText(next)) {
      for (TermId on_path = from; on_path != kNoText; on_path = reached_from[on_path]) {
        emptiness_[on_path] = false;
        budget_.Allocate(kDerivativeEntrySizeBytes / 2);
      }
      return true;
    }
    if (next != kNoText && !emptiness_.contains(next) && reached_from.emplace(next, from).second)
      pending.emplace(terms_[next].min_length, reached_from.size(), next, false);
    return false;
  };
  for (pending.emplace(0, 0, term, false); !pending.empty() && budget_.Spend(4);) {
    const auto [estimate, order, id, is_wide] = pending.top();
    pending.pop();
    const Term& whole = terms_[id];
    if (whole.kind == TermKind::kUnion) {
      for (const TermId part : whole.parts) {
        if (reach(part, id)) return false;
      }
      continue;
    }
    if (!is_wide && !(whole.first & wide).empty())
      pending.emplace(estimate + kWideDelay, order, id, true);
    for (ByteSet left = whole.first & (is_wide ? wide : ~wide); !left.empty();) {
      const uint8_t byte = left.Lowest();
      // Unicode's word characters put nearly each byte past ASCII into a class of its own.
      left &= ~(byte < 0x80 ? terms_.ClassOf(byte) : EquivalentBytes(id, byte));
      const TermId next = Derive(id, byte);
      if (budget_.spent()) return true;
      if (reach(next, id)) return false;
    }
  }
  if (budget_.spent()) return true;
  for (const auto& [id, from] : reached_from) emptiness_[id] = true;
  budget_.Allocate(std::ssize(reached_from) * kDerivativeEntrySizeBytes / 2);
  return true;
}

}  // namespace lockstep::grammar
