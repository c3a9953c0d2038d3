// What a client over gRPC cannot see: the bounds on memory, and who waits for whom.

#include "grammar_service/session/session_table.h"

#include <future>
#include <latch>
#include <semaphore>
#include <thread>

#include "grammar_service/frontend/compile.h"
#include "tests/support/random.h"
#include "tests/support/status_matchers.h"

namespace lockstep::grammar {
namespace {

ConstraintSource Regex(std::string pattern) {
  return {.kind = ConstraintKind::kRegex, .text = std::move(pattern)};
}

class SessionTableTest : public testing::Test {
 protected:
  void SetUp() override {
    table_->Submit({.kind = Operation::PutVocabulary{{{"a"}, {"<end>", TokenKind::kEnd}}}});
    const std::vector<Result> stored = Take(1);
    ASSERT_OK(stored[0].outcome);
    vocabulary_hash_ = std::get<Result::StoredVocabulary>(*stored[0].outcome).hash;
    Open(1, "a*");
    ASSERT_OK(Take(1)[0].outcome);
  }

  void Open(uint64_t session_id, const std::string& pattern) {
    table_->Submit({.session_id = session_id,
                    .kind = Operation::Open{vocabulary_hash_, pattern, Regex(pattern)}});
  }

  void Advance(uint64_t session_id, int position) {
    table_->Submit({.session_id = session_id,
                    .want = {.mask = true},
                    .kind = Operation::Advance{position, {0}}});
  }

  std::vector<Result> Take(size_t count) {
    std::vector<Result> results;
    while (results.size() < count) {
      announced_.acquire();
      std::ranges::move(table_->TakeResults(), std::back_inserter(results));
    }
    return results;
  }

  // Keeps the one compile thread busy until `release_` is counted down.
  void StallCompiles() {
    std::latch stalled(1);
    host_.store.PutGrammar("stall", Regex("b"), [&](const GrammarStore::GrammarResult&) {
      stalled.count_down();
      release_.wait();
    });
    stalled.wait();
  }

  // The queue holds one task, and one thread runs them in order.
  void AwaitEmptyQueue() {
    for (bool has_run = false; !has_run;) {
      std::promise<bool> accepted;
      host_.store.PutVocabulary({{"a"}, {"<end>", TokenKind::kEnd}},
                                [&](const auto& hash) { accepted.set_value(hash.ok()); });
      has_run = accepted.get_future().get();
    }
  }

  static constexpr int kBufferSizeBytes = 4096;

  std::counting_semaphore<> announced_{0};
  std::latch release_{1};
  Metrics metrics_;
  SessionHost host_{{.compile_thread_count = 1,
                     .compile_queue_size_bytes = 1,
                     .stream_buffer_size_bytes = kBufferSizeBytes},
                    metrics_};
  std::shared_ptr<SessionTable> table_ =
      SessionTable::Create(host_, [this] { announced_.release(); });
  std::string vocabulary_hash_;
};

TEST_F(SessionTableTest, ASlowCompileHoldsUpOnlyItsOwnSessions) {
  StallCompiles();
  Open(2, "a+");
  Advance(2, 0);
  Open(3, "a*");
  Advance(1, 0);
  for (const Result& result : Take(2)) {
    EXPECT_NE(result.session_id, 2);
    EXPECT_OK(result.outcome);
  }
  release_.count_down();
  for (const Result& result : Take(2)) EXPECT_OK(result.outcome);
}

TEST_F(SessionTableTest, EqualGrammarsShareACompileAndAFullQueueRefuses) {
  StallCompiles();
  std::array<std::promise<GrammarStore::GrammarResult>, 3> results;
  for (size_t i = 0; const char* pattern : {"a+", "a+", "a?"}) {
    host_.store.PutGrammar(pattern, Regex(pattern),
                           [&result = results[i++]](const auto& got) { result.set_value(got); });
  }
  release_.count_down();
  EXPECT_EQ(results[0].get_future().get().value(), results[1].get_future().get().value());
  EXPECT_TRUE(absl::IsResourceExhausted(results[2].get_future().get().status()));
}

TEST_F(SessionTableTest, AVocabularyThatWaitsToBeIndexedHoldsUpNoSession) {
  StallCompiles();
  table_->Submit({.kind = Operation::PutVocabulary{{{"b"}}}});
  Open(2, "a*");
  Advance(1, 0);
  for (const Result& result : Take(2)) {
    EXPECT_NE(result.session_id, 0);
    EXPECT_OK(result.outcome);
  }
  release_.count_down();
  EXPECT_OK(Take(1)[0].outcome);
}

TEST_F(SessionTableTest, AnAbandonedOpenEndsWithoutItsCompileAndItsIdIsFreeAgain) {
  StallCompiles();
  Open(2, "a+");
  Advance(2, 0);
  table_->Submit({.session_id = 2, .kind = Operation::Close{.abandon = true}});
  const std::vector<Result> results = Take(3);
  EXPECT_TRUE(absl::IsCancelled(results[0].outcome.status()));
  EXPECT_TRUE(absl::IsNotFound(results[1].outcome.status()));
  EXPECT_OK(results[2].outcome);
  EXPECT_EQ(host_.session_permits.running_count(), 1);

  release_.count_down();
  AwaitEmptyQueue();
  EXPECT_EQ(host_.store.FindGrammar("a+"), nullptr);
  Open(2, "a+");
  EXPECT_OK(Take(1)[0].outcome);
}

TEST_F(SessionTableTest, ACompileGoesOnWhileAnybodyWaitsForIt) {
  StallCompiles();
  std::array<std::stop_source, 2> stops;
  std::array<std::promise<GrammarStore::GrammarResult>, 2> results;
  for (size_t i = 0; i < 2; ++i) {
    host_.store.PutGrammar(
        "a+", Regex("a+"), [&result = results[i]](const auto& got) { result.set_value(got); },
        stops[i].get_token());
  }
  stops[0].request_stop();
  EXPECT_TRUE(absl::IsCancelled(results[0].get_future().get().status()));
  release_.count_down();
  EXPECT_OK(results[1].get_future().get());
  stops[1].request_stop();  // A second answer would throw.
}

TEST(CompileTest, AStopEndsACompileOfEachKind) {
  std::stop_source stop;
  stop.request_stop();
  for (const ConstraintSource& source :
       {Regex("a+b"), ConstraintSource{.kind = ConstraintKind::kLark, .text = "start: /a+/"},
        ConstraintSource{.kind = ConstraintKind::kJsonSchema, .text = R"({"pattern": "a"})"},
        ConstraintSource{.kind = ConstraintKind::kChoice, .choices = {"a", "b"}}}) {
    EXPECT_OK(Compile(source));
    EXPECT_TRUE(absl::IsCancelled(Compile(source, {}, stop.get_token()).status())) << source.text;
  }
}

TEST_F(SessionTableTest, AReaderThatStallsStopsTheWorkAndLosesNothing) {
  constexpr int kCount = 2000;
  for (int position = 0; position < kCount; ++position) Advance(1, position);
  EXPECT_FALSE(table_->HasRoom());
  for (int position = 0; position < kCount;) {
    const std::vector<Result> results = Take(1);
    ASSERT_LE(results.size() * sizeof(Result), kBufferSizeBytes);
    for (const Result& result : results) {
      ASSERT_EQ(std::get<SessionState>(result.outcome.value()).position, ++position);
    }
  }
  EXPECT_TRUE(table_->HasRoom());
  EXPECT_TRUE(table_->IsIdle());
}

// A stream with one operation under way at a time.
class Client {
 public:
  explicit Client(SessionHost& host)
      : table_(SessionTable::Create(host, [inbox = inbox_] {
          const std::scoped_lock lock(inbox->mutex);
          inbox->changed.notify_one();
        })) {}

  template <typename Outcome>
  Outcome Call(uint64_t session_id, Operation::Kind kind) {
    table_->Submit(
        {.session_id = session_id,
         .want = {.mask = true, .sentence_sizes = true, .forced_bytes = true, .ending = true},
         .kind = std::move(kind)});
    std::vector<Result> results;
    std::unique_lock lock(inbox_->mutex);
    inbox_->changed.wait(lock, [&] { return !(results = table_->TakeResults()).empty(); });
    return std::get<Outcome>(results[0].outcome.value());
  }

 private:
  struct Inbox {
    std::mutex mutex;
    std::condition_variable changed;
  };

  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  const std::shared_ptr<SessionTable> table_;
};

const Operation::PutVocabulary kOneLetter = {{{"a"}, {"<end>", TokenKind::kEnd}}};

TEST(SessionHostTest, StreamsOnSeveralThreadsShareCachesThatKeepOverflowing) {
  Metrics metrics;
  SessionHost host({.limits = {.max_cache_bytes = 20'000}, .grammar_cache_size_bytes = 8000},
                   metrics);
  const auto drive = [&](uint32_t seed) {
    Random random(seed);
    Client client(host);
    const std::string vocabulary = client.Call<Result::StoredVocabulary>(0, kOneLetter).hash;
    for (uint64_t id = 1; id < 200; id += 2) {
      const int count = random.Between(2, 24);
      const std::string pattern = fmt::format("a{{{}}}", count);
      client.Call<Result::Opened>(id, Operation::Open{vocabulary, pattern, Regex(pattern)});
      const int taken = random.Between(1, count);
      const auto state =
          client.Call<SessionState>(id, Operation::Advance{0, std::vector(taken, 0)});
      EXPECT_EQ(state.forced_bytes, std::string(count - taken, 'a')) << "seed " << seed;
      EXPECT_EQ(state.mask->Allows(1), taken == count) << "seed " << seed;
      const auto checked =
          client.Call<Result::CheckedDraft>(id, Operation::CheckDraft{taken, {0, 0}});
      EXPECT_EQ(checked.states.size(), std::min(2, count - taken)) << "seed " << seed;
      if (random.Between(0, 3) > 0) client.Call<Result::Closed>(id, Operation::Close{});
    }
  };
  std::array<std::jthread, 4> threads;
  for (uint32_t seed = 0; seed < threads.size(); ++seed) threads[seed] = std::jthread(drive, seed);
  for (std::jthread& thread : threads) thread.join();
  EXPECT_TRUE(
      host.session_permits.Drain(std::chrono::steady_clock::now() + std::chrono::minutes(5)));
}

TEST(SessionHostTest, AGrammarIsFoundWhileASessionHoldsItHoweverSmallTheCache) {
  Metrics metrics;
  SessionHost host({.grammar_cache_size_bytes = 1}, metrics);
  Client client(host);
  const std::string vocabulary = client.Call<Result::StoredVocabulary>(0, kOneLetter).hash;
  const auto first = client.Call<Result::Opened>(1, Operation::Open{vocabulary, "a", Regex("a")});
  const auto second = client.Call<Result::Opened>(2, Operation::Open{vocabulary, "a"});
  EXPECT_EQ(first.state.mask, second.state.mask);
}

TEST(SessionHostTest, AStrippedSpaceIsNoPartOfTheTextInAnyOperation) {
  using testing::ElementsAre;
  Metrics metrics;
  SessionHost host({}, metrics);
  Client client(host);
  const Operation::PutVocabulary tokens = {
      {{" "}, {"a"}, {" aa"}, {" aaa"}, {"<end>", TokenKind::kEnd}}};
  const std::string vocabulary = client.Call<Result::StoredVocabulary>(0, tokens).hash;
  const Operation::Open open = {vocabulary, "a{1,3}", Regex("a{1,3}"), LeadingSpace::kStripped};
  const SessionState first = client.Call<Result::Opened>(1, open).state;
  EXPECT_EQ(first.mask->AllowedCount(), 4);
  EXPECT_EQ(first.forced_bytes, "a");
  EXPECT_FALSE(first.is_ending_final);

  const auto draft = client.Call<Result::CheckedDraft>(1, Operation::CheckDraft{0, {2, 1, 1}});
  ASSERT_EQ(draft.states.size(), 2);
  EXPECT_THAT(draft.states[0].sentence_sizes_bytes, ElementsAre(1, 2));
  EXPECT_FALSE(draft.states[0].is_ending_final);
  EXPECT_THAT(draft.states[1].sentence_sizes_bytes, ElementsAre(3));
  EXPECT_TRUE(draft.states[1].is_ending_final);

  const auto spaced = client.Call<SessionState>(1, Operation::Advance{0, {0}});
  EXPECT_TRUE(spaced.mask->AllowedCount() == 1 && spaced.mask->Allows(1));
  EXPECT_EQ(client.Call<SessionState>(1, Operation::Fork{2}).mask, spaced.mask);
  EXPECT_EQ(client.Call<SessionState>(2, Operation::RollBack{0}).mask, first.mask);
  EXPECT_THAT(client.Call<SessionState>(2, Operation::Advance{0, {3}}).sentence_sizes_bytes,
              ElementsAre(1, 2, 3));

  const auto kept = client.Call<Result::Opened>(3, Operation::Open{vocabulary, "a{1,3}"});
  EXPECT_EQ(*kept.state.mask, *spaced.mask);
}

}  // namespace
}  // namespace lockstep::grammar
