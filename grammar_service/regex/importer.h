// Copies terms from one pool to another as they are asked for. Not thread-safe.

#pragma once

#include <vector>

#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

class Importer {
 public:
  // `from` must not grow any more. Both pools must outlive the importer.
  Importer(const TermPool& from, TermPool& to) : from_(from), to_(to), ids_(from.size(), kAbsent) {
    to.set_is_reading_version_1(from.is_reading_version_1());
  }

  TermId operator()(TermId term) {
    if (ids_[term] != kAbsent) return ids_[term];
    for (std::vector<TermId> pending = {term}; !pending.empty();) {
      const TermId id = pending.back();
      const size_t pending_count = pending.size();
      TermIds parts = from_[id].parts;
      for (TermId& part : parts) {
        if (ids_[part] == kAbsent) pending.push_back(part);
        part = ids_[part];
      }
      if (pending.size() > pending_count) continue;
      if (ids_[id] == kAbsent) ids_[id] = to_.Rebuild(from_[id], parts);
      pending.pop_back();
    }
    return ids_[term];
  }

 private:
  static constexpr TermId kAbsent = -1;

  const TermPool& from_;
  TermPool& to_;
  std::vector<TermId> ids_;
};

}  // namespace lockstep::grammar
