#include "grammar_service/session/grammar_store.h"

#include <algorithm>

#include "common/program/semaphore.h"
#include "grammar_service/frontend/compile.h"

namespace lockstep::grammar {
namespace {

// A cache entry costs this much however small its grammar is.
constexpr int64_t kEntryOverheadBytes = 512;
// A compile is large past either of these. Few real grammars are.
constexpr int64_t kMaxSmallSourceBytes = 256 << 10;
constexpr int64_t kMaxSmallStepCount = 2'000'000;

}  // namespace

GrammarStore::GrammarStore(const ServiceOptions& options, Metrics& metrics)
    : limits_(options.limits),
      max_queue_size_bytes_(options.compile_queue_size_bytes),
      max_cache_size_bytes_(options.grammar_cache_size_bytes),
      max_vocabulary_count_(options.max_vocabulary_count),
      hits_(metrics.AddCounter("grammar_cache_hits_total", "Grammars that needed no compile.")),
      misses_(metrics.AddCounter("grammar_cache_misses_total", "Grammars that needed a compile.")),
      refusals_(metrics.AddCounter("grammar_refusals_total", "Grammars that did not compile.")),
      cancellations_(
          metrics.AddCounter("grammar_compiles_cancelled_total",
                             "Compiles that ended early because nobody waited for them.")),
      compile_seconds_(
          metrics.AddHistogram("grammar_compile_seconds", "Time to compile a grammar.", -5, 1)),
      pool_(options.compile_thread_count),
      large_pool_(options.large_compile_thread_count) {
  metrics.AddSampled(Metrics::Kind::kGauge, "grammar_cache_size_bytes",
                     "Memory of the compiled grammars that are cached.", [this] {
                       const std::scoped_lock lock(mutex_);
                       return grammars_.weight();
                     });
  metrics.AddSampled(Metrics::Kind::kGauge, "grammar_vocabularies", "Cached vocabularies.", [this] {
    const std::scoped_lock lock(mutex_);
    return vocabularies_.weight();
  });
}

std::shared_ptr<const CompiledGrammar> GrammarStore::FindGrammar(const std::string& hash) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const CompiledGrammar> grammar = FindLocked(hash);
  if (grammar != nullptr) hits_.Increment();
  return grammar;
}

std::shared_ptr<const VocabularyIndex> GrammarStore::FindVocabulary(const std::string& hash) {
  const std::scoped_lock lock(mutex_);
  const auto* index = vocabularies_.Find(hash);
  return index == nullptr ? nullptr : *index;
}

void GrammarStore::PutGrammar(const std::string& hash, ConstraintSource source, OnGrammar done,
                              const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (const std::shared_ptr<const CompiledGrammar> grammar = FindLocked(hash)) {
    lock.unlock();
    hits_.Increment();
    return done(grammar);
  }
  const bool is_new = !jobs_.contains(hash);
  if (const absl::Status room = CheckQueueHasRoom(); is_new && !room.ok()) {
    lock.unlock();
    return done(room);
  }
  Job& job = jobs_[hash];
  if (is_new) {
    const bool is_large = SizeBytes(source) > kMaxSmallSourceBytes;
    Enqueue({.hash = hash,
             .source = std::move(source),
             .stop = job.stop.get_token(),
             .is_large = is_large});
  }
  (is_new ? misses_ : hits_).Increment();
  const auto waiter = std::make_shared<Waiter>();
  waiter->done = std::move(done);
  job.waiters.push_back(waiter);
  lock.unlock();
  waiter->on_stop.emplace(stop, [this, hash, self = waiter.get()] { Withdraw(hash, self); });
}

void GrammarStore::Withdraw(const std::string& hash, const Waiter* waiter) {
  std::unique_lock lock(mutex_);
  const auto job = jobs_.find(hash);
  if (job == jobs_.end()) return;
  std::vector<std::shared_ptr<Waiter>>& waiters = job->second.waiters;
  const auto found =
      std::ranges::find_if(waiters, [&](const auto& each) { return each.get() == waiter; });
  if (found == waiters.end()) return;
  const std::shared_ptr<Waiter> leaving = std::move(*found);
  waiters.erase(found);
  if (waiters.empty()) {
    job->second.stop.request_stop();
    jobs_.erase(job);  // Whoever asks next starts another compile.
  }
  lock.unlock();
  leaving->done(absl::CancelledError("the wait for the compile was given up"));
}

void GrammarStore::PutVocabulary(std::vector<Vocabulary::Token> tokens,
                                 const OnVocabularyHash& done) {
  int64_t size_bytes = 0;
  for (const Vocabulary::Token& token : tokens) size_bytes += sizeof(token) + token.bytes.size();
  std::unique_lock lock(mutex_);
  if (const absl::Status room = CheckQueueHasRoom(); !room.ok()) {
    lock.unlock();
    return done(room);
  }
  Enqueue(pool_, size_bytes,
          [this, tokens = std::move(tokens), done] { done(BuildVocabulary(tokens)); });
}

std::shared_ptr<const CompiledGrammar> GrammarStore::FindLocked(const std::string& hash) {
  const auto found = compiled_.find(hash);
  auto grammar = found == compiled_.end() ? nullptr : found->second.lock();
  if (grammar != nullptr) Keep(hash, grammar);
  return grammar;
}

void GrammarStore::Keep(const std::string& hash,
                        const std::shared_ptr<const CompiledGrammar>& grammar) {
  grammars_.AddWithin(max_cache_size_bytes_, hash, grammar,
                      grammar->size_bytes() + kEntryOverheadBytes);
  compiled_[hash] = grammar;
  if (compiled_.size() < sweep_count_) return;
  std::erase_if(compiled_, [](const auto& each) { return each.second.expired(); });
  sweep_count_ = 2 * compiled_.size();
}

absl::Status GrammarStore::CheckQueueHasRoom() const {
  if (queue_size_bytes_ < max_queue_size_bytes_) return absl::OkStatus();
  return ResourceExhausted("{} bytes wait to be compiled already (see --compile-queue-bytes)",
                           queue_size_bytes_);
}

void GrammarStore::Enqueue(WorkerPool& pool, int64_t size_bytes, std::function<void()> task) {
  queue_size_bytes_ += size_bytes;
  pool.Post([this, size_bytes, task = std::move(task)] {
    std::unique_lock lock(mutex_);
    queue_size_bytes_ -= size_bytes;
    lock.unlock();
    task();
  });
}

void GrammarStore::Enqueue(CompileTask compile) {
  WorkerPool& pool = compile.is_large ? large_pool_ : pool_;
  const int64_t size_bytes = SizeBytes(compile.source);
  Enqueue(pool, size_bytes,
          [this, compile = std::move(compile)]() mutable { BuildGrammar(std::move(compile)); });
}

void GrammarStore::BuildGrammar(CompileTask compile) {
  if (compile.stop.stop_requested()) return cancellations_.Increment();
  Limits limits = limits_;
  if (!compile.is_large)
    limits.max_compile_steps = std::min(limits.max_compile_steps, kMaxSmallStepCount);
  const auto start = std::chrono::steady_clock::now();
  GrammarResult grammar = Compile(compile.source, limits, compile.stop);
  if (absl::IsCancelled(grammar.status())) return cancellations_.Increment();
  if (absl::IsResourceExhausted(grammar.status()) &&
      limits.max_compile_steps < limits_.max_compile_steps) {
    compile.is_large = true;
    const std::scoped_lock lock(mutex_);
    return Enqueue(std::move(compile));
  }
  compile_seconds_.Observe(SecondsSince(start));
  if (!grammar.ok()) {
    refusals_.Increment();
    grammar = BlameRequest(grammar.status());
  }
  std::unique_lock lock(mutex_);
  if (grammar.ok()) Keep(compile.hash, *grammar);
  // Any job under this hash now belongs to a later request.
  if (compile.stop.stop_requested()) return;
  const auto job = jobs_.extract(compile.hash);
  lock.unlock();
  for (const std::shared_ptr<Waiter>& waiter : job.mapped().waiters) waiter->done(grammar);
}

absl::StatusOr<std::string> GrammarStore::BuildVocabulary(
    const std::vector<Vocabulary::Token>& tokens) {
  ASSIGN_OR_RETURN(const std::shared_ptr<const Vocabulary> vocabulary, Vocabulary::Create(tokens));
  if (FindVocabulary(vocabulary->hash()) == nullptr) {
    std::shared_ptr<const VocabularyIndex> index = VocabularyIndex::Create(vocabulary, limits_);
    const std::scoped_lock lock(mutex_);
    vocabularies_.AddWithin(max_vocabulary_count_, vocabulary->hash(), std::move(index));
  }
  return vocabulary->hash();
}

int64_t SizeBytes(const ConstraintSource& source) {
  int64_t size_bytes = sizeof(source) + source.text.size() + source.start_rule.size();
  for (const std::string& choice : source.choices)
    size_bytes += sizeof(std::string) + choice.size();
  return size_bytes;
}

}  // namespace lockstep::grammar
