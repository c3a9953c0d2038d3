#include "compute_service/backend/cpu/arena.h"

#include <sys/mman.h>

#include <algorithm>

#include "common/base/rounding.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size_bytes)
#define ASAN_UNPOISON_MEMORY_REGION(address, size_bytes)
#endif

namespace lockstep::compute {
namespace {

constexpr size_t kCacheLineBytes = 64;
// Many allocations share a mapping, since each mapping wastes part of a huge page.
constexpr size_t kMinMappingBytes = size_t{256} << 20;
constexpr size_t kHugePageBytes = size_t{2} << 20;

// The last line is a fence for AddressSanitizer.
size_t TakenBytes(size_t size_bytes) {
  return RoundUp(size_bytes + Arena::kSlackBytes, kCacheLineBytes) + kCacheLineBytes;
}

}  // namespace

Arena::~Arena() {
  for (const std::span<std::byte> mapping : mappings_) {
    ASAN_UNPOISON_MEMORY_REGION(mapping.data(), mapping.size());
    munmap(mapping.data(), mapping.size());
  }
}

absl::StatusOr<void*> Arena::Allocate(size_t size_bytes) {
  const size_t taken_bytes = TakenBytes(size_bytes);
  if (taken_bytes > unused_.size()) {
    const size_t mapping_bytes = std::max(taken_bytes, kMinMappingBytes);
    void* address = mmap(nullptr, mapping_bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address == MAP_FAILED) {
      return ResourceExhausted("the system refused {} bytes of memory", mapping_bytes);
    }
    madvise(address, mapping_bytes, MADV_HUGEPAGE);
    unused_ = mappings_.emplace_back(static_cast<std::byte*>(address), mapping_bytes);
  }
  std::byte* allocation = unused_.data();
  unused_ = unused_.subspan(taken_bytes);
  ASAN_POISON_MEMORY_REGION(unused_.data() - kCacheLineBytes, kCacheLineBytes);
  return allocation;
}

void Arena::ShrinkLast(void* data, size_t size_bytes) {
  const std::span<std::byte> freed(static_cast<std::byte*>(data) + TakenBytes(size_bytes),
                                   unused_.data());
  ASAN_UNPOISON_MEMORY_REGION(unused_.data() - kCacheLineBytes, kCacheLineBytes);
  ASAN_POISON_MEMORY_REGION(freed.data() - kCacheLineBytes, kCacheLineBytes);
  unused_ = {freed.data(), freed.size() + unused_.size()};
  // Only whole huge pages go back to the system, since part of one would split it.
  const auto begin = reinterpret_cast<uintptr_t>(freed.data());
  const size_t kept_bytes = RoundUp(begin, kHugePageBytes) - begin;
  std::ranges::fill(freed.first(std::min(kept_bytes, freed.size())), std::byte{0});
  if (kept_bytes >= freed.size()) return;
  const std::span<std::byte> pages = unused_.subspan(
      kept_bytes,
      std::min(RoundUp(freed.size() - kept_bytes, kHugePageBytes), unused_.size() - kept_bytes));
  // The system refuses if the process has locked its memory.
  if (madvise(pages.data(), pages.size(), MADV_DONTNEED) != 0)
    std::ranges::fill(pages, std::byte{0});
}

}  // namespace lockstep::compute
