#include "grammar_service/regex/term_pool.h"

#include <algorithm>
#include <utility>

#include "grammar_service/regex/machine.h"

namespace lockstep::grammar {
namespace {

// Clamping only improves cache hits, so it may give up on deep terms.
constexpr int kMaxClampDepth = 16;
// Few pools stay smaller.
constexpr size_t kFirstTermCount = 100;

bool IsUnordered(TermKind kind) { return kind == TermKind::kUnion || kind == TermKind::kAnd; }

// Hashes a term without its repeat counts. Unlike a fingerprint, the hash is the same in every
// process, and a collision only costs time.
uint32_t ShapeHashOf(const Term& term, const TermPool& terms) {
  const auto mix = [](uint64_t value) { return (value ^ value >> 29) * 0x9E3779B97F4A7C15; };
  uint64_t hash = static_cast<uint64_t>(term.kind) + 1;
  if (term.kind == TermKind::kBytes) {
    for (const uint64_t word : term.first.words) hash = mix(hash + word);
  }
  for (const TermId part : term.parts) {
    hash = (IsUnordered(term.kind) ? hash : mix(hash)) + mix(terms[part].shape_hash);
  }
  return mix(hash) >> 32;
}

}  // namespace

TermPool::TermPool(Budget& budget, const ByteSet& alphabet)
    : budget_(&budget), alphabet_(alphabet) {
  ids_.reserve(kFirstTermCount);
  SplitClasses(alphabet);
  Intern({.kind = TermKind::kNothing});
  Intern({.kind = TermKind::kEmpty});
  Intern({.kind = TermKind::kNot, .parts = {kNoText}});
  terms_[kAnyText].is_plain = true;
}

TermId TermPool::Intern(Term term) {
  budget_->Spend(2 + term.parts.size());
  Fingerprinter fingerprinter;
  fingerprinter.Add(term.kind, term.greed, term.polarity, term.looks_far, term.min_count,
                    term.max_count);
  if (IsUnordered(term.kind)) {
    Fingerprint sum;
    for (const TermId part : term.parts) {
      sum = {sum.low + terms_[part].fingerprint.low, sum.high + terms_[part].fingerprint.high};
    }
    fingerprinter.Add(sum);
  } else {
    for (const TermId part : term.parts) fingerprinter.Add(terms_[part].fingerprint);
  }
  if (term.kind == TermKind::kBytes) {
    for (const uint64_t word : term.first.words) fingerprinter.Add(word);
  }
  if (term.kind != TermKind::kMachine) term.fingerprint = fingerprinter.Finish();
  const auto [entry, is_new] = ids_.try_emplace(term.fingerprint, terms_.size());
  if (is_new) {
    if (term.kind == TermKind::kBytes) SplitClasses(term.first);
    Summarize(term);
    Measure(term);
    term.shape_hash = ShapeHashOf(term, *this);
    budget_->Allocate(sizeof(Term) + 2 * sizeof(*entry) + term.parts.size() * sizeof(TermId));
    terms_.emplace_back(std::move(term));
  }
  return entry->second;
}

void TermPool::Summarize(Term& term) const {
  term.is_literal =
      term.kind == TermKind::kBytes ? term.first.Count() == 1 : term.kind < TermKind::kRepeat;
  for (const TermId id : term.parts) {
    term.is_literal &= terms_[id].is_literal;
    term.has_look |= terms_[id].has_look;
    term.has_tracker |= terms_[id].has_tracker;
    term.looks_far |= terms_[id].looks_far;
    term.is_plain &= terms_[id].is_plain;
    term.largest_count = std::max(term.largest_count, terms_[id].largest_count);
  }
  switch (term.kind) {
    case TermKind::kNothing:
    case TermKind::kBytes:
    case TermKind::kMachine:
      break;
    case TermKind::kEmpty:
    case TermKind::kConcat:
      term.nullable = term.may_skip = true;
      for (const TermId id : term.parts) {
        const Term& part = terms_[id];
        if (!term.may_skip) break;
        term.first |= part.first;
        term.starts_behind |= part.starts_behind;
        term.nullable &= part.nullable;
        term.may_skip &= part.may_skip;
      }
      break;
    case TermKind::kRepeat:
      term.nullable = term.may_skip = term.min_count == 0;
      term.largest_count = std::max(term.largest_count,
                                    term.max_count == kUnbounded ? term.min_count : term.max_count);
      [[fallthrough]];
    case TermKind::kChoice:
    case TermKind::kUnion:
      for (const TermId id : term.parts) {
        const Term& part = terms_[id];
        term.first |= part.first;
        term.starts_behind |= part.starts_behind;
        term.nullable |= part.nullable;
        term.may_skip |= part.may_skip;
      }
      break;
    case TermKind::kAnd:
    case TermKind::kNot:
      term.first = alphabet_;
      term.nullable =
          std::ranges::all_of(term.parts, [&](TermId id) { return terms_[id].nullable; });
      if (term.kind == TermKind::kNot) {
        term.nullable = !term.nullable;
      } else {
        for (const TermId id : term.parts) term.first &= terms_[id].first;
      }
      term.may_skip = term.nullable;
      // An operand's lookarounds cannot see past that operand.
      term.has_look = term.is_plain = false;
      break;
    case TermKind::kAhead:
    case TermKind::kBehind:
    case TermKind::kTracker:
      term.has_tracker |= term.kind == TermKind::kTracker;
      term.nullable = terms_[term.parts[0]].nullable == (term.polarity == Polarity::kPositive);
      term.starts_behind = term.kind != TermKind::kAhead || terms_[term.parts[0]].starts_behind;
      term.may_skip = term.has_look = true;
      term.is_plain = false;
      break;
  }
}

void TermPool::Measure(Term& term) const {
  if (term.kind == TermKind::kMachine) return;
  const bool is_either = term.kind == TermKind::kUnion || term.kind == TermKind::kChoice;
  int64_t min_length = is_either ? kLongest : 0;
  int64_t max_rest_length = 0;
  for (const TermId id : term.parts) {
    const Term& part = terms_[id];
    if (term.kind == TermKind::kConcat) {
      min_length += part.min_length;
      max_rest_length += part.max_rest_length;
    } else if (term.kind == TermKind::kRepeat) {
      min_length = part.min_length * std::min<int64_t>(term.min_count, kLongest);
      max_rest_length = part.max_rest_length * std::clamp<int64_t>(term.min_count, 1, kLongest);
    } else if (is_either) {
      min_length = std::min<int64_t>(min_length, part.min_length);
      max_rest_length = std::max<int64_t>(max_rest_length, part.max_rest_length);
    } else if (term.kind == TermKind::kAnd) {
      min_length = std::max<int64_t>(min_length, part.min_length);
    }
  }
  if (term.kind == TermKind::kBytes) {
    constexpr size_t kContinuationBytes = 2;  // The word of 0x80 to 0xBF.
    max_rest_length = 1;
    min_length = term.first.words[kContinuationBytes] == 0 ? 1 : 0;
  }
  term.min_length = std::min<int64_t>(min_length, kLongest);
  term.max_rest_length = std::min<int64_t>(max_rest_length, kLongest);
}

TermId TermPool::OfMachine(Term term) {
  term.first &= alphabet_;
  term.may_skip = term.nullable;
  return Intern(std::move(term));
}

void TermPool::SplitClasses(const ByteSet& bytes) {
  budget_->Spend(classes_.size() / 4);
  const bool is_one_byte =
      !bytes.empty() && bytes == ByteSet::Range(bytes.Lowest(), bytes.Lowest());
  const size_t first = is_one_byte ? class_of_[bytes.Lowest()] : 0;
  for (size_t i = is_one_byte ? first + 1 : classes_.size(); i-- > first;) {
    ByteSet inside = classes_[i];
    inside &= bytes;
    if (inside == ByteSet() || inside == classes_[i]) continue;
    classes_[i] &= ~bytes;
    inside.ForEach([&](uint8_t byte) { class_of_[byte] = classes_.size(); });
    classes_.push_back(inside);
  }
}

absl::InlinedVector<uint8_t, 64> TermPool::Representatives(const ByteSet& bytes) const {
  absl::InlinedVector<uint8_t, 64> representatives;
  for (ByteSet left = bytes; !left.empty(); left &= ~ClassOf(representatives.back()))
    representatives.push_back(left.Lowest());
  return representatives;
}

TermId TermPool::Bytes(ByteSet bytes) {
  bytes &= alphabet_;
  return bytes == ByteSet() ? kNoText : Intern({.kind = TermKind::kBytes, .first = bytes});
}

TermId TermPool::Literal(std::string_view text) {
  TermId term = kEmptyText;
  for (size_t i = text.size(); i-- > 0 && !budget_->spent();) {
    TermId& byte = single_bytes_[static_cast<uint8_t>(text[i])];
    if (byte == kNoText) byte = Bytes(ByteSet::Of(text.substr(i, 1)));
    term = Concat(byte, term);
  }
  return term;
}

TermId TermPool::Literals(std::vector<std::string> texts) {
  std::ranges::sort(texts);
  // branches[i] holds the finished alternatives that follow the first i bytes of `path`.
  std::vector<TermIds> branches(1);
  std::string_view path;
  const auto close_down_to = [&](size_t size) {
    for (; branches.size() > size + 1; branches.pop_back()) {
      const size_t at = branches.size() - 2;
      branches[at].push_back(Concat(Literal(path.substr(at, 1)), Union(branches.back())));
    }
  };
  for (const std::string& text : texts) {
    if (budget_->spent()) break;
    close_down_to(std::ranges::mismatch(path, text).in1 - path.begin());
    path = text;
    branches.resize(text.size() + 1);
    branches.back().push_back(kEmptyText);
  }
  close_down_to(0);
  return Union(branches[0]);
}

TermId TermPool::WithLiteral(TermId trie, std::string_view text) {
  std::vector<TermIds> others;  // [depth] The branches that the text does not take.
  for (; others.size() < text.size() && trie != kNoText && budget_->Spend();) {
    const auto byte = static_cast<uint8_t>(text[others.size()]);
    const TermIds branches =
        terms_[trie].kind == TermKind::kUnion ? terms_[trie].parts : TermIds{trie};
    others.emplace_back();
    trie = kNoText;
    for (const TermId id : branches) {
      if (terms_[id].first.Has(byte)) {
        trie = terms_[id].kind == TermKind::kConcat ? terms_[id].parts[1] : kEmptyText;
      } else {
        others.back().push_back(id);
      }
    }
  }
  trie = Union({trie, Literal(text.substr(others.size()))});
  for (; !others.empty(); others.pop_back()) {
    others.back().push_back(Concat(Literal(text.substr(others.size() - 1, 1)), trie));
    trie = Union(others.back());
  }
  return trie;
}

TermId TermPool::Concat(TermId left, TermId right) {
  if (left == kNoText || right == kNoText) return kNoText;
  if (left == kEmptyText) return right;
  if (right == kEmptyText) return left;
  if (right == kAnyText) {
    const Term& term = terms_[left];
    if (term.nullable && !term.has_look) return kAnyText;
    if (term.kind == TermKind::kRepeat && term.max_count > term.min_count) {
      return Concat(Repeat(term.parts[0], term.min_count, term.min_count), kAnyText);
    }
  }
  return Intern({.kind = TermKind::kConcat, .parts = {left, right}});
}

TermId TermPool::Sequence(const TermIds& parts) {
  TermId term = kEmptyText;
  for (size_t i = parts.size(); i-- > 0;) term = Concat(parts[i], term);
  return term;
}

TermId TermPool::StartingWith(TermId term) {
  TermId result = kAnyText;
  for (TermIds pending = {term}; !pending.empty() && budget_->Spend();) {
    const TermId id = pending.back();
    pending.pop_back();
    if (terms_[id].kind == TermKind::kConcat) {
      pending.insert(pending.end(), terms_[id].parts.begin(), terms_[id].parts.end());
    } else {
      result = Concat(id, result);
    }
  }
  return result;
}

TermId TermPool::Choice(TermIds parts) {
  parts.erase(std::remove(parts.begin(), parts.end(), kNoText), parts.end());
  if (parts.size() <= 1) return parts.empty() ? kNoText : parts[0];
  return Intern({.kind = TermKind::kChoice, .parts = std::move(parts)});
}

TermId TermPool::Combine(TermKind kind, const TermIds& parts, TermId neutral, TermId absorbing) {
  TermIds flat;
  for (const TermId id : parts) {
    if (id == absorbing) return absorbing;
    if (id == neutral) continue;
    if (terms_[id].kind == kind) {
      flat.insert(flat.end(), terms_[id].parts.begin(), terms_[id].parts.end());
    } else {
      flat.push_back(id);
    }
  }
  std::ranges::sort(flat);
  flat.erase(std::unique(flat.begin(), flat.end()), flat.end());
  if (flat.size() <= 1) return flat.empty() ? neutral : flat[0];
  return Intern({.kind = kind, .parts = std::move(flat)});
}

TermId TermPool::Union(const TermIds& parts) {
  return Combine(TermKind::kUnion, parts, kNoText, kAnyText);
}

TermId TermPool::And(const TermIds& parts) {
  return Combine(TermKind::kAnd, parts, kAnyText, kNoText);
}

TermId TermPool::Not(TermId term) {
  if (terms_[term].kind == TermKind::kNot) return terms_[term].parts[0];
  return Intern({.kind = TermKind::kNot, .parts = {term}});
}

TermId TermPool::Repeat(TermId body, int64_t min_count, int64_t max_count, Greed greed) {
  if (min_count > max_count) return kNoText;
  if (max_count == 0 || body == kEmptyText) return kEmptyText;
  if (body == kNoText) return min_count == 0 ? kEmptyText : kNoText;
  if (min_count == 1 && max_count == 1) return body;
  return Intern({.kind = TermKind::kRepeat,
                 .greed = greed,
                 .min_count = min_count,
                 .max_count = max_count,
                 .parts = {body}});
}

TermId TermPool::Ahead(TermId rest, Polarity polarity) {
  return Intern({.kind = TermKind::kAhead, .polarity = polarity, .parts = {rest}});
}

TermId TermPool::Behind(TermId bytes, Polarity polarity) {
  return Intern({.kind = TermKind::kBehind, .polarity = polarity, .parts = {bytes}});
}

TermId TermPool::Tracker(TermId rest, Polarity polarity, Reach reach) {
  return Intern({.kind = TermKind::kTracker,
                 .polarity = polarity,
                 .looks_far = reach == Reach::kFar,
                 .parts = {rest}});
}

TermId TermPool::Rebuild(const Term& term, const TermIds& parts) {
  switch (term.kind) {
    case TermKind::kNothing:
      return kNoText;
    case TermKind::kEmpty:
      return kEmptyText;
    case TermKind::kBytes:
      return Bytes(term.first);
    case TermKind::kConcat:
      return Concat(parts[0], parts[1]);
    case TermKind::kChoice:
      return Choice(parts);
    case TermKind::kUnion:
      return Union(parts);
    case TermKind::kRepeat:
      return Repeat(parts[0], term.min_count, term.max_count, term.greed);
    case TermKind::kAnd:
      return And(parts);
    case TermKind::kNot:
      return Not(parts[0]);
    case TermKind::kAhead:
      return Ahead(parts[0], term.polarity);
    case TermKind::kBehind:
      return Behind(parts[0], term.polarity);
    case TermKind::kTracker:
      return Tracker(parts[0], term.polarity, term.looks_far ? Reach::kFar : Reach::kOneCharacter);
    case TermKind::kMachine:
      term.machine->SplitClasses(*this);
      return OfMachine(term);
  }
  return kNoText;
}

TermId TermPool::Clamp(TermId term, int64_t horizon_bytes) {
  return terms_[term].is_plain ? ClampWithin(term, horizon_bytes, 0) : term;
}

TermId TermPool::ClampWithin(TermId term, int64_t horizon_bytes, int depth) {
  const Term& whole = terms_[term];
  if (whole.largest_count <= horizon_bytes || depth == kMaxClampDepth || budget_->spent()) {
    return term;
  }
  if (whole.kind == TermKind::kMachine) {
    return whole.machine->Clamp(whole.machine_state, horizon_bytes).value_or(term);
  }
  TermIds parts = whole.parts;
  for (TermId& part : parts) part = ClampWithin(part, horizon_bytes, depth + 1);
  if (whole.kind != TermKind::kRepeat || whole.max_count <= horizon_bytes) {
    return Rebuild(whole, parts);
  }
  return Repeat(parts[0], std::min(whole.min_count, horizon_bytes + 1), kUnbounded);
}

}  // namespace lockstep::grammar
