// Each function checks its arguments, calls the engine, and turns the outcome into a status.

#include "grammar_service/library/lockstep_grammar.h"

#include <algorithm>
#include <limits>
#include <mutex>

#include "common/base/machine.h"
#include "common/base/utf8.h"
#include "common/tokens/tokenizer.h"
#include "grammar_service/frontend/compile.h"
#include "grammar_service/library/batch_threads.h"
#include "grammar_service/library/json_options.h"
#include "grammar_service/mask/session.h"

// NOLINTBEGIN(readability-identifier-naming): these are the C interface's names.
struct lockstep_vocabulary {
  std::shared_ptr<const lockstep::grammar::VocabularyIndex> index;
};

struct lockstep_grammar {
  std::shared_ptr<const lockstep::grammar::CompiledGrammar> compiled;
  std::string report;
};

struct lockstep_matcher {
  lockstep::grammar::Session session;
  mutable std::mutex mutex;
};

struct lockstep_thread_pool {
  lockstep::grammar::BatchThreads threads;
};
// NOLINTEND(readability-identifier-naming)

namespace lockstep::grammar {
namespace {

constexpr size_t kMaxThreadCount = 1024;

std::string& LastError() {
  thread_local std::string message;
  return message;
}

// No exception may pass into C, or end a helper thread.
absl::Status Catching(absl::FunctionRef<absl::Status()> call) {
  try {
    return call();
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

lockstep_status Answer(absl::FunctionRef<absl::Status()> call) {
  const absl::Status status = Catching(call);
  if (status.ok()) return LOCKSTEP_OK;
  LastError() = ReplaceInvalidUtf8(Message(status));
  if (absl::IsResourceExhausted(status)) return LOCKSTEP_LIMIT_EXCEEDED;
  return absl::IsInternal(status) ? LOCKSTEP_INTERNAL_ERROR : LOCKSTEP_INVALID_ARGUMENT;
}

absl::Status MakeIndex(std::shared_ptr<const Vocabulary> tokens, const char* limits_text,
                       lockstep_vocabulary** vocabulary) {
  if (tokens->end_tokens().empty()) return InvalidArgument("the vocabulary has no end token");
  ASSIGN_OR_RETURN(const Limits limits, ReadLimits(limits_text));
  *vocabulary = new lockstep_vocabulary{VocabularyIndex::Create(std::move(tokens), limits)};
  return absl::OkStatus();
}

absl::Status FillBitmask(const lockstep_matcher& matcher, std::span<uint32_t> words) {
  const std::scoped_lock lock(matcher.mutex);
  return matcher.session.matcher().FillMask(words);
}

template <typename Items>
void CopyOut(const Items& items, typename Items::value_type* buffer, size_t capacity,
             size_t* count) {
  *count = items.size();
  std::copy_n(items.begin(), std::min(capacity, items.size()), buffer);
}

}  // namespace
}  // namespace lockstep::grammar

// The C functions must be defined outside any namespace.
using namespace lockstep;           // NOLINT(google-build-using-namespace)
using namespace lockstep::grammar;  // NOLINT(google-build-using-namespace)

const char* lockstep_last_error() { return LastError().c_str(); }

lockstep_status lockstep_vocabulary_create(const lockstep_token* tokens, size_t token_count,
                                           const char* limits, lockstep_vocabulary** vocabulary) {
  return Answer([&]() -> absl::Status {
    constexpr std::array kKinds = {TokenKind::kText, TokenKind::kSpecial, TokenKind::kEnd};
    std::vector<Vocabulary::Token> copies;
    for (const lockstep_token& token : std::span(tokens, token_count)) {
      if (token.kind < 0 || token.kind >= std::ssize(kKinds))
        return InvalidArgument("token {}: {} is not a kind of token", copies.size(), token.kind);
      copies.push_back({{token.bytes, token.bytes + token.size_bytes}, kKinds[token.kind]});
    }
    ASSIGN_OR_RETURN(auto created, Vocabulary::Create(copies));
    return MakeIndex(std::move(created), limits, vocabulary);
  });
}

lockstep_status lockstep_vocabulary_load(const char* path, const char* limits,
                                         lockstep_vocabulary** vocabulary) {
  return Answer([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Load(path));
    return MakeIndex(tokenizer->vocabulary(), limits, vocabulary);
  });
}

size_t lockstep_vocabulary_token_count(const lockstep_vocabulary* vocabulary) {
  return vocabulary->index->vocabulary().token_count();
}

void lockstep_vocabulary_free(lockstep_vocabulary* vocabulary) { delete vocabulary; }

lockstep_status lockstep_grammar_compile(const char* kind, const char* text, size_t size_bytes,
                                         const char* options, lockstep_grammar** grammar) {
  return Answer([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const CompileRequest request,
                     ReadCompileRequest(kind, {text, size_bytes}, options));
    ASSIGN_OR_RETURN(const auto compiled, Compile(request.source, request.limits));
    *grammar = new lockstep_grammar{compiled, ReportAsJson(compiled->report())};
    return absl::OkStatus();
  });
}

const char* lockstep_grammar_report(const lockstep_grammar* grammar) {
  return grammar->report.c_str();
}

void lockstep_grammar_free(lockstep_grammar* grammar) { delete grammar; }

lockstep_status lockstep_matcher_create(const lockstep_grammar* grammar,
                                        const lockstep_vocabulary* vocabulary,
                                        bool strips_leading_space, lockstep_matcher** matcher) {
  return Answer([&]() -> absl::Status {
    const LeadingSpace space = strips_leading_space ? LeadingSpace::kStripped : LeadingSpace::kKept;
    ASSIGN_OR_RETURN(Session session, Session::Open(grammar->compiled, vocabulary->index,
                                                    std::numeric_limits<int>::max(), space, {}));
    *matcher = new lockstep_matcher{std::move(session)};
    return absl::OkStatus();
  });
}

lockstep_status lockstep_matcher_fork(const lockstep_matcher* matcher, lockstep_matcher** copy) {
  return Answer([&] {
    const std::scoped_lock lock(matcher->mutex);
    *copy = new lockstep_matcher{matcher->session.Fork()};
    return absl::OkStatus();
  });
}

void lockstep_matcher_free(lockstep_matcher* matcher) { delete matcher; }

lockstep_status lockstep_matcher_accept(lockstep_matcher* matcher, const int32_t* tokens,
                                        size_t token_count, size_t* accepted_count) {
  return Answer([&]() -> absl::Status {
    const std::scoped_lock lock(matcher->mutex);
    ASSIGN_OR_RETURN(*accepted_count, matcher->session.AdvanceWhileAllowed({tokens, token_count}));
    return absl::OkStatus();
  });
}

lockstep_status lockstep_matcher_roll_back(lockstep_matcher* matcher, size_t token_count) {
  return Answer([&] {
    const std::scoped_lock lock(matcher->mutex);
    const int position = matcher->session.position();
    if (std::cmp_greater(token_count, position))
      return InvalidArgument("cannot roll back {} of {} tokens", token_count, position);
    return matcher->session.RollBack(position - static_cast<int>(token_count), {}).status();
  });
}

size_t lockstep_matcher_token_count(const lockstep_matcher* matcher) {
  const std::scoped_lock lock(matcher->mutex);
  return matcher->session.position();
}

bool lockstep_matcher_is_complete(const lockstep_matcher* matcher) {
  const std::scoped_lock lock(matcher->mutex);
  return matcher->session.matcher().IsComplete();
}

bool lockstep_matcher_is_finished(const lockstep_matcher* matcher) {
  const std::scoped_lock lock(matcher->mutex);
  return matcher->session.matcher().HasEnded();
}

lockstep_status lockstep_matcher_fill_bitmask(const lockstep_matcher* matcher, uint32_t* words,
                                              size_t word_count) {
  return Answer([&] { return FillBitmask(*matcher, {words, word_count}); });
}

lockstep_status lockstep_matcher_forced_bytes(const lockstep_matcher* matcher, char* bytes,
                                              size_t capacity, size_t* size_bytes) {
  return Answer([&]() -> absl::Status {
    const std::scoped_lock lock(matcher->mutex);
    ASSIGN_OR_RETURN(const SessionState state, matcher->session.Describe({.forced_bytes = true}));
    CopyOut(state.forced_bytes, bytes, capacity, size_bytes);
    return absl::OkStatus();
  });
}

lockstep_status lockstep_matcher_ending(const lockstep_matcher* matcher, bool* is_final,
                                        int32_t* tokens, size_t capacity, size_t* token_count) {
  return Answer([&]() -> absl::Status {
    const std::scoped_lock lock(matcher->mutex);
    ASSIGN_OR_RETURN(const Completion ending, matcher->session.matcher().Ending());
    *is_final = ending.is_final;
    CopyOut(ending.tokens, tokens, capacity, token_count);
    return absl::OkStatus();
  });
}

lockstep_status lockstep_thread_pool_create(size_t thread_count, lockstep_thread_pool** pool) {
  return Answer([&] {
    if (thread_count > kMaxThreadCount)
      return InvalidArgument("{} threads are past the limit of {}", thread_count, kMaxThreadCount);
    const size_t count = thread_count > 0 ? thread_count : UsableCpuCount();
    *pool = new lockstep_thread_pool{BatchThreads(count - 1)};
    return absl::OkStatus();
  });
}

void lockstep_thread_pool_free(lockstep_thread_pool* pool) { delete pool; }

lockstep_status lockstep_fill_bitmasks(lockstep_thread_pool* pool,
                                       const lockstep_matcher* const* matchers,
                                       uint32_t* const* rows, size_t row_count, size_t word_count) {
  return Answer([&] {
    std::vector<absl::Status> statuses(row_count);
    const auto fill = [&](size_t i) {
      statuses[i] = Catching([&] { return FillBitmask(*matchers[i], {rows[i], word_count}); });
      if (!statuses[i].ok()) std::fill_n(rows[i], word_count, 0);
    };
    if (pool != nullptr) {
      pool->threads.Run(row_count, fill);
    } else {
      for (size_t i = 0; i < row_count; ++i) fill(i);
    }
    const auto failed = std::ranges::find_if_not(statuses, &absl::Status::ok);
    if (failed == statuses.end()) return absl::OkStatus();
    return At(fmt::format("matcher {}", failed - statuses.begin()), *failed);
  });
}
