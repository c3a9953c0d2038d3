#include "grammar_service/mask/mask_builder.h"

#include <algorithm>
#include <utility>

#include "grammar_service/regex/machine.h"

namespace lockstep::grammar {

MaskParts MaskBuilder::Build(const Openings& openings, TokenTrie::NodeId node) {
  MaskParts parts;
  Openings narrow;
  for (const Reading& reading : openings.readings) {
    if (lexer_.mode(reading.lexeme) == Lexer::Mode::kAnyMatch) {
      AllowAnyMatch(reading, node, narrow, parts);
    } else {
      AllowBroad(reading, parts, node);
    }
  }
  if (!narrow.readings.empty()) walk_.AllowBelow(walk_.From(std::move(narrow)), node, parts);
  parts.lowest_height = walk_.Finish();
  return parts;
}

// The candidates do not compete, so each is looked up alone, where other grammars share it.
void MaskBuilder::AllowAnyMatch(const Reading& reading, TokenTrie::NodeId node, Openings& narrow,
                                MaskParts& parts) {
  const TermPool& terms = recognizer_.automaton().terms;
  const auto reading_of = [&](std::span<const Lexer::Candidate> candidates) {
    return Reading{lexer_.Start(Lexer::Mode::kAnyMatch, candidates), reading.scanner,
                   reading.stack};
  };
  const std::span<const Lexer::Candidate> candidates = lexer_.candidates(reading.lexeme);
  const bool is_alone = candidates.size() == 1;
  absl::InlinedVector<Lexer::Candidate, 16> literals;
  for (const Lexer::Candidate& candidate : candidates) {
    const Term& term = terms[candidate.term];
    if (term.is_literal) {
      literals.push_back(candidate);
      continue;
    }
    const Reading own = is_alone ? reading : reading_of({&candidate, 1});
    if (const auto twin =
            term.machine != nullptr ? term.machine->Widen(term.machine_state) : std::nullopt) {
      const Lexer::Candidate wider = {candidate.label, twin->term, candidate.condition};
      AllowByTwin(own, reading_of({&wider, 1}), twin->telling_byte, node, parts);
    } else {
      AllowBroad(own, parts, node);
    }
  }
  if (literals.size() == candidates.size()) {
    narrow.readings.push_back(reading);
  } else if (!literals.empty()) {
    narrow.readings.push_back(reading_of(literals));
  }
}

void MaskBuilder::AllowByTwin(const Reading& reading, const Reading& twin,
                              std::optional<uint8_t> telling_byte, TokenTrie::NodeId node,
                              MaskParts& parts) {
  std::vector<TokenId> lost;
  walk_.Compare(PlaceOf(twin), PlaceOf(reading), node, telling_byte, lost, parts.doubtful);
  if (lost.empty()) return AllowBroad(twin, parts, node);
  MaskParts own;
  AllowBroad(twin, own, node);
  parts.AddExcept(std::move(own), std::move(lost), token_count_);
}

void MaskBuilder::AllowBroad(const Reading& reading, MaskParts& parts, TokenTrie::NodeId node) {
  Fingerprint structure = lexer_.Structure(reading.lexeme);
  if (node != TokenTrie::kRoot) structure = Fingerprinter().Add(structure, node).Finish();
  std::shared_ptr<const LexemeTokens> tokens = reads_cache_ ? cache_.Find(structure) : nullptr;
  if (tokens != nullptr) {
    parts.borrowed += tokens->work;
  } else {
    tokens = std::make_shared<LexemeTokens>(
        LexemeTokens::Find(reading.lexeme, node, recognizer_.automaton(), trie_, token_count_));
    if (recognizer_.budget().spent()) return;
    cache_.Add(structure, tokens, tokens->size_bytes);
  }
  if (!recognizer_.budget().Spend(10 + tokens->staying.size() + tokens->leaving.size())) return;
  const auto after = [&](const std::string& witness) {
    return Reading{lexer_.Step(reading.lexeme, witness), reading.scanner, reading.stack};
  };
  for (const LexemeTokens::Staying& group : tokens->staying) {
    if (reading.is_framed() || recognizer_.IsLive(after(group.witness)))
      parts.groups.emplace_back(tokens, &group);
  }
  for (const LexemeTokens::Hub& hub : tokens->hubs) {
    for (const Reading& next : recognizer_.Open({after(hub.witness)}).readings) {
      if (next.is_framed()) {
        walk_.AllowBelow(PlaceOf(next), hub.node, parts);
      } else {
        AllowBroad(next, parts, hub.node);
      }
    }
  }
  // These do not heed the guards by which the rests were chosen.
  const auto is_unguarded = [&](const Reading& next) {
    return lexer_.mode(next.lexeme) == Lexer::Mode::kLoose ||
           (next.is_framed() && lexer_.mode(reading.lexeme) != Lexer::Mode::kAnyMatch);
  };
  for (const LexemeTokens::Leaving& group : tokens->leaving) {
    if (group.rests.empty() && lexer_.mode(reading.lexeme) == Lexer::Mode::kAnyMatch) continue;
    const TrieWalk::Place place = walk_.AfterLexeme(after(group.witness));
    if (std::ranges::any_of(walk_.ReadingsAt(place), is_unguarded))
      return walk_.AllowBelow(PlaceOf(reading), node, parts);
    (walk_.NextBytes(place) & group.bytes).ForEach([&](uint8_t byte) {
      walk_.AllowThrough(place, byte, group.RestsOf(byte), parts);
    });
  }
}

Reading ClampCounts(Reading reading, const TokenTrie& trie, Automaton& automaton) {
  const std::span<const Lexer::Candidate> candidates = automaton.lexer.candidates(reading.lexeme);
  const auto counts_far = [&](const Lexer::Candidate& candidate) {
    return automaton.terms[candidate.term].largest_count > trie.max_depth();
  };
  // Where candidates compete, a far count can decide which of them wins.
  if (automaton.lexer.mode(reading.lexeme) != Lexer::Mode::kAnyMatch ||
      std::ranges::none_of(candidates, counts_far)) {
    return reading;
  }
  std::vector<Lexer::Candidate> clamped(candidates.begin(), candidates.end());
  for (Lexer::Candidate& one : clamped)
    one.term = automaton.terms.Clamp(one.term, trie.max_depth());
  reading.lexeme = automaton.lexer.WithCandidates(reading.lexeme, clamped);
  return reading;
}

}  // namespace lockstep::grammar
