#include "grammar_service/mask/mask_builder.h"

#include <algorithm>
#include <utility>

#include "grammar_service/mask/token_classifier.h"
#include "grammar_service/regex/machine.h"

namespace lockstep::grammar {
namespace {

// A string's mask finds about 140 tokens by walking.
constexpr size_t kUsualTokenCount = 192;

Fingerprint KeyBelow(const Fingerprint& structure, TokenTrie::NodeId node) {
  return node == TokenTrie::kRoot ? structure : Fingerprinter().Add(structure, node).Finish();
}

}  // namespace

MaskParts MaskBuilder::Build(const Continuations& continuations, TokenTrie::NodeId node) {
  MaskParts parts;
  parts.tokens.reserve(kUsualTokenCount);
  Continuations literal_lexemes;
  for (const ParserConfig& config : continuations.configs) {
    if (config.is_framed()) {
      AllowInSchema(config, node, parts);
    } else if (lexer_.mode(config.lexeme) == Lexer::Mode::kAnyMatch) {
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
    if (terms[candidate.term].is_literal) {
      literals.push_back(candidate);
    } else {
      AllowFromCache(is_alone ? config : config_of({&candidate, 1}), parts, node);
    }
  }
  if (literals.size() == candidates.size()) {
    literal_lexemes.configs.push_back(config);
  } else if (!literals.empty()) {
    literal_lexemes.configs.push_back(config_of(literals));
  }
}

void MaskBuilder::AllowInSchema(const ParserConfig& config, TokenTrie::NodeId node,
                                MaskParts& parts) {
  for (const Lexer::Candidate& candidate : lexer_.candidates(config.lexeme)) {
    SchemaWalk::Lexeme lexeme = {config, candidate.label};
    const Term& term = recognizer_.automaton().terms[candidate.term];
    const auto superset =
        term.machine != nullptr ? term.machine->Widen(term.machine_state) : std::nullopt;
    if (term.is_literal) {
      schema_walk_.AllowBelow(lexeme, candidate.term, node, parts);
    } else if (!superset) {
      AllowTermFromCache(lexeme, candidate.term, node, parts);
    } else {
      std::vector<TokenId> lost;
      schema_walk_.Compare(lexeme, candidate.term, *superset, node, lost, parts);
      MaskParts wider;
      AllowTermFromCache(lexeme, superset->term, node, lost.empty() ? parts : wider);
      if (!lost.empty())
        parts.AddExcept(std::move(wider), std::move(lost), tables_.trie.token_count());
    }
  }
}

void MaskBuilder::AllowTermFromCache(SchemaWalk::Lexeme& lexeme, TermId term,
                                     TokenTrie::NodeId node, MaskParts& parts) {
  const Lexer::Candidate candidate = {lexeme.label, term};
  const Fingerprint key = KeyBelow(recognizer_.automaton().terms[term].fingerprint, node);
  const auto tokens = TokensOf(key, parts.cached_work, [&] {
    return LexemeTokens::Scope{lexer_.Start(Lexer::Mode::kAnyMatch, {&candidate, 1}), node};
  });
  if (tokens == nullptr) return;
  for (const LexemeTokens::Staying& group : tokens->staying)
    parts.groups.emplace_back(tokens, &group);
  for (const LexemeTokens::Leaving& group : tokens->leaving)
    schema_walk_.AllowSuffixes(lexeme, group, parts);
}

Fingerprint MaskBuilder::KeyOf(const LexemeTokens::Scope& scope) {
  const Fingerprint structure = StructureOf(scope.state);
  if (scope.unguarded_bytes.empty()) return KeyBelow(structure, scope.node);
  return Fingerprinter()
      .Add(structure, scope.node, Fingerprint::Of(scope.unguarded_bytes))
      .Finish();
}

std::shared_ptr<const LexemeTokens> MaskBuilder::TokensOf(
    const Fingerprint& key, Work& cached_work, absl::FunctionRef<LexemeTokens::Scope()> scope) {
  Budget& budget = recognizer_.budget();
  auto tokens = reads_cache_ ? tables_.lexeme_tokens.Find(key) : nullptr;
  if (tokens != nullptr) {
    cached_work += tokens->work;
  } else {
    const Work before = budget.used() + cached_work;
    const auto entry_of = [&](const LexemeTokens::Scope& other) {
      return TokensOf(KeyOf(other), cached_work, [&] { return other; });
    };
    LexemeTokens found = ClassifyTokens(scope(), recognizer_.automaton(), tables_, entry_of);
    if (budget.spent()) return nullptr;
    found.work = budget.used() + cached_work - before;
    tokens = std::make_shared<LexemeTokens>(std::move(found));
    tables_.lexeme_tokens.Add(key, tokens, tokens->size_bytes);
  }
  return budget.Spend(10 + tokens->staying.size() + tokens->leaving.size()) ? tokens : nullptr;
}

void MaskBuilder::AllowFromCache(const ParserConfig& config, MaskParts& parts,
                                 TokenTrie::NodeId node, const ByteSet& unguarded_bytes) {
  const LexemeTokens::Scope scope = {config.lexeme, node, unguarded_bytes};
  const Fingerprint key = KeyOf(scope);
  const auto tokens = TokensOf(key, parts.cached_work, [&] { return scope; });
  if (tokens == nullptr) return;
  if (ByteSet more = entry_walk_.Allow(key, tokens, config, parts); !more.empty()) {
    // If letters may start a suffix, nearly every node is one, and a plain walk is quicker.
    if (!(more & ByteSet::Range('a', 'z')).empty())
      return walk_.AllowBelow(WalkStateOf(config), node, parts);
    return AllowFromCache(config, parts, node, more |= unguarded_bytes);
  }
  for (const LexemeTokens::LargeSubtree& subtree : tokens->large_subtrees) {
    const ParserConfig after = {lexer_.Step(config.lexeme, subtree.witness), config.scanner,
                                config.stack};
    for (const ParserConfig& next : recognizer_.FindContinuations({after}).configs) {
      if (next.is_framed()) {
        walk_.AllowBelow(WalkStateOf(next), subtree.node, parts);
      } else {
        AllowFromCache(next, parts, subtree.node);
      }
    }
  }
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
