// Layers of one model that differ in their heads, ropes and windows, as no family's do yet.

#include "tests/compute_service/engine/layers.h"

#include <set>

namespace lockstep::compute {
namespace {

TEST(LayerSpecs, DistinctWindowsAndRopesGetTheirOwnGroupsAndTables) {
  const TemporaryFolder folder;
  const ModelSpec spec = MixedLayers(folder).spec;
  EXPECT_THAT(spec.CacheGroupWindows(), testing::ElementsAre(0, 70, 20));
  const auto is = [](int cache_group, int rope_offset) {
    return testing::AllOf(testing::Field(&AttentionSpec::cache_group, cache_group),
                          testing::Field(&AttentionSpec::rope_offset, rope_offset));
  };
  EXPECT_THAT(spec.Attentions(), testing::ElementsAre(is(1, 0), is(2, 18)));
}

TEST(LayerSpecs, EachLayersOwnSettingsReachTheOutputAndTheFingerprint) {
  const TemporaryFolder folder;
  std::set<std::string> digests;
  std::set<std::string> settings;
  for (int change = 0; change < 5; ++change) {
    Checkpoint checkpoint = MixedLayers(folder);
    LayerSpec& layer = checkpoint.spec.layers[change % 2];
    if (change > 0) change < 3 ? void(layer.rope.theta *= 2) : void(++layer.window_token_count);
    digests.insert(DigestsOf(checkpoint, {.device = "cpu"})[0]);
    settings.insert(ArithmeticSettings(checkpoint.spec));
  }
  EXPECT_EQ(digests.size(), 5);
  EXPECT_EQ(settings.size(), 5);
}

TEST(LayerSpecs, ChunksAndThePrefixCacheChangeNoBitWithThreeCacheGroups) {
  const TemporaryFolder folder;
  const Checkpoint checkpoint = MixedLayers(folder);
  const std::vector<std::string> expected =
      DigestsOf(checkpoint, {.device = "cpu", .no_prefix_cache = true});
  for (const int chunk : {1, 33, 512}) {
    EXPECT_EQ(DigestsOf(checkpoint, {.device = "cpu", .prefill_chunk_token_count = chunk}),
              expected)
        << chunk;
  }
}

}  // namespace
}  // namespace lockstep::compute
