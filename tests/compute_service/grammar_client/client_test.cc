// The grammar client against real sessions, on replicas that come and go.

#include "compute_service/grammar_client/client.h"

#include <atomic>
#include <thread>

#include "compute_service/grammar_client/schema_note.h"
#include "tests/compute_service/grammar_client/replicas.h"
#include "tests/support/random.h"
#include "tests/support/status_matchers.h"

namespace lockstep::compute {
namespace {

using ::testing::HasSubstr;

class GrammarClientTest : public testing::Test {
 protected:
  void SetUp() override { Connect(/*timeout_seconds=*/300); }
  void TearDown() override {
    timers_.Stop();
    client_.reset();
  }

  void Connect(double timeout_seconds) {
    client_.emplace(GrammarPeer{replicas_}, Vocabulary::OfBytes(), timeout_seconds, timers_,
                    [this] { ++rebuild_count_; });
  }

  absl::StatusOr<GrammarClient::OpenedSession> Open(const grammar::v1::Grammar& grammar,
                                                    const std::stop_token& stop = {}) {
    const auto opened =
        std::make_shared<std::promise<absl::StatusOr<GrammarClient::OpenedSession>>>();
    auto future = opened->get_future();
    client_->Open(grammar, {}, stop,
                  [opened](auto session) { opened->set_value(std::move(session)); });
    return future.get();
  }

  std::unique_ptr<MaskSource> OpenRegex(const std::string& regex) {
    grammar::v1::Grammar grammar;
    grammar.set_regex(regex);
    return std::move(Open(grammar).value().masks);
  }

  // The allowed bytes, with "$" for the end token; or else the error.
  static std::string Allowed(MaskSource& masks) {
    std::optional<absl::StatusOr<MaskState>> state;
    while (!(state = masks.Await(std::chrono::milliseconds(10)))) continue;
    if (!state->ok()) return ErrorOf(*state);
    std::string allowed;
    (*state)->mask->ForEachAllowed(
        [&](TokenId token) { allowed += token < 256 ? static_cast<char>(token) : '$'; });
    return allowed;
  }

  const std::shared_ptr<Replicas> replicas_ = std::make_shared<Replicas>();
  WorkerPool timers_{2};
  std::atomic<int> rebuild_count_ = 0;
  std::optional<GrammarClient> client_;
};

TEST_F(GrammarClientTest, AdvancesRollsBackAndClosesItsSession) {
  std::unique_ptr<MaskSource> masks = OpenRegex("ab|cd");
  EXPECT_EQ(Allowed(*masks), "ac");
  masks->Advance('a');
  EXPECT_EQ(Allowed(*masks), "b");
  masks->Rollback();
  masks->Advance('c');
  EXPECT_EQ(Allowed(*masks), "d");
  EXPECT_EQ(replicas_->OpenSessionCount(), 1);
  masks = nullptr;
  while (replicas_->OpenSessionCount() > 0) std::this_thread::yield();
}

TEST_F(GrammarClientTest, APrefetchedMaskIsReadyAtOnceAndAWrongDraftIsForgotten) {
  const std::unique_ptr<MaskSource> masks = OpenRegex("a(bx|cy)");
  masks->PrefetchMasks(std::array<TokenId, 2>{'a', 'b'});
  while (masks->PrefetchedMasks().size() < 2) std::this_thread::yield();
  const std::shared_ptr<const TokenMask> prefetched = masks->PrefetchedMasks()[0];
  masks->Advance('a');
  EXPECT_EQ(masks->Await({}).value()->mask, prefetched);
  masks->Advance('c');
  EXPECT_EQ(Allowed(*masks), "y");
  EXPECT_THAT(masks->PrefetchedMasks(), testing::IsEmpty());
}

TEST_F(GrammarClientTest, ASessionIsRebuiltOnTheNextReplica) {
  const std::unique_ptr<MaskSource> masks = OpenRegex("abc");
  masks->Advance('a');
  EXPECT_EQ(Allowed(*masks), "b");
  replicas_->Restart();
  masks->Advance('b');
  EXPECT_EQ(Allowed(*masks), "c");
  EXPECT_EQ(rebuild_count_, 1);
}

TEST_F(GrammarClientTest, ConcurrentSessionsGetTheirOwnMasksWhileReplicasRestart) {
  std::atomic<int> step_count = 0;
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (uint32_t seed = 0; seed < 6; ++seed) {
    threads.emplace_back([&, seed] {
      Random random(seed);
      std::string text(60, 'a');
      for (char& letter : text) letter = static_cast<char>(random.Between('a', 'z'));
      const std::unique_ptr<MaskSource> masks = OpenRegex(text);
      for (const char letter : text) {
        EXPECT_EQ(Allowed(*masks), std::string(1, letter)) << "seed " << seed;
        if (random.Between(0, 1) == 0) masks->PrefetchMasks(std::array<TokenId, 1>{letter});
        masks->Advance(letter);
        ++step_count;
      }
      EXPECT_EQ(Allowed(*masks), "$") << "seed " << seed;
    });
  }
  for (const int count : {10, 100, 200}) {
    while (step_count < count) std::this_thread::yield();
    replicas_->Restart();
  }
}

TEST_F(GrammarClientTest, WithoutAReplicaAnOpenIsCancelledOrTimesOut) {
  replicas_->Stop();
  grammar::v1::Grammar grammar;
  grammar.set_regex("a");
  std::stop_source stop;
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(Open(grammar, stop.get_token()).status()));
  Connect(/*timeout_seconds=*/0.05);
  const absl::Status error = Open(grammar).status();
  EXPECT_TRUE(absl::IsUnavailable(error));
  EXPECT_THAT(ErrorOf(error), HasSubstr("--grammar-timeout"));
}

TEST_F(GrammarClientTest, AnErrorInAnEmbeddedSchemaCarriesItsLine) {
  grammar::v1::Grammar grammar;
  grammar.set_lark("start: value\n\nvalue: %json {\"type\": \"nothing\"}");
  const absl::Status error = Open(grammar).status();
  EXPECT_TRUE(absl::IsInvalidArgument(error));
  EXPECT_EQ(SchemaNoteOf(error).line(), 3);
  EXPECT_THAT(SchemaNoteOf(error).text(), testing::StartsWith("#/type"));
}

}  // namespace
}  // namespace lockstep::compute
