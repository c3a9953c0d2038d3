// Runs the CUDA back end without a GPU. Its kernels and launch code are compiled as C++ against the
// headers in include/, and each thread of a block is a fiber.
//
// It is as unkind as CUDA allows. Work waits in its stream until something waits for it, and a copy
// into shared memory until its thread awaits it. Blocks,
// warps and lanes run in shuffled orders, each as far as its next barrier lets it. New memory and
// shared memory hold NaN, and have their exact sizes, for AddressSanitizer.
//
// It cannot show speed, cuBLASLt, or what a real memory does with unordered accesses.

#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>

namespace lockstep::emulator {

// A program that lacks the next function loses its GPU once the file that this variable names
// exists.
inline constexpr const char* kLossFileVariable = "EMULATOR_LOSS_FILE";
void SetGpuLost(bool is_lost);

struct Counts {
  int64_t graph_count = 0;
  int64_t kernel_count = 0;  // That have run, those in graphs too.
  int64_t overlapped_kernel_count = 0;
  int64_t block_count = 0;
  int64_t shared_load_count = 0;  // By LoadShared, for each warp.
  int64_t bank_conflict_count = 0;
};
// Since the last call.
Counts TakeCounts();

// Architectures are compute capabilities times ten. A change holds for devices that are made later.
struct Hardware {
  int architecture = 90;
  int kernel_architecture = 90;   // What the kernels were compiled for; 0 if none can be loaded.
  int summing_architecture = 90;  // Whose tensor cores it has.
};
void SetHardware(Hardware changed);

// The rest is for when no kernel runs.
void SeedOrders(uint32_t seed);
// Each barrier that has been reached since the last call, as "FILE:LINE".
std::set<std::string> TakeReachedBarriers();
// Threads run past that one as if it were not in the source. An empty place restores it.
void RemoveBarrier(const std::string& place);

// For the emulator's own files.
Counts& CurrentCounts();
const Hardware& CurrentHardware();
void RunGrid(unsigned block_count, unsigned thread_count, size_t shared_bytes,
             const std::function<void()>& kernel);

}  // namespace lockstep::emulator
