// Measures what this machine can do right now: bytes read from memory per second, and float32 and
// int8 operations per second. Built for the machine that runs it.

#include <sys/mman.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#include <chrono>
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
using Words = int __attribute__((vector_size(kVectorBytes)));

constexpr size_t kLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kBytes = size_t{1} << 30;  // far more than any cache
constexpr int kChains = 12;                 // enough to hide the latency, and fits 16 registers
constexpr long kIterations = 10'000'000;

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

// Adds four products of bytes to each word, with the best instructions that the processor has.
#if defined(__AVX512VNNI__)
Words Dot(Words sum, Words bytes) {
  return Words(_mm512_dpbusd_epi32(__m512i(sum), __m512i(bytes), __m512i(bytes)));
}
#elif defined(__AVX512BW__)
Words Dot(Words sum, Words bytes) {
  const __m512i pairs = _mm512_maddubs_epi16(__m512i(bytes), __m512i(bytes));
  return sum + Words(_mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
}
#elif defined(__AVXVNNI__)
Words Dot(Words sum, Words bytes) {
  return Words(_mm256_dpbusd_avx_epi32(__m256i(sum), __m256i(bytes), __m256i(bytes)));
}
#elif defined(__AVX2__) && !defined(__AVX512F__)
Words Dot(Words sum, Words bytes) {
  const __m256i pairs = _mm256_maddubs_epi16(__m256i(bytes), __m256i(bytes));
  return sum + Words(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}
#else
#define NO_BYTE_PRODUCTS
#endif

#ifdef NO_BYTE_PRODUCTS
void MultiplyAddBytes() { MultiplyAdd(); }  // an upper bound: four bytes as fast as one float
#else
void MultiplyAddBytes() {
  Words bytes = Words{} + 1, sums[kChains] = {};
  for (long i = 0; i < kIterations; ++i) {
#pragma GCC unroll 12
    for (Words& sum : sums) {
      asm volatile("" : "+v"(bytes));  // no product may be computed once and reused
      sum = Dot(sum, bytes);
    }
  }
#pragma GCC unroll 12
  for (const Words& sum : sums) asm volatile("" : : "v"(sum));
}
#endif

template <typename Work>
double Seconds(int threads, Work work) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  std::vector<std::thread> pool;
  for (int thread = 0; thread < threads; ++thread) pool.emplace_back(work, thread);
  for (std::thread& thread : pool) thread.join();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

char* Allocate() {
  char* data = static_cast<char*>(std::aligned_alloc(kHugePage, kBytes + kHugePage));
  if (!data) return nullptr;
  madvise(data, kBytes, MADV_HUGEPAGE);
  std::memset(data, 0x3c, kBytes);
  return data;
}

}  // namespace

// Writes ten rates: one for each access pattern, then float32's and int8's. Returns 0 on failure.
extern "C" int Probe(int threads, double* rates) {
  static const char* const data = Allocate();
  if (!data) return 0;
  const size_t share = kBytes / threads / kLine * kLine;
  for (auto read : {Read<1, 0>, Read<2, 0>, Read<4, 0>, Read<8, 0>, Read<1, 4096>, Read<2, 2048>,
                    Read<4, 1024>, Read<8, 512>}) {
    const auto work = [&](int thread) { read(data + thread * share, share); };
    *rates++ = share * threads / Seconds(threads, work);
  }
  const double operations = 2.0 * kChains * (kVectorBytes / 4) * kIterations * threads;
  *rates++ = operations / Seconds(threads, [](int) { MultiplyAdd(); });
  *rates = 4 * operations / Seconds(threads, [](int) { MultiplyAddBytes(); });
  return 1;
}
