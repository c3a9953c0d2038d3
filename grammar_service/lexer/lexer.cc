#include "grammar_service/lexer/lexer.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace lockstep::grammar {
namespace {

constexpr int32_t kTabWidth = 8;
constexpr int32_t kMaxColumn = 1 << 29;

bool HasTier(const Lexer::Candidate& candidate) { return candidate.tier != Lexer::kNoTier; }

}  // namespace

Lexer::Lexer(TermPool& terms, Deriver& deriver, Budget& budget)
    : terms_(terms), deriver_(deriver), budget_(budget) {
  states_.emplace_back();  // kDeadState
}

LexerState Lexer::Intern(State state) {
  if (state.candidates.empty()) {
    if (state.ends.empty()) return kDeadState;
    state.guard = kAnyText;
  }
  std::erase_if(state.renames, [&](const Rename& rename) {
    return std::ranges::find(state.candidates, rename.from, &Candidate::label) ==
           state.candidates.end();
  });
  Fingerprinter fingerprinter;
  fingerprinter.Add(state.mode, state.guard, state.candidates.size(), state.ends.size(),
                    state.column);
  for (const auto& [label, term, condition, tier] : state.candidates) {
    fingerprinter.Add(label, term, condition, tier);
  }
  for (const auto& [label, guard] : state.ends) fingerprinter.Add(label, guard);
  for (const auto& [from, to, term] : state.renames) fingerprinter.Add(from, to, term);
  const size_t entry_count = state.candidates.size() + state.ends.size() + state.renames.size();
  budget_.Spend(5 + entry_count);

  const auto [entry, is_new] = ids_.try_emplace(fingerprinter.Finish(), states_.size());
  if (is_new) {
    for (const Candidate& candidate : state.candidates) {
      state.next_bytes |= terms_[candidate.term].first;
    }
    budget_.Allocate(sizeof(State) + 2 * sizeof(*entry) + entry_count * sizeof(Candidate));
    states_.emplace_back(std::move(state));
  }
  return entry->second;
}

LexerState Lexer::Start(Mode mode, std::span<const Candidate> candidates,
                        std::span<const Rename> renames) {
  State state = {.mode = mode, .renames = {renames.begin(), renames.end()}};
  if (mode == Mode::kAnyMatch) {
    AddAnyMatches(candidates, state);
  } else {
    AddPreferredMatches(candidates, kNoByte, state);
  }
  state.ends.clear();
  return Intern(std::move(state));
}

LexerState Lexer::Guarded(LexerState start, TermId guard) {
  if (guard == kAnyText) return start;
  if (states_[start].mode == Mode::kAnyMatch) return kDeadState;
  State state = states_[start];
  state.transitions.clear();
  state.guard = guard;
  return Intern(std::move(state));
}

LexerState Lexer::WithCandidates(LexerState state, std::span<const Candidate> candidates) {
  return Intern(
      {.candidates = {candidates.begin(), candidates.end()}, .ends = states_[state].ends});
}

LexerState Lexer::Without(LexerState state, Label label) {
  State rest = states_[state];
  rest.transitions.clear();
  rest.next_bytes = {};
  const auto erase = [&](auto& items) {
    const auto has_label = [&](const auto& one) { return one.label == label; };
    items.erase(std::remove_if(items.begin(), items.end(), has_label), items.end());
  };
  erase(rest.candidates);
  erase(rest.ends);
  return Intern(std::move(rest));
}

void Lexer::CountColumns(Label newline) {
  newline_ = newline;
  for (const char* telling : {"\n", " ", "\t"}) terms_.SplitClasses(ByteSet::Of(telling));
}

int32_t Lexer::ColumnAfter(int32_t column, std::string_view text) {
  for (const char byte : text) {
    if (column != kNoColumn && (byte == ' ' || byte == '\t')) {
      column = std::min(column + (byte == ' ' ? 1 : kTabWidth), kMaxColumn);
    } else {
      column = byte == '\n' ? 0 : kNoColumn;
    }
  }
  return column;
}

LexerState Lexer::WithoutColumn(LexerState state) {
  State twin = states_[state];
  twin.transitions.clear();
  twin.column = 0;
  for (LexemeEnd& end : twin.ends) {
    if (end.label > kColumnLabel) end.label = *newline_;
  }
  return Intern(std::move(twin));
}

void Lexer::CountColumn(int32_t old_column, uint8_t byte, State& state) const {
  const auto is_newline = [&](const auto& one) { return one.label == *newline_; };
  if (std::ranges::none_of(state.candidates, is_newline) &&
      std::ranges::none_of(state.ends, is_newline)) {
    return;
  }
  state.column = ColumnAfter(old_column, std::string(1, static_cast<char>(byte)));
  if (state.column > 0) {
    for (LexemeEnd& end : state.ends) {
      if (is_newline(end)) end.label = kColumnLabel + state.column;
    }
  } else if (state.column == kNoColumn) {
    state.ends.erase(std::remove_if(state.ends.begin(), state.ends.end(), is_newline),
                     state.ends.end());
  }
}

LexerState Lexer::Finished(Label label) { return Intern({.ends = {{label, kAnyText}}}); }

void Lexer::AddAnyMatches(std::span<const Candidate> candidates, State& state) {
  for (const Candidate& candidate : candidates) {
    if (terms_[candidate.term].nullable)
      state.ends.push_back({candidate.label, candidate.condition});
    if (candidate.term != kEmptyText && !deriver_.IsEmpty(candidate.term)) {
      state.candidates.push_back(candidate);
    }
  }
}

void Lexer::AddPreferredMatches(std::span<const Candidate> candidates, int previous_byte,
                                State& state) {
  const auto by_length = std::ranges::find_if(candidates, HasTier);
  AddFirstMatches({candidates.begin(), by_length}, previous_byte, state);
  if (by_length != candidates.end())
    AddHiddenMatches({by_length, candidates.end()}, previous_byte, state);
}

void Lexer::AddFirstMatches(std::span<const Candidate> candidates, int previous_byte,
                            State& state) {
  Deriver::Visited visited;
  TermId unmatched = kAnyText;  // The continuations on which no earlier end is the match.
  for (const Candidate& candidate : candidates) {
    Deriver::Branches branches;
    deriver_.Unfold({candidate.term, candidate.condition}, previous_byte, visited, branches,
                    Deriver::Unions::kWhole);
    for (const Deriver::Branch& branch : branches) {
      const TermId condition = terms_.And({branch.condition, unmatched});
      if (branch.term != kEmptyText) {
        state.candidates.push_back({candidate.label, branch.term, condition});
        continue;
      }
      AddFirstMatchEnd(candidate.label, condition, state);
      unmatched = terms_.And({unmatched, terms_.Not(branch.condition)});
      if (unmatched == kNoText) return;
    }
  }
}

TermId Lexer::Unmatched(std::span<const Candidate> candidates) {
  TermIds matched;
  for (const Candidate& candidate : candidates) {
    matched.push_back(terms_.And({candidate.condition, terms_.StartingWith(candidate.term)}));
  }
  return terms_.Not(terms_.Union(matched));
}

// The candidates that `state` holds so far are preferred to this end, so its guard excludes them.
void Lexer::AddFirstMatchEnd(Label label, TermId condition, State& state) {
  const TermId guard = terms_.And({state.guard, condition, Unmatched(state.candidates)});
  if (deriver_.IsEmpty(guard)) return;
  const auto rename = std::ranges::find_if(state.renames, [&](const Rename& candidate) {
    return candidate.from == label && terms_[candidate.term].nullable;
  });
  state.ends.push_back({rename == state.renames.end() ? label : rename->to,
                        state.mode == Mode::kLoose ? kAnyText : guard});
}

void Lexer::AddHiddenMatches(std::span<const Candidate> candidates, int previous_byte,
                             State& state) {
  const auto first_ends = state.ends;
  state.ends.clear();
  const size_t first_count = state.candidates.size();
  TermId unmatched = kAnyText;  // The continuations on which no lower tier matches.
  Deriver::Visited visited;
  absl::InlinedVector<LexemeEnd, 2> matches;  // The current tier's, with their conditions.
  for (size_t i = 0; i < candidates.size() && unmatched != kNoText; ++i) {
    const auto& [label, term, condition, tier] = candidates[i];
    if (i > 0 && candidates[i - 1].label != label) visited.clear();
    Deriver::Branches branches;
    deriver_.Unfold({term, terms_.And({condition, unmatched})}, previous_byte, visited, branches,
                    Deriver::Unions::kWhole, Deriver::Laziness::kByCondition);
    for (const Deriver::Branch& branch : branches) {
      if (branch.term == kEmptyText) {
        matches.push_back({label, branch.condition});
      } else {
        state.candidates.push_back({label, branch.term, branch.condition, tier});
      }
    }
    if (matches.empty() || (i + 1 < candidates.size() && candidates[i + 1].tier == tier)) continue;
    const TermId no_longer = Unmatched(std::span(state.candidates).subspan(first_count));
    for (const LexemeEnd& match : matches) {
      AddHiddenEnd({match.label, terms_.And({state.guard, match.guard, no_longer})}, first_ends,
                   state);
      unmatched = terms_.And({unmatched, terms_.Not(match.guard)});
    }
    matches.clear();
  }
  if (state.candidates.size() == first_count) state.candidates.clear();
}

bool Lexer::MayHideMatch(std::span<const Candidate> rests, std::span<const Rename> renames) const {
  if (!HasTier(rests.back())) return false;
  if (rests.size() != 2 || HasTier(rests[0])) return true;
  const auto key = [](const Candidate& one) {
    return std::tie(one.label, one.term, one.condition);
  };
  const auto is_keyword = [](const Rename& rename) { return rename.to != kNoLabel; };
  return key(rests[0]) != key(rests[1]) || std::ranges::any_of(renames, is_keyword) ||
         !deriver_.IsFirstMatchLongest(rests[0].term);
}

// A match with a keyword's text counts as the keyword here too.
void Lexer::AddHiddenEnd(LexemeEnd end, std::span<const LexemeEnd> first_ends, State& state) {
  absl::InlinedVector<Label, 1> labels;
  for (const Rename& rename : state.renames) {
    if (rename.from == end.label && terms_[rename.term].nullable) labels.push_back(rename.to);
  }
  if (std::ranges::count(labels, kNoLabel) > 0) return;
  if (labels.empty()) labels.push_back(end.label);
  for (const Label label : labels) {
    const LexemeEnd own = {label, state.mode == Mode::kLoose ? kAnyText : end.guard};
    if (std::ranges::count(first_ends, own) + std::ranges::count(state.ends, own) > 0) continue;
    TermIds hidden = {end.guard};
    for (const LexemeEnd& first : first_ends) {
      if (first.label == label) hidden.push_back(terms_.Not(first.guard));
    }
    if (!deriver_.IsEmpty(terms_.And(hidden))) state.ends.push_back(own);
  }
}

LexerState Lexer::Compute(LexerState state, uint8_t byte) {
  const State& from = states_[state];
  if (!from.next_bytes.Has(byte)) return kDeadState;
  State to = {.mode = from.mode, .guard = deriver_.Derive(from.guard, byte)};
  if (to.guard == kNoText) return kDeadState;
  budget_.Spend((from.candidates.size() + from.renames.size()) / 4);
  for (Rename rename : from.renames) {
    rename.term = deriver_.Derive(rename.term, byte);
    if (rename.term != kNoText) to.renames.push_back(rename);
  }
  absl::InlinedVector<Candidate, 8> rests;
  for (const auto& [label, term, condition, tier] : from.candidates) {
    if (!terms_[term].first.Has(byte)) continue;
    if (from.mode == Mode::kAnyMatch) {
      rests.push_back({label, deriver_.Derive(term, byte), condition});
    } else {
      rests.push_back(
          {label, deriver_.TakeByte(term, byte), deriver_.Derive(condition, byte), tier});
    }
  }
  if (from.mode == Mode::kAnyMatch) {
    AddAnyMatches(rests, to);
  } else {
    if (HasTier(from.candidates.back()) && !MayHideMatch(rests, to.renames)) return kDeadState;
    AddPreferredMatches(rests, byte, to);
    if (newline_) CountColumn(from.column, byte, to);
  }
  return Intern(std::move(to));
}

std::vector<uint8_t> Lexer::DistinctBytes(LexerState state) {
  const State& from = states_[state];
  TermIds readers = {from.guard};  // Every term that Compute derives by the byte.
  for (const Rename& rename : from.renames) readers.push_back(rename.term);
  bool may_look_behind = false;
  for (const Candidate& candidate : from.candidates) {
    readers.insert(readers.end(), {deriver_.SplitHead(candidate.term).first, candidate.condition});
    may_look_behind |= terms_[candidate.term].has_look || candidate.label == newline_;
  }
  readers.erase(std::remove(readers.begin(), readers.end(), kAnyText), readers.end());
  std::vector<uint8_t> bytes;
  if (may_look_behind) {
    for (ByteSet left = from.next_bytes; !left.empty() && budget_.Spend(readers.size());) {
      bytes.push_back(left.Lowest());
      left &= ~EquivalentBytes(from, bytes.back()) & ~terms_.ClassOf(bytes.back());
    }
    return bytes;
  }
  absl::flat_hash_set<TermIds> seen;
  for (const uint8_t byte : terms_.Representatives(from.next_bytes)) {
    if (!budget_.Spend(readers.size() / 8)) break;
    TermIds rests = readers;
    for (TermId& rest : rests) rest = deriver_.Derive(rest, byte);
    if (seen.insert(std::move(rests)).second) bytes.push_back(byte);
  }
  return bytes;
}

ByteSet Lexer::EquivalentBytes(const State& from, uint8_t byte) const {
  ByteSet bytes = from.next_bytes;
  const auto narrow = [&](TermId term) {
    if (term != kAnyText) bytes &= deriver_.EquivalentBytes(term, byte);
  };
  narrow(from.guard);
  for (const Rename& rename : from.renames) narrow(rename.term);
  for (const Candidate& candidate : from.candidates) {
    bytes &= deriver_.EquivalentBytes(candidate.term, byte);
    if (from.mode != Mode::kAnyMatch) narrow(candidate.condition);
    if (candidate.label == newline_) {
      const ByteSet counted = ByteSet::Of("\n \t");
      bytes &= counted.Has(byte) ? terms_.ClassOf(byte) : ~counted;
    }
  }
  return bytes;
}

Lexer::Transition Lexer::AddTransition(LexerState state, uint8_t byte) {
  const LexerState next = Compute(state, byte);
  if (budget_.spent()) return {ByteSet::All(), kDeadState};
  State& from = states_[state];
  const Transition transition = {EquivalentBytes(from, byte), next};
  const auto same = std::ranges::find(from.transitions, transition.next, &Transition::next);
  if (same != from.transitions.end()) return {same->bytes |= transition.bytes, same->next};
  if (!from.transitions.empty()) budget_.Allocate(2 * sizeof(transition));
  return from.transitions.emplace_back(transition);
}

LexerState Lexer::Step(LexerState state, std::string_view bytes) {
  for (const char byte : bytes) state = Step(state, static_cast<uint8_t>(byte));
  return state;
}

LexerState Lexer::StepWithinLexeme(LexerState state, std::string_view& bytes) {
  const auto take = [&] {
    const auto byte = static_cast<uint8_t>(bytes[0]);
    bytes.remove_prefix(1);
    return byte;
  };
  const State& from = states_[state];
  const auto is_literal = [&](const Candidate& one) { return terms_[one.term].is_literal; };
  if (bytes.size() == 1 || !from.transitions.empty() ||
      std::ranges::none_of(from.candidates, is_literal))
    return Step(state, take());
  absl::InlinedVector<Candidate, 8> rests(from.candidates.begin(), from.candidates.end());
  const auto is_over = [&](const Candidate& one) { return terms_[one.term].nullable; };
  do {
    const uint8_t byte = take();
    budget_.Spend(1 + rests.size() / 4);
    for (Candidate& rest : rests) rest.term = deriver_.Derive(rest.term, byte);
    rests.erase(std::ranges::remove(rests, kNoText, &Candidate::term).begin(), rests.end());
  } while (!bytes.empty() && std::ranges::any_of(rests, is_literal) &&
           std::ranges::none_of(rests, is_over));
  State to;
  AddAnyMatches(rests, to);
  return budget_.spent() ? kDeadState : Intern(std::move(to));
}

Fingerprint Lexer::Structure(LexerState state) const {
  const State& whole = states_[state];
  absl::flat_hash_map<Label, int> numbers;
  const auto number = [&](Label label) {
    if (whole.candidates.size() == 1 && whole.renames.empty()) return 0;
    return numbers.try_emplace(label, numbers.size()).first->second;
  };
  Fingerprinter fingerprinter;
  fingerprinter.Add(whole.mode, terms_[whole.guard].fingerprint, whole.candidates.size());
  for (const auto& [label, term, condition, tier] : whole.candidates) {
    fingerprinter.Add(number(label), terms_[term].fingerprint, terms_[condition].fingerprint, tier);
    if (label == newline_) fingerprinter.Add(whole.column);
  }
  for (const auto& [from, to, term] : whole.renames) {
    fingerprinter.Add(number(from)).Add(number(to), terms_[term].fingerprint);
  }
  return fingerprinter.Finish();
}

}  // namespace lockstep::grammar
