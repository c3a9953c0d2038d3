// Runs a kernel's blocks, one at a time, with a fiber for each thread.

#include <emulated_intrinsics.h>
#include <fmt/core.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <random>
#include <vector>

#include "tests/emulator/emulator.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace lockstep::emulator {
namespace {

namespace context = boost::context;

constexpr unsigned kLaneCount = 32;
constexpr unsigned kMaxThreadCount = 1024;
constexpr size_t kStackBytes = 256 << 10;

[[noreturn]] void Refuse(const char* fault) {
  fmt::print(stderr, "emulator: block {}: {}\n", blockIdx.x, fault);
  std::_Exit(1);
}

struct Stack {
  const void* bottom = nullptr;
  size_t size = 0;
};

// AddressSanitizer must be told of each change of stack.
void LeaveFor([[maybe_unused]] Stack stack, [[maybe_unused]] void** saved) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(saved, stack.bottom, stack.size);
#endif
}

void ArriveFrom([[maybe_unused]] Stack& stack, [[maybe_unused]] void* saved) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(saved, &stack.bottom, &stack.size);
#endif
}

void Switch(context::fiber& other, Stack& its_stack) {
  void* saved = nullptr;
  LeaveFor(its_stack, &saved);
  other = std::move(other).resume();
  ArriveFrom(its_stack, saved);
}

enum class State { kAtWarpBarrier, kAtExchange, kYielded, kAtBlockBarrier, kEnded };

struct Copy {
  uint4* to;
  uint4 value;
  int group;
};

struct Thread {
  context::fiber fiber;
  Stack stack;
  State state = State::kEnded;
  int line = 0;  // Of its barrier.
  unsigned exchange_count = 0;
  bool has_awaited = false;
  std::vector<Copy> copies;  // That are on their way.
  int group_count = 0;       // That have been committed.
};

struct Machine {
  std::array<Thread, kMaxThreadCount> threads;
  // A lane may write its next words while others still read the last.
  std::array<std::array<LaneWords, kMaxThreadCount>, 2> exchanged;
  context::fiber scheduler;
  Stack scheduler_stack;
  const std::function<void()>* kernel = nullptr;
  std::vector<std::byte> shared;
  std::mt19937 random;
  std::set<std::pair<const char*, int>> reached;
  std::string removed_file;
  int removed_line = 0;
};

// Never destroyed: its fibers never end.
Machine& TheMachine() {
  static auto* const machine = new Machine();
  return *machine;
}

Thread& Self() { return TheMachine().threads[threadIdx.x]; }

void Wait(State state, int line = 0) {
  Self().state = state;
  Self().line = line;
  Switch(TheMachine().scheduler, TheMachine().scheduler_stack);
}

void WaitAt(State state, Place place) {
  Machine& machine = TheMachine();
  if (threadIdx.x == 0) machine.reached.emplace(place.file, place.line);
  if (place.line == machine.removed_line &&
      std::string_view(place.file).ends_with(machine.removed_file)) {
    return;
  }
  Wait(state, place.line);
}

context::fiber RunKernels(context::fiber&& scheduler) {
  Machine& machine = TheMachine();
  ArriveFrom(machine.scheduler_stack, nullptr);
  machine.scheduler = std::move(scheduler);
  while (true) {
    (*machine.kernel)();
    if (!std::exchange(Self().has_awaited, false)) Refuse("a thread did not await earlier kernels");
    Self().exchange_count = 0;
    Self().copies.clear();
    Wait(State::kEnded);
  }
}

void Resume(unsigned index) {
  threadIdx.x = index;
  Thread& thread = Self();
  if (!thread.fiber) {
    context::protected_fixedsize_stack allocator(kStackBytes);
    const context::stack_context stack = allocator.allocate();
    thread.stack = {static_cast<char*>(stack.sp) - stack.size, stack.size};
    thread.fiber = {std::allocator_arg, context::preallocated(stack.sp, stack.size, stack),
                    allocator, RunKernels};
  }
  Switch(thread.fiber, thread.stack);
}

std::vector<unsigned> Shuffled(unsigned count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, TheMachine().random);
  return order;
}

// They must all stand at the same place.
State StateOf(unsigned first, unsigned count) {
  const std::span<const Thread> threads = std::span(TheMachine().threads).subspan(first, count);
  for (const Thread& thread : threads) {
    if (thread.state != threads[0].state || thread.line != threads[0].line) {
      Refuse("some threads wait where others never come");
    }
  }
  return threads[0].state;
}

// Returns where the warp has stopped.
State RunWarp(unsigned warp) {
  const std::vector<unsigned> lanes = Shuffled(kLaneCount);
  while (true) {
    for (const unsigned lane : lanes) Resume(warp * kLaneCount + lane);
    if (const State state = StateOf(warp * kLaneCount, kLaneCount); state >= State::kYielded)
      return state;
  }
}

void RunBlock() {
  constexpr int kMaxYieldCount = 10'000;
  do {
    std::vector<unsigned> warps = Shuffled(blockDim.x / kLaneCount);
    for (int count = 0; !warps.empty(); ++count) {
      if (count == kMaxYieldCount) Refuse("some warps wait for a phase that never ends");
      std::erase_if(warps, [](unsigned warp) { return RunWarp(warp) != State::kYielded; });
    }
  } while (StateOf(0, blockDim.x) != State::kEnded);
}

}  // namespace

void AwaitBlock(Place place) { WaitAt(State::kAtBlockBarrier, place); }

void AwaitWarp(Place place) { WaitAt(State::kAtWarpBarrier, place); }

void YieldWarp() { Wait(State::kYielded); }

const LaneWords* Exchange(const LaneWords& own) {
  auto& words = TheMachine().exchanged[Self().exchange_count++ % 2];
  words[threadIdx.x] = own;
  Wait(State::kAtExchange);
  return &words[threadIdx.x / kLaneCount * kLaneCount];
}

void* SharedBytes() { return TheMachine().shared.data(); }

void NoteAwaitOfEarlierKernels() { Self().has_awaited = true; }

void StartCopy(uint4* to, const uint4* from) {
  Self().copies.push_back({to, *from, Self().group_count});
  *to = {~0U, ~0U, ~0U, ~0U};
}

void CommitCopies() { ++Self().group_count; }

void AwaitCopies(int pending_count) {
  std::erase_if(Self().copies, [&](const Copy& copy) {
    const bool is_due = copy.group < Self().group_count - pending_count;
    if (is_due) *copy.to = copy.value;
    return is_due;
  });
}

void SeedOrders(uint32_t seed) { TheMachine().random.seed(seed); }

std::set<std::string> TakeReachedBarriers() {
  std::set<std::string> places;
  for (const auto& [file, line] : std::exchange(TheMachine().reached, {})) {
    places.insert(fmt::format("{}:{}", std::filesystem::path(file).filename().string(), line));
  }
  return places;
}

void RemoveBarrier(const std::string& place) {
  const size_t colon = place.find(':');
  TheMachine().removed_file = "/" + place.substr(0, colon);
  TheMachine().removed_line = place.empty() ? 0 : std::stoi(place.substr(colon + 1));
}

void RunGrid(unsigned block_count, unsigned thread_count, size_t shared_bytes,
             const std::function<void()>& kernel) {
  Machine& machine = TheMachine();
  machine.kernel = &kernel;
  machine.shared = std::vector<std::byte>(shared_bytes);
  gridDim.x = block_count;
  blockDim.x = thread_count;
  for (const unsigned block : Shuffled(block_count)) {
    blockIdx.x = block;
    std::ranges::fill(machine.shared, std::byte{0xFF});
    RunBlock();
  }
}

}  // namespace lockstep::emulator
