#include "grammar_service/regex/shortest.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <tuple>
#include <utility>

#include "grammar_service/regex/machine.h"

namespace lockstep::grammar {

const std::array<uint8_t, 256>& BytesByPreference() {
  static const auto kBytes = [] {
    std::array<uint8_t, 256> bytes;
    std::iota(bytes.begin(), bytes.end(), 0);
    const auto rank = [](uint8_t byte) {
      if (byte >= 'a' && byte <= 'z') return 0;
      if (byte >= '0' && byte <= 'Z') return 1;
      if (byte >= ' ' && byte <= '~') return 2;
      return byte == '\n' ? 3 : byte >= 0x80 ? 4 : 5;
    };
    std::ranges::sort(bytes, {}, [&](uint8_t byte) { return std::pair(rank(byte), byte); });
    return bytes;
  }();
  return kBytes;
}

std::string ShortestPlainText(TermId term, TermPool& terms, Deriver& deriver, Budget& budget) {
  std::string text;
  while (!terms[term].nullable && budget.Spend(10)) {
    const Term& whole = terms[term];
    if (whole.kind == TermKind::kMachine) {
      if (const auto rest = whole.machine->Shortest(whole.machine_state)) return text + *rest;
    }
    for (const uint8_t byte : BytesByPreference()) {
      if (!whole.first.Has(byte)) continue;
      const TermId next = deriver.Derive(term, byte);
      const int step = (byte & 0xC0) == 0x80 ? 0 : 1;
      if (next == kNoText || terms[next].min_length + step > whole.min_length) continue;
      text += static_cast<char>(byte);
      term = next;
      break;
    }
  }
  return text;
}

TextSearch::Estimate TextSearch::EstimateOf(TermId term, Characters characters) const {
  if (term == kNoText) return {kUnbounded, true};
  if (terms_[term].nullable) return {0, true};
  const auto known = estimates_.find({term, characters});
  return known != estimates_.end() ? known->second : Estimate{std::max(terms_[term].min_length, 1)};
}

ByteSet TextSearch::NextBytes(TermId term, Characters characters) const {
  return terms_[term].first & ByteSet::Range(0, characters == Characters::kAll ? 0xFF : 0xBF);
}

int64_t TextSearch::Distance(TermId term, Characters characters, int64_t max_size_bytes) {
  constexpr int64_t kEntrySizeBytes = 40;
  struct Reached {
    int64_t size_bytes;
    TermId from;
  };
  absl::flat_hash_map<TermId, Reached> reached;
  // The negated estimate of the total size, the size so far, and the term.
  std::priority_queue<std::tuple<int64_t, int64_t, TermId>> open;
  bool is_cut_off = false;
  const auto reach = [&](TermId next, Reached how) {
    const int64_t rest = EstimateOf(next, characters).least_size_bytes;
    if (rest == kUnbounded) return;
    is_cut_off |= how.size_bytes + rest > max_size_bytes;
    if (how.size_bytes + rest > max_size_bytes) return;
    const auto [entry, is_new] = reached.try_emplace(next, how);
    if (!is_new && entry->second.size_bytes <= how.size_bytes) return;
    entry->second = how;
    open.emplace(-(how.size_bytes + rest), how.size_bytes, next);
  };
  TermId goal = kNoText;
  int64_t distance = kUnbounded;
  for (reach(term, {0, kNoText}); !open.empty() && goal == kNoText && budget_.Spend(10);) {
    const auto [minus_estimate, size_bytes, id] = open.top();
    open.pop();
    if (size_bytes > reached[id].size_bytes) continue;
    if (EstimateOf(id, characters).is_exact) {
      goal = id;
      distance = -minus_estimate;
    } else if (terms_[id].kind == TermKind::kUnion) {
      for (const TermId part : terms_[id].parts) reach(part, {size_bytes, id});
    } else {
      for (const uint8_t byte : terms_.Representatives(NextBytes(id, characters)))
        reach(deriver_.Derive(id, byte), {size_bytes + 1, id});
    }
  }
  if (budget_.spent()) return kUnbounded;
  // Remember the lower bounds that this search has proved, to speed up later searches.
  const int64_t least = goal != kNoText ? distance : is_cut_off ? max_size_bytes + 1 : kUnbounded;
  for (const auto& [id, how] : reached) {
    const int64_t rest = least == kUnbounded ? kUnbounded : least - how.size_bytes;
    if (rest <= EstimateOf(id, characters).least_size_bytes) continue;
    if (estimates_.insert_or_assign({id, characters}, Estimate{rest}).second)
      budget_.Allocate(kEntrySizeBytes);
  }
  for (; goal != kNoText; goal = reached[goal].from) {
    const Estimate exact = {distance - reached[goal].size_bytes, true};
    if (estimates_.insert_or_assign({goal, characters}, exact).second)
      budget_.Allocate(kEntrySizeBytes);
  }
  return distance;
}

std::string TextSearch::Find(TermId term) {
  std::string text;
  for (const Characters characters : {Characters::kAscii, Characters::kAll}) {
    int64_t left = kUnbounded;  // The bytes still needed after the next one.
    for (const uint8_t byte : terms_.Representatives(NextBytes(term, characters)))
      left = std::min(left, Distance(deriver_.Derive(term, byte), characters, left - 1));
    if (left == kUnbounded) continue;
    for (; left >= 0 && budget_.Spend(10); --left) {
      ByteSet bytes = NextBytes(term, characters);
      for (const uint8_t byte : BytesByPreference()) {
        if (!bytes.Has(byte)) continue;
        bytes &= ~terms_.ClassOf(byte);
        const TermId next = deriver_.Derive(term, byte);
        if (Distance(next, characters, left) != left) continue;
        text += static_cast<char>(byte);
        term = next;
        break;
      }
    }
    break;
  }
  return text;
}

}  // namespace lockstep::grammar
