#include "grammar_service/regex/count_merging.h"

#include <algorithm>
#include <tuple>

namespace lockstep::grammar {
namespace {

// Merging is only an optimization, so it may give up at either of these bounds.
constexpr int kMaxMergeDepth = 24;
constexpr size_t kMaxComparedCount = 6;

class Merger {
 public:
  Merger(TermPool& terms, Budget& budget) : terms_(terms), budget_(budget) {}

  // Returns one term that matches the texts of both, or kNoText if none is found.
  TermId Merge(TermId first, TermId second) {
    if (Includes(first, second, 0)) return first;
    return Includes(second, first, 0) ? second : Join(first, second, 0);
  }

 private:
  bool MayCompare(const Term& first, const Term& second, int depth) {
    return first.shape_hash == second.shape_hash && first.kind == second.kind &&
           depth < kMaxMergeDepth && budget_.Spend();
  }

  bool Includes(TermId outer_id, TermId inner_id, int depth) {
    if (outer_id == inner_id) return true;
    const Term& outer = terms_[outer_id];
    const Term& inner = terms_[inner_id];
    if (!MayCompare(outer, inner, depth)) return false;
    const auto includes = [&](TermId one, TermId other) { return Includes(one, other, depth + 1); };
    switch (outer.kind) {
      case TermKind::kConcat:
        return includes(outer.parts[1], inner.parts[1]) &&
               (outer.parts[1] == kAnyText ? StartsEach(outer.parts[0], inner.parts[0], depth)
                                           : includes(outer.parts[0], inner.parts[0]));
      case TermKind::kRepeat:
        return outer.min_count <= inner.min_count && inner.max_count <= outer.max_count &&
               includes(outer.parts[0], inner.parts[0]);
      case TermKind::kNot:
        return includes(inner.parts[0], outer.parts[0]);
      case TermKind::kAnd:
        return inner.parts.size() <= kMaxComparedCount &&
               std::ranges::all_of(outer.parts, [&](TermId one) {
                 return std::ranges::any_of(inner.parts,
                                            [&](TermId other) { return includes(one, other); });
               });
      default:
        return false;
    }
  }

  // Whether each text of `inner` starts with one of `outer`.
  bool StartsEach(TermId outer_id, TermId inner_id, int depth) {
    const Term& outer = terms_[outer_id];
    const Term& inner = terms_[inner_id];
    if (outer.kind != TermKind::kRepeat || inner.kind != TermKind::kRepeat)
      return Includes(outer_id, inner_id, depth + 1);
    return outer.min_count <= inner.min_count && outer.parts == inner.parts;
  }

  // Merges two terms that differ only in one repeat, if their ranges of counts leave no gap.
  TermId Join(TermId first_id, TermId second_id, int depth) {
    const Term& first = terms_[first_id];
    const Term& second = terms_[second_id];
    if (!MayCompare(first, second, depth)) return kNoText;
    if (first.kind == TermKind::kConcat && first.parts[0] == second.parts[0])
      return terms_.Concat(first.parts[0], Join(first.parts[1], second.parts[1], depth + 1));
    if (first.kind == TermKind::kConcat && first.parts[1] == second.parts[1])
      return terms_.Concat(Join(first.parts[0], second.parts[0], depth + 1), first.parts[1]);
    if (first.kind != TermKind::kRepeat || first.parts != second.parts ||
        std::max(first.min_count, second.min_count) - 1 >
            std::min(first.max_count, second.max_count)) {
      return kNoText;
    }
    return terms_.Repeat(first.parts[0], std::min(first.min_count, second.min_count),
                         std::max(first.max_count, second.max_count));
  }

  TermPool& terms_;
  Budget& budget_;
};

}  // namespace

TermId UnionWithMergedCounts(const TermIds& parts, TermPool& terms, Budget& budget) {
  const auto counts = [&](TermId id) { return terms[id].largest_count > 1; };
  if (parts.size() < 2 || terms.is_reading_version_1() || std::ranges::none_of(parts, counts))
    return terms.Union(parts);
  TermIds flat;
  for (const TermId id : parts) {
    if (terms[id].kind == TermKind::kUnion) {
      flat.insert(flat.end(), terms[id].parts.begin(), terms[id].parts.end());
    } else if (id != kNoText) {
      flat.push_back(id);
    }
  }
  budget.Spend(flat.size());
  std::ranges::sort(flat, {}, [&](TermId id) {
    return std::tuple(terms[id].shape_hash, terms[id].min_length, id);
  });
  Merger merger(terms, budget);
  TermIds kept;
  for (TermId part : flat) {
    const size_t first = kept.size() - std::min(kept.size(), kMaxComparedCount);
    for (size_t i = kept.size(); i-- > first;) {
      if (terms[kept[i]].shape_hash != terms[part].shape_hash) break;
      const TermId merged = merger.Merge(kept[i], part);
      if (merged == kNoText) continue;
      part = merged;
      kept.erase(kept.begin() + i);
    }
    kept.push_back(part);
  }
  return terms.Union(kept);
}

}  // namespace lockstep::grammar
