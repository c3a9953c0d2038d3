// A vector whose elements never move. It is for large elements, for which std::deque's blocks of
// 512 bytes would mean an allocation for every second or third, and a division in every look-up.

#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

namespace lockstep::grammar {

template <typename T>
class StableVector {
 public:
  StableVector() = default;
  // A copy's blocks would have no room to grow.
  StableVector(const StableVector&) = delete;
  StableVector(StableVector&&) noexcept = default;
  StableVector& operator=(StableVector&&) noexcept = default;

  size_t size() const { return size_; }
  T& operator[](size_t index) { return blocks_[index / kBlockSize][index % kBlockSize]; }
  const T& operator[](size_t index) const {
    return blocks_[index / kBlockSize][index % kBlockSize];
  }

  template <typename... Arguments>
  T& emplace_back(Arguments&&... arguments) {
    if (size_ == blocks_.size() * kBlockSize) blocks_.emplace_back().reserve(kBlockSize);
    return blocks_[size_++ / kBlockSize].emplace_back(std::forward<Arguments>(arguments)...);
  }

  void Truncate(size_t size) {
    while (size_ > size) blocks_[--size_ / kBlockSize].pop_back();
    blocks_.resize(std::min(blocks_.size(), size_ / kBlockSize + 1));
  }

 private:
  static constexpr size_t kBlockSize = 32;

  std::vector<std::vector<T>> blocks_;
  size_t size_ = 0;
};

}  // namespace lockstep::grammar
