// Plays a block's threads on one CPU thread, each on a stack of its own. A warp runs all the way to its next barrier
// before another starts, and blocks take their warps forwards and backwards in turn. That is the worst that a GPU may
// do, so a missing barrier gives a wrong result every time.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace diptych::testing {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;
constexpr size_t kStackBytes = size_t{64} * 1024;

enum class State : uint8_t { kAtBarrier, kAtShuffle, kDone };

// swapcontext makes a system call each time, so it only starts a thread.
using Place = std::array<void*, 5>;
[[gnu::noinline]] void jump_to(Place& place) { __builtin_longjmp(place.data(), 1); }
[[gnu::noinline]] void swap_places(Place& from, Place& to) {
  if (__builtin_setjmp(from.data()) == 0) jump_to(to);
}

struct Thread {
  State state;
  float offered, received;
  int distance;
  Place place;
  std::unique_ptr<char[]> stack;
};

std::array<Thread, kMostThreads> threads;
Place player;
const std::function<void()>* current_kernel = nullptr;

void pause(State state) {
  Thread& thread = threads[threadIdx.x];
  thread.state = state;
  swap_places(thread.place, player);
}

[[noreturn]] void run_kernels() {
  while (true) {
    (*current_kernel)();
    pause(State::kDone);
  }
}

[[gnu::noinline]] void start(Thread& thread) {
  thread.stack = std::make_unique<char[]>(kStackBytes);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = thread.stack.get(), .ss_size = kStackBytes};
  makecontext(&context, run_kernels, 0);
  if (__builtin_setjmp(player.data()) == 0) setcontext(&context);
}

// Until each of its threads is at a barrier or done.
cudaError_t play_warp(std::span<Thread> warp) {
  while (true) {
    for (Thread& thread : warp) {
      if (thread.state == State::kDone) continue;
      threadIdx = &thread - threads.data();
      thread.stack ? swap_places(player, thread.place) : start(thread);
    }
    const auto shuffling = std::ranges::count(warp, State::kAtShuffle, &Thread::state);
    if (shuffling == 0) return cudaSuccess;
    if (shuffling != kWarp) return "only a part of a warp shuffles";
    for (unsigned lane = 0; lane < kWarp; ++lane) warp[lane].received = warp[lane ^ warp[lane].distance].offered;
  }
}

cudaError_t play_block(bool backwards) {
  const std::span block(threads.data(), blockDim.x);
  for (Thread& thread : block) thread.state = State::kAtBarrier;
  const size_t warps = (block.size() + kWarp - 1) / kWarp;
  while (true) {
    for (size_t i = 0; i < warps; ++i) {
      const std::span rest = block.subspan((backwards ? warps - 1 - i : i) * kWarp);
      if (cudaError_t error = play_warp(rest.first(std::min<size_t>(kWarp, rest.size())))) return error;
    }
    const auto done = std::ranges::count(block, State::kDone, &Thread::state);
    if (done == std::ssize(block)) return cudaSuccess;
    if (done > 0) return "only a part of a block reaches a barrier";
  }
}

}  // namespace

int64_t kernels_played = 0;

cudaError_t play(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  if (blockDim.x == 0 || blockDim.x > kMostThreads || blockDim.y != 1 || gridDim.x == 0 || gridDim.x > INT32_MAX ||
      gridDim.y == 0 || gridDim.y > UINT16_MAX) {
    return "invalid configuration argument";
  }
  ++kernels_played;
  current_kernel = &kernel;
  for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
      if (cudaError_t error = play_block(blockIdx.x % 2 == 1)) {
        for (Thread& thread : threads) thread.stack.reset();  // Some are still inside this kernel.
        return error;
      }
    }
  }
  return cudaSuccess;
}

}  // namespace diptych::testing

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
void __syncthreads() { diptych::testing::pause(diptych::testing::State::kAtBarrier); }

float __shfl_xor_sync(unsigned /*lanes*/, float value, int distance) {
  diptych::testing::Thread& thread = diptych::testing::threads[threadIdx.x];
  thread.offered = value;
  thread.distance = distance;
  diptych::testing::pause(diptych::testing::State::kAtShuffle);
  return thread.received;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
