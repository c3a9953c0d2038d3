// A request's digest depends on the request and the model, and on nothing else.

#include "compute_service/backend/cpu/cpu_device.h"
#include "tests/compute_service/engine/golden.h"

namespace lockstep::compute {
namespace {

class SameTest : public testing::TestWithParam<Variant> {
 protected:
  static std::unique_ptr<Engine> Start(const EngineOptions& options) {
    return GetParam().Start(options);
  }
  static void ExpectGoldenDigests(Engine& engine, uint32_t seed) {
    compute::ExpectGoldenDigests(engine, seed, GetParam().digests);
  }
};

TEST_P(SameTest, AloneAndInABatchOnEachInstructionSetAndThreadCount) {
  for (const std::string& isa : SupportedIsas()) {
    for (const int thread_count : {1, 2, 5}) {
      for (const int batch_count : {1, 6}) {
        SCOPED_TRACE(fmt::format("{}, {} threads, batches of {}", isa, thread_count, batch_count));
        ExpectGoldenDigests(
            *Start({.isa = isa, .thread_count = thread_count, .max_batch_count = batch_count}), 0);
      }
    }
  }
}

TEST_P(SameTest, WithAnyPrefillChunk) {
  for (const int chunk : {1, 2, 3, 7, 13, 31, 32, 33, 127, 128, 129, 193, 100'000}) {
    SCOPED_TRACE(fmt::format("chunks of {}", chunk));
    ExpectGoldenDigests(
        *Start({.max_batch_count = 1 + chunk % 5, .prefill_chunk_token_count = chunk}), chunk);
  }
}

TEST_P(SameTest, UnderAnyMixOfSettingsAndOrderOfArrival) {
  const std::vector<std::string> isas = SupportedIsas();
  for (uint32_t seed = 0; seed < 16; ++seed) {
    Random random(seed);
    ExpectGoldenDigests(*Start({.isa = isas[random.Between(0, static_cast<int>(isas.size()) - 1)],
                                .thread_count = random.Between(1, 4),
                                .max_batch_count = random.Between(1, 7),
                                .prefill_chunk_token_count = random.Between(1, 200),
                                .kv_token_count = random.Between(320, 1200),
                                .no_certified_head = random.Between(0, 1) == 0,
                                .no_packed_weights = seed % 2 == 0}),
                        seed);
  }
}

TEST_P(SameTest, WhenPreemptedAndOnPagesThatOthersHaveUsed) {
  const std::unique_ptr<Engine> engine =
      Start({.prefill_chunk_token_count = 50, .kv_token_count = 320});
  for (uint32_t seed = 0; seed < 12; ++seed) ExpectGoldenDigests(*engine, seed);
  EXPECT_GT(engine->counters().preemption_total, 0);
}

// The token before a dropped one runs again, and needs the whole of its window.
TEST_P(SameTest, WhenATokenIsDroppedAtEachPlaceInAPage) {
  const std::unique_ptr<Engine> engine = Start({.prefill_chunk_token_count = 7});
  const std::unique_ptr<Engine> whole = Start({});
  for (int count = 150; count < 150 + kPageTokenCount; ++count) {
    const auto request = [&](int late_poll_count) {
      return Request{.prompt = PromptOf(count),
                     .max_token_count = 4,
                     .masks = LettersOf({.late_poll_count = late_poll_count})};
    };
    const auto reply = Submit(*engine, request(count % 4));
    ASSERT_OK(reply->Wait());
    EXPECT_EQ(reply->Wait()->digest, Submit(*whole, request(0))->Wait().value().digest) << count;
  }
}

INSTANTIATE_TEST_SUITE_P(Tiny, SameTest, testing::ValuesIn(GoldenVariants()),
                         testing::PrintToStringParamName());

TEST(Same, UnderThePlainKernelWhichTakesTheCacheBackToFp32) {
  const EngineOptions options = {.kv_type = "int8", .attention = "plain"};
  ExpectGoldenDigests(*StartEngine(options), 0, kDenseDigests);
  ExpectGoldenDigests(*StartEngine(options, TinyModel::GptOss()), 0, kGptOssDigests);
}

TEST(Same, TheSeedAndEachWeightReachTheDigest) {
  Request reseeded = GoldenRequest(1, 0);
  ++reseeded.sampling.seed;
  const std::unique_ptr<Engine> engine = StartEngine();
  EXPECT_NE(Submit(*engine, std::move(reseeded))->Wait()->digest, kDenseDigests[1]);

  TinyModel model;
  model.tensors["model.layers.0.mlp.down_proj.weight"].bytes[1000] ^= 1;
  const std::unique_ptr<Engine> changed = StartEngine({}, model);
  EXPECT_NE(Submit(*changed, GoldenRequest(0, 0))->Wait()->digest, kDenseDigests[0]);
  EXPECT_NE(changed->facts().weights_hash, engine->facts().weights_hash);
}

TEST(Same, TheWeightsHashCoversWhatReachesTheArithmeticAndNoMore) {
  TinyModel model;
  model.config["transformers_version"] = "9";
  EXPECT_EQ(StartEngine({}, model)->facts().weights_hash, "ab617ebf5dd6c3d0596b8af7a74438cd");
  model.config["rope_theta"] = 20000;
  EXPECT_NE(StartEngine({}, model)->facts().weights_hash, StartEngine()->facts().weights_hash);
}

}  // namespace
}  // namespace lockstep::compute
