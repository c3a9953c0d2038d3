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

TEST(LruCacheTest, DropsWhatWasUsedLongestAgo) {
  constexpr int kMaxWeight = 10;
  LruCache<std::string, int> cache;
  for (const char* key : {"a", "b", "c"}) cache.AddWithin(kMaxWeight, key, 0, 3);
  ASSERT_NE(cache.Find("a"), nullptr);
  cache.AddWithin(kMaxWeight, "too heavy", 0, 11);
  cache.AddWithin(kMaxWeight, "d", 0, 5);
  for (const char* key : {"b", "c", "too heavy"}) EXPECT_EQ(cache.Find(key), nullptr) << key;
  for (const char* key : {"a", "d"}) EXPECT_NE(cache.Find(key), nullptr) << key;
  EXPECT_EQ(cache.weight(), 8);
}

TEST(LruCacheTest, TakeMovesAValueOutWithItsWeight) {
  LruCache<int, std::unique_ptr<int>> cache;
  for (const int key : {1, 2, 3}) cache.Add(key, std::make_unique<int>(key), key);
  EXPECT_EQ(*cache.Take(2), 2);
  EXPECT_EQ(cache.Peek(2), nullptr);
  EXPECT_EQ(cache.weight(), 4);
}

}  // namespace
}  // namespace lockstep
