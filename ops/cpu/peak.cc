#include "cpu/peak.h"

#include <algorithm>
#include <chrono>

#include "cpu/memory.h"
#include "cpu/thread_pool.h"

namespace fg::cpu {
namespace {

constexpr int kPieceFloats = 1 << 19, kPieces = 256;  // 512 MiB: more than the caches hold
constexpr int kRepeats = 7;

template <class Body>
double best_seconds(int threads, int64_t tasks, const Body& body) {
  using Clock = std::chrono::steady_clock;
  Clock::duration best = Clock::duration::max();
  for (int i = 0; i < kRepeats; ++i) {
    const auto start = Clock::now();
    parallel_for(threads, tasks, body);
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double>(best).count();
}

}  // namespace

Peak measure_peak(const Kernels& kernels, int threads) {
  const Buffer buffer = allocate_block(sizeof(float) * kPieceFloats * kPieces);
  const auto piece = [&](int64_t i) { return buffer.as<float>().address + i * kPieceFloats; };
  parallel_for(threads, kPieces, [&](int64_t i, int) { std::fill_n(piece(i), kPieceFloats, 1.f); });
  const double reading = best_seconds(
      threads, kPieces, [&](int64_t i, int) { kernels.maximum(piece(i), kPieceFloats); });
  constexpr int kMultiplyAdds = 3 << 26;
  const int tasks = 4 * threads;
  const double computing = best_seconds(
      threads, tasks, [&](int64_t, int) { kernels.multiply_adds(kMultiplyAdds, 0.5f); });
  return {buffer.bytes / reading, 2.0 * kMultiplyAdds * tasks / computing};
}

}  // namespace fg::cpu
