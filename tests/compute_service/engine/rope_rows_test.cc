#include "compute_service/model/rope_rows.h"

#include <gmock/gmock.h>

#include "compute_service/model/family.h"
#include "tests/support/random.h"
#include "tests/support/tiny_model.h"

namespace lockstep::compute {
namespace {

TEST(RopeRowsTest, CachedRowsEqualFreshOnesWhateverCameBefore) {
  ModelSpec spec = ParseModelSpec(TinyModel::Gemma4().config).value();
  RopeSpec& long_rope = spec.layers[0].rope;
  long_rope.scaling = RopeSpec::Scaling::kLongRope;
  long_rope.divisors.assign(spec.layers[0].head_size / 2, 1);
  long_rope.long_divisors.assign(spec.layers[0].head_size / 2, 3);
  ASSERT_EQ(spec.RopeTables().size(), 3);
  RopeRows rows(spec, 6);
  Random random(1);
  for (int pass = 0; pass < 200; ++pass) {
    std::vector<compute::Run> runs(2);
    for (compute::Run& run : runs) {
      run = {.row_count = random.Between(1, 3),
             .first_position = random.Between(0, 30),
             .rope_length = random.Between(0, 1) == 0 ? RopeLength::kShort : RopeLength::kLong};
    }
    std::vector<float> expected;
    for (const auto& [rope, size] : spec.RopeTables()) {
      const RopeTable table(rope, size);
      for (const compute::Run& run : runs) {
        for (int i = 0; i < run.row_count; ++i) {
          expected.resize(expected.size() + size);
          table.FillRow(run.first_position + i, std::span(expected).last(size), run.rope_length);
        }
      }
    }
    const std::span<const float> found = rows.For(runs);
    rows.PrepareAfter(runs);
    ASSERT_TRUE(std::ranges::equal(found, expected)) << "pass " << pass;
  }
}

TEST(RopeRowsTest, TheNextChunkAndTheNextTokenNeedNoRowThatWasNotPrepared) {
  RopeRows rows(ParseModelSpec(TinyModel().config).value(), 65);
  std::vector<compute::Run> runs = {{.row_count = 64}, {.row_count = 1, .first_position = 258}};
  rows.For(runs);
  rows.PrepareAfter(runs);
  EXPECT_EQ(rows.computed_count(), 130);
  for (compute::Run& run : runs) run.first_position += run.row_count;
  rows.For(runs);
  EXPECT_EQ(rows.computed_count(), 130);
}

}  // namespace
}  // namespace lockstep::compute
