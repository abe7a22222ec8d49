// Ranks one row of values with a whole block. The row is padded with -inf to a multiple of four.
#pragma once

#include <cfloat>

#include "cuda/kernels/block.cuh"

namespace fg::cuda {

// An entry has the value in its high bits and the token's complement in its low bits. So the larger
// entry is the better one, and ties go to the lower id.
using Entry = unsigned long long;
constexpr Entry kNoEntry = 0, kNotFiniteEntry = ~Entry(0);

FG_DEVICE Entry entry_of(float value, int token) {
  const uint32_t bits = __float_as_uint(value == 0 ? 0.f : value);  // -0 ties with 0
  return Entry(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | ~uint32_t(token);
}

FG_DEVICE float value_of(Entry entry) {
  const uint32_t bits = uint32_t(entry >> 32);
  return __uint_as_float(bits >> 31 ? bits & 0x7FFFFFFFu : ~bits);
}

FG_DEVICE int token_of(Entry entry) { return int(~uint32_t(entry)); }

class Ranking {
 public:
  static constexpr int kWarps = 12, kThreads = kWarps * kWarp;  // 16 would spill registers
  static constexpr int kLevels = 16, kSharedEntries = 4096;

  struct Shared {
    Entry entries[kSharedEntries], bests[kThreads], entry_scratch[kWarps];
    double sums[kThreads];
    float scratch[kWarps * kLevels], floor;
    int collected, found;
  };

  // `spill` has room for an entry per value.
  FG_DEVICE Ranking(int size, Entry* spill) : size_(size), spill_(spill) {}

  template <class Visit>
  FG_DEVICE void for_each(const float* values, const Visit& visit) const {
    _Pragma("unroll 4") for (int i = 4 * thread_index(); i < size_; i += 4 * kThreads) {
      const float4 four = *reinterpret_cast<const float4*>(values + i);
      visit(four.x, i), visit(four.y, i + 1), visit(four.z, i + 2), visit(four.w, i + 3);
    }
  }

  // kNoEntry if every value is -inf, and kNotFiniteEntry if any is NaN or +inf.
  FG_DEVICE Entry best(const float* values) {
    float largest = -INFINITY;
    int token = -1;
    bool finite = true;
    for_each(values, [&](float value, int i) {
      finite &= value < INFINITY;
      if (value > largest) largest = value, token = i;
    });
    own_best_ = !finite ? kNotFiniteEntry : token < 0 ? kNoEntry : entry_of(largest, token);
    return reduce<kWarps>(own_best_, Largest(), memory().entry_scratch);
  }

  FG_DEVICE float mass(const float* values, float peak, float scale) const {
    float sum = 0;
    for_each(values, [&](float value, int) { sum += expf((value - peak) * scale); });
    return reduce<kWarps>(sum, Sum(), memory().scratch);
  }

  // Returns a threshold that at least `count` values reach, and seldom many more: the count-th
  // largest of the threads' own best values. Call best() first.
  FG_DEVICE float floor_for_count(const float* values, Entry best, int count) const {
    if (2 * count > kThreads) {  // too many for that
      return floor_for(values, value_of(best), 1, float(count - 1), [](float) { return 1.f; });
    }
    memory().bests[thread_index()] = own_best_;
    if (thread_index() == 0) memory().floor = -FLT_MAX;
    __syncthreads();
    if (own_best_ != kNoEntry) {
      int better = 0;
      for (int t = 0; t < kThreads; ++t) better += memory().bests[t] > own_best_;
      if (better == count - 1) memory().floor = value_of(own_best_);
    }
    __syncthreads();  // only for speed, since a stale, lower floor is still correct
    return memory().floor;
  }

  // Tries a few thresholds, and returns the highest one above which the weights sum to more than
  // `wanted`.
  template <class Weight>
  FG_DEVICE float floor_for(const float* values, float peak, float scale, float wanted,
                            const Weight& weight_of) const {
    constexpr float kStep = 1.25f;  // of log-probability, so the last level is at 2e-9
    float floors[kLevels], masses[kLevels] = {};
    FG_UNROLL for (int l = 0; l < kLevels; ++l) floors[l] = peak - kStep * float(l + 1) / scale;
    for_each(values, [&](float value, int) {
      const float weight = weight_of(value);
      FG_UNROLL for (int l = 0; l < kLevels; ++l) masses[l] += value >= floors[l] ? weight : 0;
    });
    reduce_each<kWarps>(masses, Sum(), memory().scratch);
    float floor = -FLT_MAX;
    FG_UNROLL for (int l = 0; l < kLevels; ++l) {
      if (masses[l] > wanted * 1.0001f) floor = fmaxf(floor, floors[l]);  // with room for rounding
    }
    return floor;
  }

  // Lists the values from `floor` up, best first, and returns their number. A block may call it
  // only once.
  FG_DEVICE int collect(const float* values, float floor) {
    if (thread_index() == 0) memory().collected = 0;
    __syncthreads();
    for_each(values, [&](float value, int i) {
      if (value < floor) return;
      const int place = atomicAdd(&memory().collected, 1);
      spill_[place] = entry_of(value, i);
      if (place < kSharedEntries) memory().entries[place] = entry_of(value, i);
    });
    __syncthreads();
    const int count = memory().collected;
    list = count <= kSharedEntries ? memory().entries : spill_;
    sort(count, [](Entry a, Entry b) { return a > b; });
    return count;
  }

  // A bitonic network in which every comparison points the same way, so any count works.
  template <class Before>
  FG_DEVICE void sort(int count, const Before& before) {
    for (int span = 2; span < 2 * count; span *= 2) {
      for (int distance = span / 2; distance > 0; distance /= 2) {
        for (int pair = thread_index(); pair < count; pair += kThreads) {
          const int low = (pair & -distance) * 2 + (pair & (distance - 1));
          const int high = low ^ (distance == span / 2 ? span - 1 : distance);
          if (high >= count) continue;
          const Entry a = list[low], b = list[high];
          if (before(b, a)) list[low] = b, list[high] = a;
        }
        __syncthreads();
      }
    }
  }

  // Returns the first index at which the running sum of the weights reaches `share` of `whole`, or
  // of their own sum if `whole` is 0. If it never does, returns the last index with any weight.
  template <class Weight>
  FG_DEVICE int reach(int count, const Weight& weight, double share, double whole) const {
    const int each = (count + kThreads - 1) / kThreads, parts = (count + each - 1) / each;
    double own = 0;
    for (int i = thread_index() * each; i < min(count, (thread_index() + 1) * each); ++i) {
      own += weight(i);
    }
    memory().sums[thread_index()] = own;
    __syncthreads();
    if (thread_index() == 0) {
      double total = 0, passed = 0;
      for (int part = 0; part < parts; ++part) total += memory().sums[part];
      const double point = share * (whole > 0 ? whole : total);
      // Leaves `passed` at the sum before the index that it returns.
      const auto walk = [&](int first, int end, const auto& weight_of) {
        int last = first;
        double running = passed;
        for (int i = first; i < end; ++i) {
          const double step = weight_of(i);
          if (step == 0) continue;
          last = i, passed = running;
          if ((running += step) >= point) break;
        }
        return last;
      };
      const int part = walk(0, parts, [&](int i) { return memory().sums[i]; });
      memory().found = walk(part * each, min(count, (part + 1) * each), weight);
    }
    __syncthreads();
    return memory().found;
  }

  Entry* list = nullptr;

 private:
  static FG_DEVICE Shared& memory() { return shared<Shared>(); }

  int size_;
  Entry* spill_;
  Entry own_best_ = kNoEntry;
};

}  // namespace fg::cuda
