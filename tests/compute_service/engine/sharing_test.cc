// What requests share: the prefix cache, the passes, and the engine itself from several threads.

#include <numeric>
#include <thread>

#include "tests/compute_service/engine/golden.h"
#include "tests/compute_service/engine/reuse.h"

namespace lockstep::compute {
namespace {

TEST(PrefixCache, WarmEqualsColdAtEveryLength) {
  std::vector<int> counts(70);
  std::iota(counts.begin(), counts.end(), 1);
  counts.insert(counts.end(), {127, 128, 129, 160, 161, 256, 257});
  for (const TinyModel& model : {TinyModel(), TinyModel::GptOss(), TinyModel::Gemma4()}) {
    ExpectThePrefixCacheToChangeNothing({.device = "cpu"}, model, counts);
  }
}

int ReusedCount(Engine& engine, std::vector<TokenId> prompt, std::string salt = "") {
  const Request request = {
      .prompt = std::move(prompt), .max_token_count = 1, .cache_salt = std::move(salt)};
  return Submit(engine, request)->Wait().value().reused_token_count;
}

TEST(PrefixCache, IsSharedOnlyUnderOneSaltAndUpToTheFirstDifference) {
  const auto engine = StartEngine();
  std::vector<TokenId> prompt = PromptOf(100);
  EXPECT_EQ(ReusedCount(*engine, prompt), 0);
  EXPECT_EQ(ReusedCount(*engine, prompt, "other"), 0);
  EXPECT_EQ(ReusedCount(*engine, prompt, "other"), 96);
  prompt[63] ^= 1;
  EXPECT_EQ(ReusedCount(*engine, prompt), 32);
}

TEST(PrefixCache, KeepsNoMoreThanItsSize) {
  const auto engine = StartEngine({.prefix_token_count = 128});
  for (const int count : {100, 101}) EXPECT_EQ(ReusedCount(*engine, PromptOf(count)), 0);
  EXPECT_EQ(ReusedCount(*engine, PromptOf(101)), 96);
  EXPECT_EQ(ReusedCount(*engine, PromptOf(100)), 32);
}

// Notes its name for each token, and has the engine's thread run `on_first` at the first.
struct Narrator final : Listener {
  Narrator(char own_name, std::string& own_story) : name(own_name), story(own_story) {}

  void OnToken(GeneratedToken) override {
    story += name;
    if (on_first) std::exchange(on_first, nullptr)();
  }
  void OnFinish(absl::StatusOr<Summary> summary) override { end.set_value(std::move(summary)); }

  const char name;
  std::string& story;
  std::function<void()> on_first;
  std::promise<absl::StatusOr<Summary>> end;
};

TEST(Scheduler, ALongPromptHoldsUpNeitherAStreamNorAShortPrompt) {
  const auto engine = StartEngine({.prefill_chunk_token_count = 20, .no_drafts = true});
  std::string story;
  const auto stream = std::make_shared<Narrator>('.', story);
  const auto long_one = std::make_shared<Narrator>('L', story);
  const auto short_one = std::make_shared<Narrator>('s', story);
  stream->on_first = [&] {
    EXPECT_OK(engine->Submit({.prompt = PromptOf(390), .max_token_count = 1}, long_one));
    EXPECT_OK(engine->Submit({.prompt = PromptOf(10), .max_token_count = 1}, short_one));
  };
  ASSERT_OK(engine->Submit({.prompt = {1}, .max_token_count = 25, .min_token_count = 25}, stream));
  ASSERT_OK(stream->end.get_future().get());
  EXPECT_EQ(story, "..s" + std::string(19, '.') + "L....");
}

TEST(Scheduler, RequestsThatArriveTogetherComputeTheirPromptOnce) {
  const auto engine = StartEngine({.prefill_chunk_token_count = 100}, TinyModel::GptOss());
  std::string story;
  const auto first = std::make_shared<Narrator>('.', story);
  std::vector<std::shared_ptr<Reply>> replies(4);
  first->on_first = [&] {
    for (auto& reply : replies) reply = Submit(*engine, GoldenRequest(4, 0));
  };
  ASSERT_OK(engine->Submit({.prompt = {1}, .max_token_count = 1}, first));
  ASSERT_OK(first->end.get_future().get());
  for (const auto& reply : replies) {
    EXPECT_EQ(reply->Wait().value().digest, kGptOssDigests[4]);
    EXPECT_EQ(reply->Wait()->reused_token_count, reply == replies[0] ? 0 : 224);
  }
}

TEST(Engine, ThreadsSubmitAndCancelAtRandomOnATinyCache) {
  const auto engine = StartEngine({.thread_count = 2, .kv_token_count = 384}, TinyModel::GptOss());
  const auto drive = [&](uint32_t seed) {
    Random random(seed);
    for (int i = 0; i < 25; ++i) {
      const int index = random.Between(0, 5);
      const auto reply = Submit(*engine, GoldenRequest(index, random.Between(0, 2)));
      const bool cancels = random.Between(0, 2) == 0;
      if (cancels) {
        std::this_thread::sleep_for(std::chrono::microseconds(random.Between(0, 5000)));
        engine->Cancel(reply->id);
      }
      EXPECT_LE(engine->counters().used_kv_block_count, 12);
      if (cancels && absl::IsCancelled(reply->Wait().status())) continue;
      EXPECT_EQ(reply->Wait().value().digest, kGptOssDigests[index]) << "seed " << seed;
    }
  };
  std::array<std::jthread, 6> threads;
  for (uint32_t seed = 0; seed < threads.size(); ++seed) threads[seed] = std::jthread(drive, seed);
  for (std::jthread& thread : threads) thread.join();
  const EngineCounters counters = engine->counters();
  EXPECT_GT(counters.kv_cache_full_total, 0);
  EXPECT_EQ(counters.used_kv_block_count + counters.used_window_block_count, 0);
}

}  // namespace
}  // namespace lockstep::compute
