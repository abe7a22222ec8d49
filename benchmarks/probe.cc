// Measures what this machine can do on argv[1] threads: bytes read from memory per second, and
// float32 operations per second. Built for the machine that runs it.

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif
using Vector = float __attribute__((vector_size(kVectorBytes)));

constexpr size_t kLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kBytes = size_t{1} << 30;  // far more than any cache
constexpr int kChains = 12;                 // enough to hide the latency, and fits 16 registers
constexpr long kIterations = 20'000'000;

thread_local volatile float sink;  // keeps the loops from being optimised away

void Consume(const Vector* sums, int count) {
  Vector total = {};
  for (int i = 0; i < count; ++i) total += sums[i];
  for (size_t lane = 0; lane < sizeof(Vector) / sizeof(float); ++lane) sink = total[lane];
}

// Reads `kStreams` equal parts side by side, prefetching `kAhead` bytes in front of each.
template <int kStreams, int kAhead>
void Read(const char* data, size_t bytes) {
  const size_t part = bytes / kStreams / kLine * kLine;
  Vector sums[kStreams] = {};
  for (size_t offset = 0; offset < part; offset += kLine) {
#pragma GCC unroll 8
    for (int stream = 0; stream < kStreams; ++stream) {
      const char* line = data + stream * part + offset;
      if (kAhead) __builtin_prefetch(line + kAhead);
      sums[stream] += *reinterpret_cast<const Vector*>(line);  // one load brings the whole line
    }
  }
  Consume(sums, kStreams);
}

void MultiplyAdd() {
  const Vector factor = Vector{} + (0.5f + sink * 0), term = Vector{} + (1 + sink * 0);
  Vector sums[kChains];
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = term * static_cast<float>(chain);
  for (long i = 0; i < kIterations; ++i) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + term;
  }
  Consume(sums, kChains);
}

template <typename Work>
double BestSeconds(int threads, int repeats, Work work) {
  using Clock = std::chrono::steady_clock;
  double best = 1e9;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    const auto start = Clock::now();
    std::vector<std::thread> pool;
    for (int thread = 0; thread < threads; ++thread) pool.emplace_back(work, thread);
    for (std::thread& thread : pool) thread.join();
    best = std::min(best, std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::atoi(argv[1]) : 1;
  const size_t share = kBytes / threads / kLine * kLine;
  char* data = static_cast<char*>(std::aligned_alloc(kHugePage, kBytes + kHugePage));
  if (!data) return 1;
  madvise(data, kBytes, MADV_HUGEPAGE);
  BestSeconds(threads, 1, [&](int thread) { std::memset(data + thread * share, 0x3c, share); });

  double reading = 1e9;
  for (auto read : {Read<1, 0>, Read<2, 0>, Read<4, 0>, Read<8, 0>, Read<1, 4096>, Read<2, 2048>,
                    Read<4, 1024>, Read<8, 512>}) {
    const auto work = [&](int thread) { read(data + thread * share, share); };
    reading = std::min(reading, BestSeconds(threads, 5, work));
  }
  const double computing = BestSeconds(threads, 7, [](int) { MultiplyAdd(); });
  const double operations = 2.0 * kChains * (kVectorBytes / 4) * kIterations * threads;
  std::printf("{\"bytes_per_second\": %.0f, \"flops\": %.0f}\n", share * threads / reading,
              operations / computing);
  std::free(data);
}
