// The stream's operations and results as plain values. grammar.proto says what each one means.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "grammar_service/grammar/source.h"
#include "grammar_service/mask/session.h"

namespace lockstep::grammar {

struct Operation {
  struct PutVocabulary {
    std::vector<Vocabulary::Token> tokens;
  };
  struct Open {
    std::string vocabulary_hash;
    std::string grammar_hash;
    std::optional<ConstraintSource> source;  // If the client sent it.
    LeadingSpace leading_space = LeadingSpace::kKept;
    std::stop_token stop;  // Set by the table: ends the wait for a compile.
  };
  // An Open whose grammar and vocabulary have been found. Only SessionTable creates one.
  struct Start {
    std::string grammar_hash;
    std::shared_ptr<const CompiledGrammar> grammar;
    std::shared_ptr<const VocabularyIndex> index;
    LeadingSpace leading_space;
  };
  struct Advance {
    int position;
    std::vector<TokenId> tokens;
  };
  struct RollBack {
    int position;
  };
  struct Fork {
    uint64_t new_session_id;
  };
  struct CheckDraft {
    int position;
    std::vector<TokenId> tokens;
  };
  struct Close {
    bool abandon = false;
  };
  // A status stands for a malformed operation. Its error is still returned in the session's order.
  using Kind = std::variant<absl::Status, PutVocabulary, Open, Start, Advance, RollBack, Fork,
                            CheckDraft, Close>;

  uint64_t id = 0;
  uint64_t session_id = 0;
  StateParts want;
  Kind kind;
};

struct Result {
  struct Missing {
    bool vocabulary;
    bool grammar;
  };
  struct StoredVocabulary {
    std::string hash;
  };
  struct Opened {
    std::string grammar_hash;
    std::shared_ptr<const CompiledGrammar> grammar;
    SessionState state;
  };
  struct CheckedDraft {
    std::vector<SessionState> states;
  };
  struct Closed {};
  using Outcome =
      std::variant<Missing, StoredVocabulary, Opened, SessionState, CheckedDraft, Closed>;

  uint64_t operation_id = 0;
  uint64_t session_id = 0;
  absl::StatusOr<Outcome> outcome;
};

}  // namespace lockstep::grammar
