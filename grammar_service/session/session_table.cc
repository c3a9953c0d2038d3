#include "grammar_service/session/session_table.h"

#include <utility>

namespace lockstep::grammar {
namespace {

int64_t SizeBytes(const Operation& operation) {
  int64_t size_bytes = sizeof(operation);
  if (const auto* open = std::get_if<Operation::Open>(&operation.kind)) {
    size_bytes += open->vocabulary_hash.size() + open->grammar_hash.size();
    if (open->source) size_bytes += SizeBytes(*open->source);
  } else if (const auto* advance = std::get_if<Operation::Advance>(&operation.kind)) {
    size_bytes += advance->tokens.size() * sizeof(TokenId);
  } else if (const auto* draft = std::get_if<Operation::CheckDraft>(&operation.kind)) {
    size_bytes += draft->tokens.size() * sizeof(TokenId);
  }
  return size_bytes;
}

int64_t SizeBytes(const SessionState& state) {
  return sizeof(state) + (state.mask == nullptr ? 0 : state.mask->words().size_bytes()) +
         state.forced_bytes.size() + state.ending_start.size() +
         state.ending.size() * sizeof(TokenId);
}

int64_t SizeBytes(const Result& result) {
  int64_t size_bytes = sizeof(result) + Message(result.outcome.status()).size();
  if (!result.outcome.ok()) return size_bytes;
  if (const auto* state = std::get_if<SessionState>(&*result.outcome)) {
    size_bytes += SizeBytes(*state);
  } else if (const auto* opened = std::get_if<Result::Opened>(&*result.outcome)) {
    size_bytes += SizeBytes(opened->state);
  } else if (const auto* draft = std::get_if<Result::CheckedDraft>(&*result.outcome)) {
    for (const SessionState& each : draft->states) size_bytes += SizeBytes(each);
  }
  return size_bytes;
}

std::span<SessionState> StatesOf(Result::Outcome& outcome) {
  if (auto* state = std::get_if<SessionState>(&outcome)) return {state, 1};
  if (auto* opened = std::get_if<Result::Opened>(&outcome)) return {&opened->state, 1};
  if (auto* draft = std::get_if<Result::CheckedDraft>(&outcome)) return draft->states;
  return {};
}

bool IsAbandoning(const Operation& operation) {
  const auto* close = std::get_if<Operation::Close>(&operation.kind);
  return close != nullptr && close->abandon;
}

absl::Status InUse(uint64_t session_id) {
  return Error(absl::StatusCode::kAlreadyExists, "session id {} is in use", session_id);
}

// Exceeding an engine limit depends only on the grammar and the text, so a retry cannot help.
template <typename T>
absl::StatusOr<Result::Outcome> OutcomeOf(absl::StatusOr<T> value) {
  if (!value.ok()) return BlameRequest(value.status());
  return Result::Outcome(*std::move(value));
}

}  // namespace

SessionHost::SessionHost(const ServiceOptions& service_options, Metrics& metrics)
    : options(service_options),
      session_permits(options.max_session_count, "grammar sessions", "--max-sessions"),
      mask_seconds(metrics.AddHistogram("grammar_mask_seconds",
                                        "Time to advance a session and find its mask.", -6, 0)),
      errors(metrics.AddCounter("grammar_operation_errors_total", "Operations that failed.")),
      store(options, metrics),
      pool(options.mask_thread_count) {
  metrics.AddSampled(Metrics::Kind::kGauge, "grammar_open_sessions",
                     "Sessions that are open or opening.",
                     [this] { return session_permits.running_count(); });
}

// Each pool's tasks post to the other, so both stop before either is destroyed.
SessionHost::~SessionHost() {
  store.Stop();
  pool.Stop();
}

std::shared_ptr<SessionTable> SessionTable::Create(SessionHost& host,
                                                   std::function<void()> on_result) {
  return std::shared_ptr<SessionTable>(new SessionTable(host, std::move(on_result)));
}

SessionTable::SessionTable(SessionHost& host, std::function<void()> on_result)
    : host_(host), on_result_(std::move(on_result)) {}

SessionTable::~SessionTable() {
  for (auto& [session_id, slot] : slots_) slot.opens.request_stop();
}

void SessionTable::Submit(Operation operation) {
  std::unique_lock lock(mutex_);
  ++untaken_count_;
  if (std::holds_alternative<Operation::PutVocabulary>(operation.kind)) {
    lock.unlock();
    return PutVocabulary(std::move(operation));
  }
  const uint64_t session_id = operation.session_id;
  Slot& slot = slots_[session_id];
  if (const auto* fork = std::get_if<Operation::Fork>(&operation.kind)) {
    // Mark the copy as busy, so that operations on it wait for the fork.
    const auto [copy, is_new] = slots_.try_emplace(fork->new_session_id);
    if (is_new) {
      copy->second.is_busy = true;
    } else {
      operation.kind = InUse(fork->new_session_id);
    }
  }
  if (auto* open = std::get_if<Operation::Open>(&operation.kind))
    open->stop = slot.opens.get_token();
  std::stop_source abandoned(std::nostopstate);
  if (IsAbandoning(operation)) abandoned = std::exchange(slot.opens, {});
  operation_size_bytes_ += SizeBytes(operation);
  slot.queue.push_back(std::move(operation));
  if (!std::exchange(slot.is_busy, true)) Schedule(session_id);
  lock.unlock();
  abandoned.request_stop();
}

std::vector<Result> SessionTable::TakeResults() {
  const std::scoped_lock lock(mutex_);
  untaken_count_ -= std::ssize(results_);
  result_size_bytes_ = 0;
  for (const auto& [session_id, priority] : std::exchange(parked_, {}))
    Schedule(session_id, priority);
  return std::exchange(results_, {});
}

bool SessionTable::HasRoom() const {
  const std::scoped_lock lock(mutex_);
  return std::max(operation_size_bytes_, result_size_bytes_) <
         host_.options.stream_buffer_size_bytes;
}

bool SessionTable::IsIdle() const {
  const std::scoped_lock lock(mutex_);
  return untaken_count_ == 0;
}

void SessionTable::Schedule(uint64_t session_id) {
  const Slot& slot = slots_.at(session_id);
  Schedule(session_id, MaskPool::Priority::After(
                           slot.queue.front().want.is_empty() ? 0 : slot.last_step_count));
}

void SessionTable::Schedule(uint64_t session_id, MaskPool::Priority priority) {
  host_.pool.Post(priority, [weak = weak_from_this(), session_id, priority] {
    if (const auto self = weak.lock()) self->RunNext(session_id, priority);
  });
}

void SessionTable::PutBack(Operation operation, MaskPool::Priority priority) {
  const std::scoped_lock lock(mutex_);
  const uint64_t session_id = operation.session_id;
  operation_size_bytes_ += SizeBytes(operation);
  slots_.at(session_id).queue.push_front(std::move(operation));
  Schedule(session_id, priority);
}

void SessionTable::RunNext(uint64_t session_id, MaskPool::Priority priority) {
  std::unique_lock lock(mutex_);
  if (result_size_bytes_ >= host_.options.stream_buffer_size_bytes) {
    return parked_.push_back({session_id, priority});
  }
  Slot& slot = slots_.at(session_id);
  Operation operation;
  std::swap(operation, slot.queue.front());
  slot.queue.pop_front();
  operation_size_bytes_ -= SizeBytes(operation);
  lock.unlock();

  if (std::holds_alternative<Operation::Open>(operation.kind)) {
    return BeginOpen(std::move(operation), slot, priority);
  }
  RunWithSlice(std::move(operation), slot, priority);
}

void SessionTable::RunWithSlice(Operation operation, Slot& slot, MaskPool::Priority priority) {
  if (slot.session) slot.session->ExchangeSlice(priority.slice());
  absl::StatusOr<Result::Outcome> outcome =
      std::holds_alternative<Operation::Start>(operation.kind)
          ? OutcomeOf(Start(operation, slot, priority.slice()))
          : Run(operation, slot);
  if (absl::IsAborted(outcome.status())) return PutBack(std::move(operation), priority.Longer());
  if (slot.session && !operation.want.is_empty())
    slot.last_step_count = priority.slice().step_count - slot.session->ExchangeSlice({}).step_count;
  if (outcome.ok() && operation.want.ending && operation.want.abridges_ending &&
      !std::holds_alternative<Operation::Fork>(operation.kind)) {
    for (SessionState& state : StatesOf(*outcome)) slot.session->Abridge(state);
  }
  std::vector<uint64_t> session_ids = {operation.session_id};
  if (const auto* fork = std::get_if<Operation::Fork>(&operation.kind)) {
    session_ids.push_back(fork->new_session_id);
  }
  Finish({operation.id, operation.session_id, std::move(outcome)}, session_ids);
}

void SessionTable::BeginOpen(Operation operation, Slot& slot, MaskPool::Priority priority) {
  auto& open = std::get<Operation::Open>(operation.kind);
  const auto answer = [&](absl::StatusOr<Result::Outcome> outcome) {
    Finish({operation.id, operation.session_id, std::move(outcome)}, {operation.session_id});
  };
  if (slot.session) return answer(InUse(operation.session_id));
  absl::StatusOr<Semaphore::Permit> permit = host_.session_permits.Acquire();
  if (!permit.ok()) return answer(permit.status());
  slot.permit = *std::move(permit);

  const std::shared_ptr<const VocabularyIndex> index =
      host_.store.FindVocabulary(open.vocabulary_hash);
  const std::shared_ptr<const CompiledGrammar> cached =
      open.source ? nullptr : host_.store.FindGrammar(open.grammar_hash);
  const Result::Missing missing = {.vocabulary = index == nullptr,
                                   .grammar = !open.source && cached == nullptr};
  if (missing.vocabulary || missing.grammar) return answer(missing);

  Operation start = {operation.id, operation.session_id, operation.want,
                     Operation::Start{open.grammar_hash, cached, index, open.leading_space}};
  if (cached != nullptr) return RunWithSlice(std::move(start), slot, priority);
  // It holds the table weakly, so that a slow compile keeps no ended stream's sessions alive.
  const auto on_grammar = [weak = weak_from_this(),
                           start](const GrammarStore::GrammarResult& grammar) {
    const auto self = weak.lock();
    if (self == nullptr) return;
    if (!grammar.ok())
      return self->Finish({start.id, start.session_id, grammar.status()}, {start.session_id});
    Operation ready = start;
    std::get<Operation::Start>(ready.kind).grammar = *grammar;
    self->PutBack(std::move(ready), {});
  };
  host_.store.PutGrammar(open.grammar_hash, *std::move(open.source), on_grammar, open.stop);
}

absl::StatusOr<Result::Opened> SessionTable::Start(const Operation& operation, Slot& slot,
                                                   Slice slice) {
  const auto& [hash, grammar, index, leading_space] = std::get<Operation::Start>(operation.kind);
  ASSIGN_OR_RETURN(
      Session session,
      Session::Open(grammar, index, host_.options.max_session_token_count, leading_space, slice));
  ASSIGN_OR_RETURN(SessionState state, session.Describe(operation.want));
  slot.session = std::move(session);
  return Result::Opened{.grammar_hash = hash, .grammar = grammar, .state = std::move(state)};
}

absl::StatusOr<Result::Outcome> SessionTable::Run(const Operation& operation, Slot& slot) {
  const Operation::Kind& kind = operation.kind;
  if (const auto* refusal = std::get_if<absl::Status>(&kind)) return *refusal;
  if (!slot.session && !IsAbandoning(operation)) {
    return NotFound("session {} is not open", operation.session_id);
  }

  if (const auto* advance = std::get_if<Operation::Advance>(&kind)) {
    const auto start = std::chrono::steady_clock::now();
    auto state = slot.session->Advance(advance->position, advance->tokens, operation.want);
    if (operation.want.mask && !absl::IsAborted(state.status()))
      host_.mask_seconds.Observe(SecondsSince(start));
    return OutcomeOf(std::move(state));
  }
  if (const auto* roll_back = std::get_if<Operation::RollBack>(&kind)) {
    return OutcomeOf(slot.session->RollBack(roll_back->position, operation.want));
  }
  if (const auto* fork = std::get_if<Operation::Fork>(&kind)) {
    return Fork(slot, fork->new_session_id, operation.want);
  }
  if (const auto* draft = std::get_if<Operation::CheckDraft>(&kind)) {
    if (std::ssize(draft->tokens) > host_.options.max_draft_token_count) {
      return InvalidArgument(
          "a draft of {} tokens is past the limit of {} (see --max-draft-tokens)",
          draft->tokens.size(), host_.options.max_draft_token_count);
    }
    auto states = slot.session->CheckDraft(draft->position, draft->tokens, operation.want);
    if (!states.ok()) return BlameRequest(states.status());
    return Result::CheckedDraft{*std::move(states)};
  }
  slot.session.reset();
  return Result::Closed{};
}

absl::StatusOr<Result::Outcome> SessionTable::Fork(const Slot& parent, uint64_t new_session_id,
                                                   StateParts want) {
  ASSIGN_OR_RETURN(Semaphore::Permit permit, host_.session_permits.Acquire());
  ASSIGN_OR_RETURN(Result::Outcome outcome, OutcomeOf(parent.session->Describe(want)));
  Session session = parent.session->Fork();
  const std::scoped_lock lock(mutex_);
  Slot& copy = slots_.at(new_session_id);
  copy.session = std::move(session);
  copy.permit = std::move(permit);
  return outcome;
}

void SessionTable::PutVocabulary(Operation operation) {
  const auto done = [weak = weak_from_this(), id = operation.id,
                     session_id = operation.session_id](const absl::StatusOr<std::string>& hash) {
    const auto self = weak.lock();
    if (self == nullptr) return;
    if (!hash.ok()) return self->Finish({id, session_id, hash.status()}, {});
    self->Finish({id, session_id, Result::StoredVocabulary{*hash}}, {});
  };
  host_.store.PutVocabulary(std::get<Operation::PutVocabulary>(std::move(operation.kind)).tokens,
                            done);
}

void SessionTable::Finish(Result result, const std::vector<uint64_t>& session_ids) {
  if (!result.outcome.ok() && !absl::IsCancelled(result.outcome.status())) host_.errors.Increment();
  std::unique_lock lock(mutex_);
  result_size_bytes_ += SizeBytes(result);
  results_.push_back(std::move(result));
  for (const uint64_t session_id : session_ids) {
    Slot& slot = slots_.at(session_id);
    if (!slot.session) {
      slot.permit = nullptr;
      slot.last_step_count = 0;
    }
    if (!slot.queue.empty()) {
      Schedule(session_id);
    } else if (slot.session) {
      slot.is_busy = false;
    } else {
      slots_.erase(session_id);
    }
  }
  lock.unlock();
  on_result_();
}

}  // namespace lockstep::grammar
