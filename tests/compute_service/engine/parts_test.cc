// The engine's parts that need no model: the output's text and the page pool.

#include "common/base/utf8.h"
#include "compute_service/engine/output_text.h"
#include "compute_service/kv/page_pool.h"
#include "tests/support/random.h"
#include "tests/support/status_matchers.h"

namespace lockstep::compute {
namespace {

using ::testing::ElementsAre;

TEST(OutputText, StreamsWholeCharactersAndEndsBeforeTheFirstStopString) {
  const std::array<std::string, 5> pieces = {"a", "b", "é", "😀", "\xFF"};
  const std::string stop = "abéa";
  for (uint32_t seed = 0; seed < 500; ++seed) {
    Random random(seed);
    std::string bytes;
    for (int i = 0; i < 100; ++i) bytes += pieces[random.Between(0, seed % 2 == 0 ? 2 : 4)];
    OutputText output({stop}, OutputText::StopRule::kAnywhere);
    std::string streamed;
    for (size_t at = 0, size = 0; at < bytes.size(); at += size) {
      size = random.Between(1, 5);
      if (output.Append(std::string_view(bytes).substr(at, size))) break;
      streamed += output.TakeSettled();
    }
    EXPECT_EQ(streamed + output.TakeRest(), ReplaceInvalidUtf8(bytes.substr(0, bytes.find(stop))))
        << seed;
  }
}

TEST(OutputText, UnderAConstraintCutsOnlyAtSentencesAndAddsNothing) {
  OutputText output({"\n\n"}, OutputText::StopRule::kWhereComplete);
  EXPECT_FALSE(output.Append("{\n\n"));
  EXPECT_EQ(output.TakeSettled(), "{\n\n");
  output.NoteCompleteSizes(std::array<size_t, 2>{4, 5});
  EXPECT_FALSE(output.Append("}\n"));
  EXPECT_EQ(output.TakeSettled(), "}");
  output.NoteCompleteSizes(std::array<size_t, 1>{6});
  EXPECT_TRUE(output.Append("\n"));
  EXPECT_EQ(output.TakeRest(), "");

  OutputText cut_short({}, OutputText::StopRule::kWhereComplete);
  cut_short.Append("a\xC3");
  EXPECT_EQ(cut_short.TakeRest(), "a");
}

TEST(PagePool, LendsTheLowestPagesAndAllOrNothing) {
  PagePool pool(4);
  std::vector<int> first;
  std::vector<int> second;
  ASSERT_TRUE(pool.Grow(first, 33));
  ASSERT_TRUE(pool.Grow(second, 32));
  EXPECT_FALSE(pool.Grow(second, 65));
  EXPECT_THAT(second, ElementsAre(2));
  pool.Release(first);
  ASSERT_TRUE(pool.Grow(second, 128));
  EXPECT_THAT(second, ElementsAre(2, 0, 1, 3));
  EXPECT_EQ(pool.used_count(), 4);
}

TEST(PagePool, TakesBackWholePagesBeforeAPositionOnce) {
  PagePool pool(4);
  std::vector<int> pages;
  ASSERT_TRUE(pool.Grow(pages, 128));
  pool.ReleaseBefore(pages, 63);
  pool.ReleaseBefore(pages, 64);
  ASSERT_TRUE(pool.Grow(pages, 129));
  EXPECT_THAT(pages, ElementsAre(kNoPage, kNoPage, 2, 3, 0));
  pool.Release(pages);
  EXPECT_EQ(pool.used_count(), 0);
}

}  // namespace
}  // namespace lockstep::compute
