#include "grammar_service/mask/mask_builder.h"

#include <algorithm>
#include <utility>

#include "grammar_service/regex/machine.h"

namespace lockstep::grammar {
namespace {

// A string's mask finds about 140 tokens by walking.
constexpr size_t kUsualTokenCount = 192;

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
    const SchemaWalk::Lexeme lexeme = {config, candidate.label};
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
      if (!lost.empty()) parts.AddExcept(std::move(wider), std::move(lost), token_count_);
    }
  }
}

void MaskBuilder::AllowTermFromCache(SchemaWalk::Lexeme lexeme, TermId term, TokenTrie::NodeId node,
                                     MaskParts& parts) {
  const Lexer::Candidate candidate = {lexeme.label, term};
  const auto tokens = TokensOf(recognizer_.automaton().terms[term].fingerprint, node, parts, [&] {
    return lexer_.Start(Lexer::Mode::kAnyMatch, {&candidate, 1});
  });
  if (tokens == nullptr) return;
  for (const LexemeTokens::Staying& group : tokens->staying)
    parts.groups.emplace_back(tokens, &group);
  for (const LexemeTokens::Leaving& group : tokens->leaving)
    schema_walk_.AllowSuffixes(lexeme, group, parts);
}

std::shared_ptr<const LexemeTokens> MaskBuilder::TokensOf(Fingerprint structure,
                                                          TokenTrie::NodeId node, MaskParts& parts,
                                                          absl::FunctionRef<LexerState()> state) {
  if (node != TokenTrie::kRoot) structure = Fingerprinter().Add(structure, node).Finish();
  std::shared_ptr<const LexemeTokens> tokens = reads_cache_ ? cache_.Find(structure) : nullptr;
  if (tokens != nullptr) {
    parts.cached_work += tokens->work;
  } else {
    tokens = std::make_shared<LexemeTokens>(
        LexemeTokens::Find(state(), node, recognizer_.automaton(), trie_, token_count_));
    if (recognizer_.budget().spent()) return nullptr;
    cache_.Add(structure, tokens, tokens->size_bytes);
  }
  return recognizer_.budget().Spend(10 + tokens->staying.size() + tokens->leaving.size()) ? tokens
                                                                                          : nullptr;
}

void MaskBuilder::AllowFromCache(const ParserConfig& config, MaskParts& parts,
                                 TokenTrie::NodeId node) {
  const auto tokens =
      TokensOf(StructureOf(config.lexeme), node, parts, [&] { return config.lexeme; });
  if (tokens == nullptr) return;
  const auto after = [&](const std::string& witness) {
    return ParserConfig{lexer_.Step(config.lexeme, witness), config.scanner, config.stack};
  };
  for (const LexemeTokens::Staying& group : tokens->staying) {
    if (recognizer_.IsLive(after(group.witness))) parts.groups.emplace_back(tokens, &group);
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
  walk_.AllowSuffixes(state, group, parts);
  return true;
}

bool MaskBuilder::Remembering(const ParserConfig& config, const Fingerprint& scope,
                              MaskParts& parts, absl::FunctionRef<bool(MaskParts&)> walk) {
  // Under a regex, a part seldom repeats unless the whole mask does.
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
  const bool is_complete = done.is_complete;
  if (own.unverified.empty()) walks_.Add(key, config.stack, height, done, 0);
  return is_complete;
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
