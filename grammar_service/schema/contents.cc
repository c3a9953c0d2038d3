#include "grammar_service/schema/contents.h"

#include <algorithm>
#include <queue>
#include <span>
#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "common/base/utf8.h"
#include "grammar_service/regex/machine.h"
#include "grammar_service/regex/shortest.h"

namespace lockstep::grammar {
namespace {

constexpr int64_t kContentEntrySizeBytes = 48;
// A search that has reached this many terms may be a proof that there is no match.
constexpr size_t kLongSearchTermCount = 100;
constexpr int kMaxOutlineVisitCount = 500;

// The characters whose UTF-8 has one length.
struct Encoding {
  CharSet::Range range;
  int lead_byte;
  int tail_count;
};
constexpr Encoding kEncodings[] = {{{0, 0x7F}, 0, 0},
                                   {{0x80, 0x7FF}, 0xC0, 1},
                                   {{0x800, 0xD7FF}, 0xE0, 2},
                                   {{0xE000, 0xFFFF}, 0xE0, 2},
                                   {{0x10000, kLastCodePoint}, 0xF0, 3}};

}  // namespace

bool Contents::AnyAfter(TermId term, CharSet::Range range, Test test) {
  return std::ranges::any_of(kEncodings, [&](const Encoding& encoding) {
    const CharSet::Range part = {std::max(range.first, encoding.range.first),
                                 std::min(range.last, encoding.range.last)};
    return part.first <= part.last &&
           AnyInBlocks(term, encoding.lead_byte, encoding.tail_count, part, test);
  });
}

// Block i starts with `first_byte` + i, and holds 64^`tail_count` characters.
bool Contents::AnyInBlocks(TermId term, int first_byte, int tail_count, CharSet::Range range,
                           Test test) {
  const char32_t size = 1U << 6 * tail_count;
  ByteSet tried;  // Bytes that are equivalent to that of a whole block already tried.
  TermId last_whole = kNoText;
  budget_.Spend(3 + (range.last - range.first) / size / 8);
  for (char32_t block = range.first / size; block <= range.last / size; ++block) {
    const uint8_t byte = first_byte + block;
    if (!terms[term].first.Has(byte) || !writable_bytes_.Has(byte) || tried.Has(byte)) continue;
    const TermId next = deriver.Derive(term, byte);
    const char32_t base = block * size;
    const CharSet::Range inside = {std::max(range.first, base) - base,
                                   std::min<char32_t>(range.last, base + size - 1) - base};
    if (next == kNoText || next == last_whole) continue;
    if (inside.last - inside.first + 1 == size) {
      tried |= deriver.EquivalentBytes(term, byte);
      last_whole = next;
    }
    if (tail_count == 0 ? test(next) : AnyInBlocks(next, 0x80, tail_count - 1, inside, test)) {
      return true;
    }
  }
  return false;
}

std::optional<char32_t> Contents::FirstAfter(TermId term, CharSet::Range range, Test test) {
  for (const uint8_t byte : BytesByPreference()) {
    if (range.first >= 0x80) break;
    const bool is_within = byte < 0x80 && range.first <= byte && byte <= range.last;
    if (is_within && terms[term].first.Has(byte) && AnyAfter(term, {byte, byte}, test)) return byte;
  }
  if (!AnyAfter(term, range, test)) return std::nullopt;
  while (range.first < range.last) {
    const char32_t middle = (range.first + range.last) / 2;
    if (AnyAfter(term, {range.first, middle}, test)) {
      range.last = middle;
    } else {
      range.first = middle + 1;
    }
  }
  return range.first;
}

const std::vector<TermId>& Contents::Successors(TermId term) {
  if (const auto known = successors_.find(term); known != successors_.end()) return known->second;
  std::vector<TermId> found;
  AnyAfter(term, {0, kLastCodePoint}, [&](TermId next) {
    if (std::ranges::find(found, next) == found.end()) found.push_back(next);
    return false;
  });
  budget_.Allocate(2 * kContentEntrySizeBytes + found.size() * sizeof(TermId));
  static const std::vector<TermId> kNone;
  return budget_.spent() ? kNone : successors_[term] = std::move(found);
}

std::optional<int64_t> Contents::KnownDistance(TermId term) const {
  const Term& whole = terms[term];
  if (term == kNoText) return kUnbounded;
  if (whole.nullable) return 0;
  if (whole.is_plain && whole.min_length < kLongest && writable_bytes_ == ByteSet::All()) {
    return whole.min_length;
  }
  const auto known = distances_.find(term);
  return known == distances_.end() ? std::nullopt : std::optional(known->second);
}

TermId Contents::OutlineOf(TermId term, int& visit_count) {
  const Term& whole = terms[term];
  if (whole.kind == TermKind::kMachine)
    return whole.machine->Outline(whole.machine_state, terms).value_or(term);
  // Under a complement or a lookaround, a wider part could make the whole narrower.
  const bool is_monotone = whole.kind >= TermKind::kConcat && whole.kind <= TermKind::kAnd;
  if (!is_monotone || whole.is_literal || ++visit_count > kMaxOutlineVisitCount || !budget_.Spend())
    return term;
  TermIds parts = whole.parts;
  for (TermId& part : parts) part = OutlineOf(part, visit_count);
  return parts == whole.parts ? term : terms.Rebuild(whole, parts);
}

// A*, which goes straight to an end where Term::min_length is exact. To find that there is no match
// takes every derivative, and a time with leap seconds has thousands. So a long search first asks
// whether even the term's outline has none.
int64_t Contents::Distance(TermId term) {
  if (const std::optional<int64_t> known = KnownDistance(term)) return *known;
  struct Reached {
    int64_t length;
    TermId from;
  };
  absl::flat_hash_map<TermId, Reached> reached = {{term, {0, kNoText}}};
  // The negated estimate of the total length, the length so far, and the term.
  std::priority_queue<std::tuple<int64_t, int64_t, TermId>> open;
  bool is_long = false;
  for (open.emplace(0, 0, term); !open.empty() && budget_.Spend(100);) {
    if (reached.size() > kLongSearchTermCount && !std::exchange(is_long, true)) {
      int visit_count = 0;
      const TermId outline = OutlineOf(term, visit_count);
      if (outline != term && Distance(outline) == kUnbounded) break;
    }
    const auto [minus_estimate, length, id] = open.top();
    open.pop();
    if (length > reached[id].length) continue;
    if (KnownDistance(id)) {
      for (TermId on_path = id; on_path != kNoText; on_path = reached[on_path].from) {
        distances_[on_path] = -minus_estimate - reached[on_path].length;
        budget_.Allocate(kContentEntrySizeBytes / 2);
      }
      return -minus_estimate;
    }
    // There are far fewer parts of unions than sets of them, so each is searched alone.
    const bool is_union = terms[id].kind == TermKind::kUnion;
    const int64_t next_length = length + (is_union ? 0 : 1);
    for (const TermId next : is_union ? std::span<const TermId>(terms[id].parts) : Successors(id)) {
      const int64_t rest = KnownDistance(next).value_or(std::max(terms[next].min_length, 1));
      if (rest == kUnbounded) continue;
      Reached& best = reached.try_emplace(next, Reached{kUnbounded, id}).first->second;
      if (best.length <= next_length) continue;
      best = {next_length, id};
      open.emplace(-(next_length + rest), next_length, next);
    }
  }
  if (budget_.spent()) return kUnbounded;
  for (const auto& [id, how] : reached) distances_[id] = kUnbounded;
  budget_.Allocate(std::ssize(reached) * kContentEntrySizeBytes / 2);
  return kUnbounded;
}

std::optional<int64_t> Contents::KnownLength(TermId term, int64_t min_length) {
  const int64_t distance = Distance(term);
  if (distance >= min_length) return distance;
  const auto known = least_lengths_.find({term, min_length});
  if (known != least_lengths_.end()) return known->second;
  const bool loops = (term == kAnyText && writable_bytes_ != ByteSet()) ||
                     std::ranges::count(Successors(term), term) > 0;
  return loops ? std::optional(min_length) : std::nullopt;
}

int64_t Contents::LeastLength(TermId term, int64_t min_length) {
  if (const std::optional<int64_t> known = KnownLength(term, min_length)) return *known;
  struct Visit {
    TermId term;
    size_t successor = 0;
    int64_t least = kUnbounded;
  };
  for (std::vector<Visit> path = {{term}}; budget_.Spend(8);) {
    Visit& visit = path.back();
    const int64_t wanted = min_length - (std::ssize(path) - 1);
    const std::vector<TermId>& successors = Successors(visit.term);
    if (visit.least == wanted || visit.successor >= successors.size()) {
      budget_.Allocate(kContentEntrySizeBytes);
      if (budget_.spent()) break;
      const int64_t least = least_lengths_[{visit.term, wanted}] = visit.least;
      path.pop_back();
      if (path.empty()) return least;
    } else if (const auto rest = KnownLength(successors[visit.successor], wanted - 1)) {
      if (*rest != kUnbounded) visit.least = std::min(visit.least, *rest + 1);
      ++visit.successor;
    } else {
      path.push_back({successors[visit.successor]});
    }
  }
  return kUnbounded;
}

bool Contents::HasText(TermId term, const Bounds& length) {
  if (std::max<int64_t>(length.min, terms[term].min_length) > length.max) return false;
  const int64_t least = LeastLength(term, length.min);
  return least != kUnbounded && least <= length.max;
}

std::string Contents::ShortestText(TermId term, int64_t min_length) {
  std::string text;
  for (int64_t left = LeastLength(term, min_length); left > 0 && budget_.Spend(10); --left) {
    const std::optional<char32_t> next = FirstAfter(term, {0, kLastCodePoint}, [&](TermId rest) {
      return HasText(rest, {left - 1, left - 1});
    });
    if (!next) break;
    if (term == kAnyText && *next < 0x80 && budget_.Spend(left / 16)) {
      return text.append(left, static_cast<char>(*next));
    }
    const size_t size_bytes = text.size();
    AppendUtf8(*next, text);
    term = deriver.Derive(term, std::string_view(text).substr(size_bytes));
  }
  return text;
}

bool Contents::IsSurelyInfinite(TermId term) {
  constexpr size_t kMaxSeenCount = 500;
  absl::flat_hash_set<TermId> seen = {term};
  for (std::queue<TermId> pending({term}); !pending.empty() && budget_.Spend(); pending.pop()) {
    if (!HasText(pending.front())) continue;
    for (const TermId next : Successors(pending.front())) {
      if (next == pending.front()) return true;
      if (seen.size() < kMaxSeenCount && seen.insert(next).second) pending.push(next);
    }
  }
  return false;
}

}  // namespace lockstep::grammar
