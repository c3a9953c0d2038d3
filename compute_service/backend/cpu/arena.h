// Hands out zeroed memory on huge pages, all of which is freed with the arena. A page becomes
// resident when it is first touched. Not thread-safe.

#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "common/base/status.h"

namespace lockstep::compute {

class Arena {
 public:
  // A kernel may read this far past the end of an allocation, into lanes that it then drops.
  static constexpr size_t kSlackBytes = 256;

  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Aligned to a cache line.
  absl::StatusOr<void*> Allocate(size_t size_bytes);
  // Takes back all but the first `size_bytes` of the last allocation, which starts at `data`.
  void ShrinkLast(void* data, size_t size_bytes);

 private:
  std::vector<std::span<std::byte>> mappings_;
  std::span<std::byte> unused_;  // The end of the last mapping.
};

}  // namespace lockstep::compute
