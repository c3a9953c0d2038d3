#include "grammar_service/mask/mask_builder.h"

#include <algorithm>
#include <utility>

#include "grammar_service/regex/machine.h"

namespace lockstep::grammar {

MaskParts MaskBuilder::Build(const Continuations& continuations, TokenTrie::NodeId node) {
  MaskParts parts;
  Continuations literal_lexemes;
  for (const ParserConfig& config : continuations.configs) {
    if (lexer_.mode(config.lexeme) == Lexer::Mode::kAnyMatch) {
      AllowAnyMatch(config, node, literal_lexemes, parts);
    } else {
      AllowFromCache(config, parts, node);
    }
  }
  if (!literal_lexemes.configs.empty())
    walk_.AllowBelow(walk_.From(std::move(literal_lexemes)), node, parts);
  walk_.Finish();
  return parts;
}

// Under kAnyMatch the candidates do not compete, so each is looked up alone. That lets other
// grammars share its cache entry.
void MaskBuilder::AllowAnyMatch(const ParserConfig& config, TokenTrie::NodeId node,
                                Continuations& literal_lexemes, MaskParts& parts) {
  const TermPool& terms = recognizer_.automaton().terms;
  const auto config_of = [&](std::span<const Lexer::Candidate> candidates) {
    return ParserConfig{lexer_.Start(Lexer::Mode::kAnyMatch, candidates), config.scanner,
                        config.stack};
  };
  const std::span<const Lexer::Candidate> candidates = lexer_.candidates(config.lexeme);
  const bool is_alone = candidates.size() == 1;
  absl::InlinedVector<Lexer::Candidate, 16> literals;
  for (const Lexer::Candidate& candidate : candidates) {
    const Term& term = terms[candidate.term];
    if (term.is_literal) {
      literals.push_back(candidate);
      continue;
    }
    const ParserConfig own = is_alone ? config : config_of({&candidate, 1});
    if (const auto superset =
            term.machine != nullptr ? term.machine->Widen(term.machine_state) : std::nullopt) {
      const Lexer::Candidate wider = {candidate.label, superset->term, candidate.condition};
      AllowViaSuperset(own, config_of({&wider, 1}), superset->distinguishing_byte, node, parts);
    } else {
      AllowFromCache(own, parts, node);
    }
  }
  if (literals.size() == candidates.size()) {
    literal_lexemes.configs.push_back(config);
  } else if (!literals.empty()) {
    literal_lexemes.configs.push_back(config_of(literals));
  }
}

void MaskBuilder::AllowViaSuperset(const ParserConfig& config, const ParserConfig& superset,
                                   std::optional<uint8_t> distinguishing_byte,
                                   TokenTrie::NodeId node, MaskParts& parts) {
  std::vector<TokenId> lost;
  walk_.Compare(WalkStateOf(superset), WalkStateOf(config), node, distinguishing_byte, lost,
                parts.unverified);
  if (lost.empty()) return AllowFromCache(superset, parts, node);
  MaskParts own;
  AllowFromCache(superset, own, node);
  parts.AddExcept(std::move(own), std::move(lost), token_count_);
}

void MaskBuilder::AllowFromCache(const ParserConfig& config, MaskParts& parts,
                                 TokenTrie::NodeId node) {
  Fingerprint structure = StructureOf(config.lexeme);
  if (node != TokenTrie::kRoot) structure = Fingerprinter().Add(structure, node).Finish();
  std::shared_ptr<const LexemeTokens> tokens = reads_cache_ ? cache_.Find(structure) : nullptr;
  if (tokens != nullptr) {
    parts.cached_work += tokens->work;
  } else {
    tokens = std::make_shared<LexemeTokens>(
        LexemeTokens::Find(config.lexeme, node, recognizer_.automaton(), trie_, token_count_));
    if (recognizer_.budget().spent()) return;
    cache_.Add(structure, tokens, tokens->size_bytes);
  }
  if (!recognizer_.budget().Spend(10 + tokens->staying.size() + tokens->leaving.size())) return;
  const auto after = [&](const std::string& witness) {
    return ParserConfig{lexer_.Step(config.lexeme, witness), config.scanner, config.stack};
  };
  for (const LexemeTokens::Staying& group : tokens->staying) {
    if (config.is_framed() || recognizer_.IsLive(after(group.witness)))
      parts.groups.emplace_back(tokens, &group);
  }
  for (const LexemeTokens::LargeSubtree& subtree : tokens->large_subtrees) {
    for (const ParserConfig& next :
         recognizer_.FindContinuations({after(subtree.witness)}).configs) {
      if (next.is_framed()) {
        walk_.AllowBelow(WalkStateOf(next), subtree.node, parts);
      } else {
        AllowFromCache(next, parts, subtree.node);
      }
    }
  }
  for (const LexemeTokens::Leaving& group : tokens->leaving) {
    if (group.suffixes.empty() && lexer_.mode(config.lexeme) == Lexer::Mode::kAnyMatch) continue;
    const ParserConfig at_end = after(group.witness);
    if (Remembering(at_end, group.fingerprint, parts,
                    [&](MaskParts& own) { return AllowSuffixes(at_end, group, own); })) {
      continue;
    }
    // The cached suffixes do not cover this end, so all tokens are walked.
    Remembering(config, Fingerprinter().Add(node).Finish(), parts, [&](MaskParts& own) {
      walk_.AllowBelow(WalkStateOf(config), node, own);
      return true;
    });
    return;
  }
}

bool MaskBuilder::AllowSuffixes(const ParserConfig& config, const LexemeTokens::Leaving& group,
                                MaskParts& parts) {
  // The cached suffixes were filtered by guards. These lexemes ignore guards.
  const auto is_unguarded = [&](const ParserConfig& next) {
    return lexer_.mode(next.lexeme) == Lexer::Mode::kLoose ||
           (next.is_framed() && lexer_.mode(config.lexeme) != Lexer::Mode::kAnyMatch);
  };
  const TrieWalk::State state = walk_.AfterLexeme(config);
  if (std::ranges::any_of(walk_.ConfigsAt(state), is_unguarded)) return false;
  (walk_.NextBytes(state) & group.bytes).ForEach([&](uint8_t byte) {
    walk_.AllowThrough(state, byte, group.SuffixesOf(byte), parts);
  });
  return true;
}

bool MaskBuilder::Remembering(const ParserConfig& config, const Fingerprint& scope,
                              MaskParts& parts, absl::FunctionRef<bool(MaskParts&)> walk) {
  // Under a schema or a regex, a part seldom repeats unless the whole mask does.
  if (lexer_.mode(config.lexeme) == Lexer::Mode::kAnyMatch) return walk(parts);
  const Fingerprint key = Fingerprinter().Add(config.lexeme, config.scanner, scope).Finish();
  if (const Walk* known = walks_.Find(key, config.stack)) {
    if (known->tokens != nullptr) parts.groups.push_back(known->tokens);
    return known->is_complete;
  }
  MaskParts own;
  Walk done;
  const int64_t height = recognizer_.shifter().HeightReadBy([&] { done.is_complete = walk(own); });
  if (recognizer_.budget().spent()) return true;
  if (!own.tokens.empty()) {
    const Fingerprint identity = Fingerprint::Of(std::as_bytes(std::span(own.tokens)));
    std::shared_ptr<const LexemeTokens::Staying>& shared = walked_tokens_[identity];
    if (shared == nullptr) {
      LexemeTokens::Staying group = {.fingerprint = identity};
      group.Add(own.tokens, token_count_);
      recognizer_.budget().Allocate(group.size_bytes());
      shared = std::make_shared<LexemeTokens::Staying>(std::move(group));
    }
    parts.groups.push_back(done.tokens = shared);
  }
  parts.unverified.insert(parts.unverified.end(), own.unverified.begin(), own.unverified.end());
  if (own.unverified.empty()) walks_.Add(key, config.stack, height, done, 0);
  return done.is_complete;
}

Fingerprint MaskBuilder::StructureOf(LexerState state) {
  if (lexer_.candidates(state).size() == 1) return lexer_.Structure(state);
  const auto [known, is_new] = structures_.try_emplace(state);
  if (is_new) {
    recognizer_.budget().Allocate(2 * sizeof(*known));
    known->second = lexer_.Structure(state);
  }
  return known->second;
}

ParserConfig ClampCounts(ParserConfig config, const TokenTrie& trie, Automaton& automaton) {
  const std::span<const Lexer::Candidate> candidates = automaton.lexer.candidates(config.lexeme);
  const auto counts_far = [&](const Lexer::Candidate& candidate) {
    return automaton.terms[candidate.term].largest_count > trie.max_depth();
  };
  // Where candidates compete, even a count that no token reaches can decide which of them wins.
  if (automaton.lexer.mode(config.lexeme) != Lexer::Mode::kAnyMatch ||
      std::ranges::none_of(candidates, counts_far)) {
    return config;
  }
  std::vector<Lexer::Candidate> clamped(candidates.begin(), candidates.end());
  for (Lexer::Candidate& one : clamped)
    one.term = automaton.terms.Clamp(one.term, trie.max_depth());
  config.lexeme = automaton.lexer.WithCandidates(config.lexeme, clamped);
  return config;
}

}  // namespace lockstep::grammar
