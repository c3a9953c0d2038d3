#include "common/base/lru_cache.h"

#include <memory>
#include <string>

#include "gtest/gtest.h"

namespace lockstep {
namespace {

TEST(LruCacheTest, FindAndAddCountAsUsesButPeekDoesNot) {
  LruCache<std::string, int> cache;
  for (const int value : {1, 2, 3, 4}) cache.Add(std::to_string(value), value);
  EXPECT_EQ(*cache.Find("1"), 1);
  EXPECT_EQ(*cache.Peek("2"), 2);
  EXPECT_FALSE(cache.Add("3", 30).second);
  EXPECT_EQ(cache.Find("5"), nullptr);
  for (const int value : {2, 4, 1, 3}) EXPECT_EQ(cache.TakeOldest(), value);
  EXPECT_TRUE(cache.empty());
}

TEST(LruCacheTest, TrimEvictsByWeight) {
  LruCache<int, std::unique_ptr<int>> cache;
  for (const int key : {1, 2, 3}) cache.Add(key, std::make_unique<int>(key), 10 * key);
  cache.Trim(50);
  EXPECT_EQ(cache.Peek(1), nullptr);
  EXPECT_EQ(cache.weight(), 50);
  EXPECT_EQ(*cache.Take(3), 3);
  EXPECT_EQ(cache.weight(), 20);
}

}  // namespace
}  // namespace lockstep
