#include "grammar_service/regex/deriver.h"

#include <algorithm>

#include "grammar_service/regex/machine.h"

namespace lockstep::grammar {
namespace {

// Terms as written nest less than this, but lookaheads in a loop can pile up as text is read.
constexpr int kMaxDepth = 1000;
// Past this, the pool's classes are the quicker answer.
constexpr int kMaxAlikeVisitCount = 300;
// Past this, a term is not worth a proof that only saves time.
constexpr int kMaxShortcutVisitCount = 1000;
constexpr int kVisitsPerStep = 8;

// Whether a term's derivative is taken in one piece, there being no order inside it to keep.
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

void Deriver::Unfold(Branch start, int previous_byte, Visited& visited, Branches& branches,
                     Laziness laziness) {
  for (Branches pending = {start}; !pending.empty() && budget_.Spend(3);) {
    const auto [term, condition] = pending.back();
    pending.pop_back();
    if (term == kNoText || condition == kNoText) continue;
    const auto [head_id, rest] = SplitHead(term);
    const Term& head = terms_[head_id];
    const TermId whole = head_id == term ? term : terms_.Concat(head_id, rest);
    if (rest == kAnyText && head.kind == TermKind::kRepeat && whole != term &&
        !terms_.keeps_old_derivatives()) {
      // Before any text `a+` shrinks to `a`, which must not count as visited before it is unfolded.
      pending.push_back({whole, condition});
    } else if (!visited.emplace(whole, condition).second) {
      // Python leaves a loop after a round that took no text.
      if (head.kind == TermKind::kRepeat && head.min_count == 0)
        pending.push_back({rest, condition});
    } else if (head_id == kEmptyText || IsAtom(head)) {
      branches.push_back({whole, condition});
      if (head_id != kEmptyText && head.nullable) pending.push_back({rest, condition});
    } else if (head.kind == TermKind::kRepeat) {
      const TermId later =
          terms_.Repeat(head.parts[0], std::max<int64_t>(head.min_count - 1, 0),
                        head.max_count - (head.max_count == kUnbounded ? 0 : 1), head.greed);
      Branch second = {head.min_count == 0 ? rest : kNoText, condition};
      Branch first = {terms_.Concat(head.parts[0], terms_.Concat(later, rest)), condition};
      if (head.greed == Greed::kLazy) {
        if (laziness == Laziness::kByCondition && head.min_count == 0) {
          const TermId stops = Settle(terms_.StartingWith(rest), previous_byte);
          first.condition = terms_.And({condition, terms_.Not(stops)});
        }
        std::swap(first, second);
      }
      pending.insert(pending.end(), {second, first});
    } else if (head.kind == TermKind::kAhead) {
      TermId following = Settle(head.parts[0], previous_byte);
      if (head.polarity == Polarity::kNegative) following = terms_.Not(following);
      pending.push_back({rest, terms_.And({condition, following})});
    } else if (head.kind == TermKind::kBehind) {
      const bool found = previous_byte != kNoByte && terms_[head.parts[0]].first.Has(previous_byte);
      if (found == (head.polarity == Polarity::kPositive)) pending.push_back({rest, condition});
    } else {
      for (size_t i = head.parts.size(); i-- > 0;) {
        pending.push_back({terms_.Concat(head.parts[i], rest), condition});
      }
    }
  }
}

bool Deriver::IsFirstMatchLongest(TermId term) const {
  // A match could overtake the first only in a repeat. A greedy one would have followed it there,
  // and a lazy one would have stopped it.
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

TermId Deriver::TakeByte(TermId branch_term, uint8_t byte) {
  const auto [head, rest] = SplitHead(branch_term);
  return terms_.Concat(Derive(head, byte), rest);
}

TermId Deriver::Settle(TermId term, int previous_byte) {
  if (!terms_[term].starts_behind) return term;
  Visited visited;
  Branches branches;
  Unfold({term, kAnyText}, previous_byte, visited, branches);
  TermIds ways;
  for (const Branch& branch : branches) ways.push_back(terms_.And({branch.condition, branch.term}));
  return terms_.Union(ways);
}

TermId Deriver::Derive(TermId term, uint8_t byte) {
  const Term& whole = terms_[term];
  if (!whole.first.Has(byte) || !budget_.Spend()) return kNoText;
  if (term == kAnyText) return kAnyText;
  if (whole.kind == TermKind::kBytes) return kEmptyText;
  if (whole.kind == TermKind::kMachine)
    return whole.machine->Derive(whole.machine_state, byte, terms_);
  if (whole.kind == TermKind::kConcat && terms_[whole.parts[0]].kind == TermKind::kBytes) {
    return Settle(whole.parts[1], byte);
  }
  const uint64_t key = static_cast<uint64_t>(term) << 8 | byte;
  if (const auto known = derivatives_.find(key); known != derivatives_.end()) return known->second;

  if (++depth_ > kMaxDepth) {
    budget_.Fail(ResourceExhausted("a pattern nests deeper than the limit of {}", kMaxDepth));
  }
  const TermId result = budget_.spent() ? kNoText : DeriveUncached(term, byte);
  --depth_;
  if (!budget_.spent()) {
    derivatives_.emplace(key, result);
    budget_.Allocate(4 * sizeof(key));
  }
  return result;
}

TermId Deriver::Derive(TermId term, std::string_view bytes) {
  for (size_t i = 0; i < bytes.size() && term != kNoText; ++i) {
    term = Derive(term, static_cast<uint8_t>(bytes[i]));
  }
  return term;
}

ByteSet Deriver::Alike(TermId term, uint8_t byte) const {
  ByteSet alike = ByteSet::All();
  absl::InlinedVector<TermId, 32> pending = {term};
  for (int visit_count = 0; !pending.empty(); ++visit_count) {
    const TermId id = pending.back();
    const Term& whole = terms_[id];
    pending.pop_back();
    if (!whole.first.Has(byte)) {
      alike &= ~whole.first;
      continue;
    }
    if (whole.has_look || visit_count > kMaxAlikeVisitCount) return terms_.ClassOf(byte);
    alike &= whole.first;
    if (whole.is_literal) return ByteSet::Range(byte, byte);
    if (whole.kind == TermKind::kMachine) alike &= whole.machine->Alike(whole.machine_state, byte);
    if (whole.kind == TermKind::kConcat && !terms_[whole.parts[0]].may_skip) {
      pending.push_back(whole.parts[0]);
    } else {
      pending.insert(pending.end(), whole.parts.begin(), whole.parts.end());
    }
  }
  return alike;
}

TermId Deriver::DeriveUncached(TermId term, uint8_t byte) {
  const Term& whole = terms_[term];
  TermIds parts;
  if (whole.kind == TermKind::kNot) return terms_.Not(Derive(whole.parts[0], byte));
  if (whole.kind == TermKind::kAnd || whole.kind == TermKind::kUnion) {
    budget_.Spend(whole.parts.size() / 4);
    for (const TermId part : whole.parts) parts.push_back(Derive(part, byte));
    return whole.kind == TermKind::kAnd ? terms_.And(parts) : terms_.Union(parts);
  }
  Visited visited;
  Branches branches;
  Unfold({term, kAnyText}, kNoByte, visited, branches);
  for (const Branch& branch : branches) {
    const TermId rest = Settle(TakeByte(branch.term, byte), byte);
    if (rest != kNoText) parts.push_back(terms_.And({Derive(branch.condition, byte), rest}));
  }
  return terms_.Union(parts);
}

bool Deriver::IsEmpty(TermId term) {
  const auto surely_matches = [&](TermId id) {
    if (id != kNoText && (terms_[id].is_plain || terms_[id].nullable)) return true;
    const auto known = emptiness_.find(id);
    return known != emptiness_.end() && !known->second;
  };
  if (surely_matches(term)) return false;
  if (term == kNoText || emptiness_.contains(term)) return true;

  // Depth first, which follows a long count to its end without visiting all that lies beside it.
  absl::flat_hash_map<TermId, TermId> reached_from = {{term, kNoText}};
  for (std::vector<TermId> pending = {term}; !pending.empty();) {
    const TermId id = pending.back();
    pending.pop_back();
    for (const uint8_t byte : terms_.Representatives(terms_[id].first)) {
      const TermId next = Derive(id, byte);
      if (budget_.spent()) return true;
      if (surely_matches(next)) {
        for (TermId on_path = id; on_path != kNoText; on_path = reached_from[on_path]) {
          emptiness_[on_path] = false;
        }
        return false;
      }
      if (next != kNoText && !emptiness_.contains(next) && reached_from.emplace(next, id).second) {
        pending.push_back(next);
      }
    }
  }
  for (const auto& [id, from] : reached_from) emptiness_[id] = true;
  return true;
}

}  // namespace lockstep::grammar
