#include "grammar_service/frontend/ebnf.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace lockstep::grammar {
namespace {

// Each optional part doubles a rule's alternatives. Past this many, parts get helper rules.
constexpr size_t kMaxAlternativesInPlace = 1024;
constexpr int64_t kMaxRepeatInPlace = 49;  // Lark's.

}  // namespace

Symbol EbnfExpander::NewHelper() {
  budget_.Spend(10 + rule_name_.size() / 8);
  return grammar_.AddNonterminal(fmt::format("{}#{}", rule_name_, helpers_.size() + loops_.size()));
}

void EbnfExpander::Define(Symbol nonterminal, Expansion expansion) {
  std::ranges::sort(expansion);
  expansion.erase(std::unique(expansion.begin(), expansion.end()), expansion.end());
  for (std::vector<Symbol>& sequence : expansion) {
    budget_.Spend(10 + sequence.size());
    grammar_.rules.push_back({nonterminal, std::move(sequence)});
  }
}

Symbol EbnfExpander::Helper(const Expansion& expansion) {
  if (expansion.size() == 1 && expansion[0].size() == 1) return expansion[0][0];
  const auto [entry, is_new] = helpers_.try_emplace(expansion);
  if (is_new) Define(entry->second = NewHelper(), expansion);
  return entry->second;
}

Symbol EbnfExpander::OneOrMore(const Expansion& body) {
  const auto [entry, is_new] = loops_.try_emplace(body);
  if (is_new) {
    entry->second = NewHelper();
    Define(entry->second, Concat({{}, {entry->second}}, body));
  }
  return entry->second;
}

Expansion EbnfExpander::Concat(Expansion left, Expansion right) {
  if (left.size() > 2 && right.size() > 1 && left.size() * right.size() > kMaxAlternativesInPlace) {
    left = {{Helper(left)}};
  }
  Expansion both;
  for (std::vector<Symbol>& first : left) {
    for (const std::vector<Symbol>& second : right) {
      const bool is_last_use = &second == &right.back();
      if (!budget_.Spend(4 + (second.size() + (is_last_use ? 0 : first.size())) / 2)) return {};
      if (is_last_use) {
        both.emplace_back().swap(first);
      } else {
        both.push_back(first);
      }
      both.back().insert(both.back().end(), second.begin(), second.end());
    }
  }
  return both;
}

Expansion EbnfExpander::Repeat(const Expansion& body, int64_t min_count, int64_t max_count) {
  if (max_count == kUnbounded) {
    const std::vector<Symbol> loop = {OneOrMore(body)};
    return min_count == 0 ? Expansion{loop, {}} : Expansion{loop};
  }
  if (max_count > kMaxRepeatInPlace) return LongRepeat(Helper(body), min_count, max_count);
  size_t product = 1;
  for (int64_t i = 0; i < max_count && product <= kMaxAlternativesInPlace; ++i)
    product *= body.size();
  const Expansion once = product > kMaxAlternativesInPlace ? Expansion{{Helper(body)}} : body;
  Expansion all;
  Expansion run = {{}};
  for (int64_t count = 0; count <= max_count && !budget_.spent(); ++count) {
    if (count > 0) run = Concat(run, once);
    for (size_t i = 0; i < run.size() && count >= min_count; ++i) {
      budget_.Spend(4 + run[i].size() / 2);
      all.push_back(run[i]);
    }
  }
  return all;
}

Expansion EbnfExpander::RepeatAny(Expansion body, int64_t min_count, int64_t max_count) {
  if (std::erase(body, std::vector<Symbol>()) > 0) min_count = 0;
  if (max_count != kUnbounded || min_count <= 1) return Repeat(body, min_count, max_count);
  Expansion first = Repeat(body, min_count - 1, min_count - 1);
  return Concat(std::move(first), Repeat(body, 1, kUnbounded));
}

// Builds each count by doubling, from its highest bit down, so the rules are few and have no
// conflict.
Expansion EbnfExpander::LongRepeat(Symbol body, int64_t min_count, int64_t max_count) {
  struct Runs {
    Symbol exactly;
    Symbol fewer;  // Derives from zero repeats up to one fewer than `exactly`.
  };
  const auto runs_of = [&](uint64_t count) {
    Runs runs = {body, Helper({{}})};
    for (int bit = static_cast<int>(std::bit_width(count)) - 2; bit >= 0; --bit) {
      std::vector<Symbol> exactly = {runs.exactly, runs.exactly};
      Expansion fewer = {{runs.fewer}, {runs.exactly, runs.fewer}};
      if ((count >> bit & 1) != 0) {
        fewer.push_back(exactly);
        exactly.push_back(body);
      }
      runs = {Helper({exactly}), Helper(fewer)};
    }
    return runs;
  };
  std::vector<Symbol> sequence;
  if (min_count > 0) sequence.push_back(runs_of(min_count).exactly);
  if (max_count > min_count) sequence.push_back(runs_of(max_count - min_count + 1).fewer);
  return {sequence};
}

}  // namespace lockstep::grammar
