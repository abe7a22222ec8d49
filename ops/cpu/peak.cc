#include "cpu/peak.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "cpu/memory.h"
#include "cpu/thread_pool.h"

namespace fg::cpu {
namespace {

// With several tasks per thread, one thread that starts late does not spoil a measurement.
constexpr int kTasksPerThread = 8;
constexpr int kMultiplyAdds = 3 << 26;  // per task; a few milliseconds' work

// Reads `Streams` equal parts side by side, and prefetches `Ahead` bytes in front of each.
template <int Streams, int Ahead>
void read(const std::byte* data, int64_t bytes) {
  const int64_t part = bytes / Streams / kLine * kLine;
  for (int64_t offset = 0; offset < part; offset += kLine) {
#pragma GCC unroll 8
    for (int stream = 0; stream < Streams; ++stream) {
      const std::byte* line = data + stream * part + offset;
      if (Ahead) __builtin_prefetch(line + Ahead);
      (void)*static_cast<const volatile std::byte*>(line);  // one load brings the whole line
    }
  }
}

// Which of these is fastest depends on the processor.
constexpr void (*kPatterns[FG_READ_PATTERNS])(const std::byte*, int64_t) = {
    read<1, 0>,    read<2, 0>,    read<4, 0>,    read<8, 0>,
    read<1, 4096>, read<2, 2048>, read<4, 1024>, read<8, 512>};
constexpr int kFurthestAhead = 4096;

}  // namespace

fg_peak measure_peak(const Kernels& kernels, int threads, int64_t bytes, int repeats) {
  const int tasks = kTasksPerThread * threads;
  const auto best_rate = [&](double work_per_task, const auto& run_task) {
    using Clock = std::chrono::steady_clock;
    Clock::duration best = Clock::duration::max();
    for (int i = 0; i < repeats; ++i) {
      const auto start = Clock::now();
      parallel_for(threads, tasks, [&](int64_t task, int) { run_task(task); });
      best = std::min(best, Clock::now() - start);
    }
    return work_per_task * tasks / std::chrono::duration<double>(best).count();
  };

  const int64_t share = bytes / tasks / kLine * kLine;
  const Buffer buffer = allocate_block(bytes + kFurthestAhead);
  std::byte* const data = buffer.as<std::byte>().address;
  parallel_for(threads, tasks, [&](int64_t i, int) { std::memset(data + i * share, 1, share); });
  fg_peak peak;
  for (int pattern = 0; pattern < FG_READ_PATTERNS; ++pattern) {
    peak.bytes_per_second[pattern] =
        best_rate(share, [&](int64_t i) { kPatterns[pattern](data + i * share, share); });
  }
  peak.flops =
      best_rate(2. * kMultiplyAdds, [&](int64_t) { kernels.multiply_adds(kMultiplyAdds, 0.5f); });
  peak.int8_operations = best_rate(
      4. * kMultiplyAdds, [&](int64_t) { kernels.byte_multiply_adds(2 * kMultiplyAdds, data); });
  return peak;
}

}  // namespace fg::cpu
