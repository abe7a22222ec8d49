// Runs a grid on one x86-64 thread. Each CUDA thread is a fibre that goes as far as it can alone,
// and blocks, warps and lanes take their turns in shuffled order, so a missing barrier shows.
//
// EMULATOR_SKIP_BARRIER=file:line takes one barrier out, to prove that.

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;
float4 fg::cuda::shared_memory[(48 << 10) / sizeof(float4)];

// Saves the registers that a call must keep, and goes on where another stack did the same.
extern "C" void emulator_switch(void** from, void* to);
asm(R"(
  .pushsection .text
  emulator_switch:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  pop %rax
  jmp *%rax
  .popsection
)");

namespace emulator {
namespace {

constexpr int kWarp = 32, kMaxThreads = 1024;
constexpr size_t kStackBytes = (128 << 10) + 320;  // no multiple of the cache's period

enum class Stop { kEnd, kBarrier, kShuffle };

struct Fibre {
  void* stack;
  Stop stop;
  int place;  // the barrier's line, or the shuffle's distance
  uint64_t given, taken;
};

Fibre fibres[kMaxThreads];
void* scheduler;
const std::function<void()>* running;
std::minstd_rand order(1);

void stop_at(Stop stop, int place) {
  Fibre& self = fibres[threadIdx.x];
  self.stop = stop;
  self.place = place;
  emulator_switch(&self.stack, scheduler);
}

void fibre_main() {
  for (;; stop_at(Stop::kEnd, 0)) (*running)();
}

[[maybe_unused]] const bool fibres_made = [] {
  auto* stacks = static_cast<char*>(mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (int i = 0; i < kMaxThreads; ++i) {
    // Six registers, where to go on, and the gap that a call would leave.
    void** frame = reinterpret_cast<void**>(stacks + (i + 1) * kStackBytes) - 8;
    frame[6] = reinterpret_cast<void*>(fibre_main);
    fibres[i].stack = frame;
  }
  return true;
}();

void require_together(const Fibre& a, const Fibre& b) {
  if (a.stop == b.stop && a.place == b.place) return;
  std::fprintf(stderr, "threads of a block wait at different places: %d and %d\n", a.place,
               b.place);
  std::_Exit(1);
}

std::vector<unsigned> shuffled(unsigned count) {
  std::vector<unsigned> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::shuffle(indices.begin(), indices.end(), order);
  return indices;
}

// Runs one warp up to the block's next barrier, however far ahead of the other warps that is.
void run_warp(unsigned first) {
  Fibre* lanes = fibres + first;
  do {
    const unsigned start = unsigned(order()), stride = unsigned(order()) | 1;
    for (unsigned turn = 0; turn < kWarp; ++turn) {
      threadIdx.x = first + (start + turn * stride) % kWarp;
      emulator_switch(&scheduler, fibres[threadIdx.x].stack);
    }
    for (int lane = 0; lane < kWarp; ++lane) {
      require_together(lanes[0], lanes[lane]);
      if (lanes[0].stop == Stop::kShuffle) lanes[lane].taken = lanes[lane ^ lanes[0].place].given;
    }
  } while (lanes[0].stop == Stop::kShuffle);
}

void run_block(unsigned warps) {
  do {
    for (const unsigned warp : shuffled(warps)) run_warp(warp * kWarp);
    for (unsigned warp = 1; warp < warps; ++warp) require_together(fibres[0], fibres[warp * kWarp]);
  } while (fibres[0].stop == Stop::kBarrier);
}

}  // namespace

void block_barrier(const char* file, int line) {
  static const char* const skipped = std::getenv("EMULATOR_SKIP_BARRIER");
  static const int skipped_line = skipped ? std::atoi(std::strchr(skipped, ':') + 1) : 0;
  if (line == skipped_line &&
      std::strstr(file, std::string(skipped, std::strchr(skipped, ':')).c_str())) {
    return;
  }
  stop_at(Stop::kBarrier, line);
}

uint64_t shuffle_xor(uint64_t bits, int distance) {
  Fibre& self = fibres[threadIdx.x];
  self.given = bits;
  stop_at(Stop::kShuffle, distance);
  return self.taken;
}

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& kernel) {
  auto& shared = fg::cuda::shared_memory;
  gridDim = grid, blockDim = block, running = &kernel;
  ASAN_POISON_MEMORY_REGION(shared, sizeof shared);
  ASAN_UNPOISON_MEMORY_REGION(shared, shared_bytes);
  for (const unsigned index : shuffled(grid.x * grid.y)) {
    blockIdx = {index % grid.x, index / grid.x};
    std::memset(shared, 0xFF, shared_bytes);  // NaN, or a wild index
    run_block(block.x / kWarp);
  }
}

}  // namespace emulator
