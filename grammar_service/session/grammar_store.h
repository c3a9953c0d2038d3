// Compiles grammars and indexes vocabularies on its own threads, and keeps them by hash in bounded
// caches. Thread-safe. A callback runs without the store's lock: on one of those threads, on a
// thread that requests a stop, or before the call returns.
//
// A compile first runs with a small step limit. If it needs more, it starts again on a second,
// smaller thread pool. So large or bad grammars never delay ordinary ones, and only a few of them
// hold memory at a time.

#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/base/lru_cache.h"
#include "common/program/metrics.h"
#include "common/program/worker_pool.h"
#include "grammar_service/grammar/source.h"
#include "grammar_service/mask/vocabulary_index.h"
#include "grammar_service/parser/compiled_grammar.h"
#include "grammar_service/session/options.h"

namespace lockstep::grammar {

// The memory that a source holds while it waits.
int64_t SizeBytes(const ConstraintSource& source);

class GrammarStore {
 public:
  using GrammarResult = absl::StatusOr<std::shared_ptr<const CompiledGrammar>>;
  using OnGrammar = std::function<void(const GrammarResult&)>;
  using OnVocabularyHash = std::function<void(const absl::StatusOr<std::string>&)>;

  GrammarStore(const ServiceOptions& options, Metrics& metrics);

  ~GrammarStore() { Stop(); }

  // Each is null if it is not known.
  std::shared_ptr<const CompiledGrammar> FindGrammar(const std::string& hash);
  std::shared_ptr<const VocabularyIndex> FindVocabulary(const std::string& hash);

  // `hash` must name `source`. Calls for one hash share one compile. RESOURCE_EXHAUSTED means that
  // the queue is full; a grammar past a limit is INVALID_ARGUMENT, since no retry can help it.
  // Once `stop` is requested the answer is CANCELLED, and a compile that nobody waits for ends.
  void PutGrammar(const std::string& hash, ConstraintSource source, OnGrammar done,
                  const std::stop_token& stop = {});
  void PutVocabulary(std::vector<Vocabulary::Token> tokens, const OnVocabularyHash& done);

  // Waits for what is being built, and drops the rest without calling back.
  void Stop() {
    pool_.Stop();
    large_pool_.Stop();
  }

 private:
  // Destroying one waits for its `on_stop`, which takes the lock, so never do that under the lock.
  struct Waiter {
    OnGrammar done;
    std::optional<std::stop_callback<std::function<void()>>> on_stop;
  };
  // A compile that is queued or running. It has at least one waiter.
  struct Job {
    std::stop_source stop;
    std::vector<std::shared_ptr<Waiter>> waiters;
  };

  struct CompileTask {
    std::string hash;
    ConstraintSource source;
    std::stop_token stop;
    bool is_large;
  };

  // These need the lock.
  std::shared_ptr<const CompiledGrammar> FindLocked(const std::string& hash);
  void Keep(const std::string& hash, const std::shared_ptr<const CompiledGrammar>& grammar);
  absl::Status CheckQueueHasRoom() const;
  void Enqueue(WorkerPool& pool, int64_t size_bytes, std::function<void()> task);
  void Enqueue(CompileTask compile);

  void BuildGrammar(CompileTask compile);
  void Withdraw(const std::string& hash, const Waiter* waiter);
  absl::StatusOr<std::string> BuildVocabulary(const std::vector<Vocabulary::Token>& tokens);

  const Limits limits_;
  const int64_t max_queue_size_bytes_;
  const int64_t max_cache_size_bytes_;
  const int max_vocabulary_count_;
  prometheus::Counter& hits_;
  prometheus::Counter& misses_;
  prometheus::Counter& refusals_;
  prometheus::Counter& cancellations_;
  prometheus::Histogram& compile_seconds_;

  std::mutex mutex_;
  LruCache<std::string, std::shared_ptr<const CompiledGrammar>> grammars_;  // Weighed in bytes.
  LruCache<std::string, std::shared_ptr<const VocabularyIndex>> vocabularies_;
  // Every grammar that is still alive. A session may hold one that the cache has evicted, and a
  // second copy would not share its workspaces.
  std::unordered_map<std::string, std::weak_ptr<const CompiledGrammar>> compiled_;
  size_t sweep_count_ = 0;  // When `compiled_` reaches this size, expired entries are removed.
  std::unordered_map<std::string, Job> jobs_;
  int64_t queue_size_bytes_ = 0;

  WorkerPool pool_;
  WorkerPool large_pool_;
};

}  // namespace lockstep::grammar
