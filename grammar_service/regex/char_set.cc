#include "grammar_service/regex/char_set.h"

#include <utf8proc.h>

#include <algorithm>
#include <map>
#include <string>

#include "common/base/utf8.h"

namespace lockstep::grammar {
namespace {

using Ranges = std::vector<CharSet::Range>;

const std::map<std::string_view, Ranges>& RangesByCategory() {
  static const auto kRanges = [] {
    std::map<std::string_view, Ranges> ranges;
    for (char32_t first = 0, last = 0; first <= kLastCodePoint; first = ++last) {
      const utf8proc_category_t category = utf8proc_category(first);
      while (last < kLastCodePoint && utf8proc_category(last + 1) == category) ++last;
      ranges[utf8proc_category_string(first)].push_back({first, last});
    }
    return ranges;
  }();
  return kRanges;
}

// Each string holds characters that differ only in case.
const std::vector<std::u32string>& CaseGroups() {
  static const auto kGroups = [] {
    constexpr char32_t kPastCasedCharacters = 0x20000;
    std::map<char32_t, std::u32string> by_folded;
    for (char32_t code_point = 0; code_point < kPastCasedCharacters; ++code_point) {
      const char32_t folded = utf8proc_tolower(utf8proc_toupper(code_point));
      if (folded != code_point) by_folded[folded] += code_point;
    }
    // The characters in each of these pairs share an upper-case form of several characters.
    std::vector<std::u32string> groups = {U"\u0390\u1FD3", U"\u03B0\u1FE3", U"\uFB05\uFB06"};
    for (const auto& [folded, others] : by_folded) groups.push_back(folded + others);
    return groups;
  }();
  return kGroups;
}

// Builds the term for one byte of a UTF-8 sequence and the `tail_count` bytes after it. The code
// points from `base` on form `branch_count` blocks of 64^`tail_count` each, and block i is selected
// by the byte `first_byte` + i.
TermId BlockTerm(const Ranges& ranges, char32_t base, int first_byte, int branch_count,
                 int tail_count, TermPool& terms) {
  const char32_t block_size = 1U << 6 * tail_count;
  TermId whole_block = kEmptyText;
  for (int i = 0; i < tail_count; ++i) {
    whole_block = terms.Concat(terms.Bytes(ByteSet::Range(0x80, 0xBF)), whole_block);
  }
  std::map<TermId, ByteSet> bytes_by_tail;
  for (int i = 0; i < branch_count; ++i) {
    const char32_t first = base + i * block_size;
    const char32_t last = first + block_size - 1;
    const auto range = std::ranges::lower_bound(ranges, first, {}, &CharSet::Range::last);
    if (range == ranges.end() || range->first > last) continue;
    const bool is_whole = tail_count == 0 || (range->first <= first && range->last >= last);
    const TermId tail =
        is_whole ? whole_block : BlockTerm(ranges, first, 0x80, 64, tail_count - 1, terms);
    bytes_by_tail[tail].Add(first_byte + i);
  }
  TermIds branches;
  for (const auto& [tail, bytes] : bytes_by_tail) {
    branches.push_back(terms.Concat(terms.Bytes(bytes), tail));
  }
  return terms.Union(branches);
}

}  // namespace

int64_t CharacterCount(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

CharSet::CharSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  for (const Range& range : ranges) {
    if (!ranges_.empty() && range.first <= ranges_.back().last + 1) {
      ranges_.back().last = std::max(ranges_.back().last, range.last);
    } else {
      ranges_.push_back(range);
    }
  }
}

std::optional<CharSet> CharSet::Category(std::string_view name) {
  Ranges found;
  for (const auto& [category, ranges] : RangesByCategory()) {
    if (category.starts_with(name)) found.insert(found.end(), ranges.begin(), ranges.end());
  }
  if (name.empty() || found.empty()) return std::nullopt;
  return CharSet(std::move(found));
}

const CharSet& CharSet::Digits() {
  static const CharSet kSet = *Category("Nd");
  return kSet;
}

const CharSet& CharSet::Spaces() {
  static const CharSet kSet = *Category("Z") | CharSet(Ranges{{9, 13}, {28, 31}, {0x85, 0x85}});
  return kSet;
}

const CharSet& CharSet::WordCharacters() {
  static const CharSet kSet = *Category("L") | *Category("N") | CharSet('_', '_');
  return kSet;
}

bool CharSet::Has(char32_t code_point) const {
  const auto range = std::ranges::lower_bound(ranges_, code_point, {}, &Range::last);
  return range != ranges_.end() && range->first <= code_point;
}

CharSet CharSet::operator|(const CharSet& other) const {
  Ranges both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(both));
}

CharSet CharSet::operator~() const {
  CharSet rest;
  char32_t next = 0;
  for (const Range& range : ranges_) {
    if (range.first > next) rest.ranges_.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastCodePoint) rest.ranges_.push_back({next, kLastCodePoint});
  return rest;
}

CharSet CharSet::WithOtherCases() const {
  Ranges ranges = ranges_;
  for (const std::u32string& group : CaseGroups()) {
    if (std::ranges::none_of(group, [&](char32_t member) { return Has(member); })) continue;
    for (const char32_t member : group) ranges.push_back({member, member});
  }
  return CharSet(std::move(ranges));
}

TermId CharSet::ToTerm(TermPool& terms) const {
  if (ranges_.size() == 1 && ranges_[0].first == ranges_[0].last) {
    if (IsSurrogate(ranges_[0].first)) return kNoText;
    std::string bytes;
    AppendUtf8(ranges_[0].first, bytes);
    return terms.Literal(bytes);
  }
  const auto encode = [&](const CharSet& span, int lead_byte, int lead_count, int tail_count) {
    const CharSet members = *this & span;
    if (members.empty()) return kNoText;
    return BlockTerm(members.ranges_, 0, lead_byte, lead_count, tail_count, terms);
  };
  return terms.Union({encode({0, 0x7F}, 0, 128, 0), encode({0x80, 0x7FF}, 0xC0, 32, 1),
                      encode(CharSet(0x800, 0xD7FF) | CharSet(0xE000, 0xFFFF), 0xE0, 16, 2),
                      encode({0x10000, kLastCodePoint}, 0xF0, 8, 3)});
}

}  // namespace lockstep::grammar
