// A model whose two layers share no shape, for the tests of every device.

#pragma once

#include "compute_service/model/family.h"
#include "tests/compute_service/engine/harness.h"

namespace lockstep::compute {

// The second layer cuts the same tensors into fewer and wider heads, so only the norms of the heads
// have to go.
inline Checkpoint MixedLayers(const TemporaryFolder& folder) {
  if (!std::filesystem::exists(folder.path() / "config.json")) TinyModel().WriteTo(folder);
  Checkpoint checkpoint = OpenCheckpoint(folder.path()).value();
  checkpoint.spec.layers[0].window_token_count = 70;
  LayerSpec& second = checkpoint.spec.layers[1];
  second.query_head_count = 3;
  second.kv_head_count = 1;
  second.head_size = 36;
  second.head_norms = false;
  second.window_token_count = 20;
  second.rope = {.theta = 500};
  return checkpoint;
}

// The digests of requests that run one after another, and whose prompts begin alike.
inline std::vector<std::string> DigestsOf(const Checkpoint& checkpoint,
                                          const EngineOptions& options) {
  const std::unique_ptr<Engine> engine =
      Engine::Create(checkpoint, Vocabulary::OfBytes(), options).value();
  std::vector<std::string> digests;
  int reused_count = 0;
  for (const int count : {140, 140, 100}) {
    std::vector<TokenId> prompt = PromptOf(140);
    prompt.resize(count);
    const Summary summary =
        Submit(*engine, {.prompt = prompt, .max_token_count = 4})->Wait().value();
    digests.push_back(summary.digest);
    reused_count += summary.reused_token_count;
  }
  EXPECT_EQ(reused_count > 0, !options.no_prefix_cache);
  return digests;
}

}  // namespace lockstep::compute
