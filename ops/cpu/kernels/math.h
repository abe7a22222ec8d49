// Helpers and elementary functions on top of the vector header.
#pragma once

#include "cpu/kernels.h"

namespace fg::cpu::FG_ISA {

constexpr float kInfinity = __builtin_inff();

FG_INLINE int smaller(int a, int b) { return a < b ? a : b; }
FG_INLINE int larger(int a, int b) { return a > b ? a : b; }

template <int N>
struct Constant {
  static constexpr int value = N;
};

// Calls body(Constant<n>()), for n from 1 to Most.
template <int Most, class Body>
FG_INLINE void with_constant(int n, const Body& body) {
  if constexpr (Most > 1) {
    if (n < Most) return with_constant<Most - 1>(n, body);
  }
  body(Constant<Most>());
}

// How many vectors a tile of this many rows can be wide.
constexpr int tile_width(int rows, int sums = kAccumulators) {
  return rows * 4 <= sums ? 4 : rows * 2 <= sums ? 2 : 1;
}

// Prefetches into the second-level cache. The address may lie past the end of its array.
FG_INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// Loads the first `count` lanes, and fills the others with `rest`.
FG_INLINE Vec load_some(const float* from, int count, float rest = 0) {
  if (count >= kPanel) return load(from);
  float lanes[kPanel];
  for (int i = 0; i < kPanel; ++i) lanes[i] = i < count ? from[i] : rest;
  return load(lanes);
}

// Stores lanes [begin, end) at the same indices of `to`.
FG_INLINE void store_some(float* to, Vec a, int begin, int end) {
  if (begin == 0 && end >= kPanel) return store(to, a);
  float lanes[kPanel];
  store(lanes, a);
  for (int i = begin; i < end; ++i) to[i] = lanes[i];
}

FG_INLINE float sum_lanes(Vec a) {
  a = a + swap_lanes<8>(a);
  a = a + swap_lanes<4>(a);
  a = a + swap_lanes<2>(a);
  return first_lane(a + swap_lanes<1>(a));
}

FG_INLINE float max_lanes(Vec a) {
  a = max(a, swap_lanes<8>(a));
  a = max(a, swap_lanes<4>(a));
  a = max(a, swap_lanes<2>(a));
  return first_lane(max(a, swap_lanes<1>(a)));
}

// The error is about one unit in the last place. The result is 0 below -88, and finite above 88.
FG_INLINE Vec exp(Vec x) {
  x = min(splat(88.f), max(splat(-88.f), x));
  // Adding 1.5 * 2^23 rounds x / ln 2 to an integer n, and leaves n + 127 in the low bits.
  const Vec shifter = splat(12582912.f + 127.f);
  const Vec shifted = fma(x, splat(1.44269504f), shifter);
  const Vec n = shifted - shifter;
  // ln 2 in two parts, the first short enough that its product with n is exact.
  const Vec r = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), x));
  Vec series = splat(1.f / 5040);
  series = fma(series, r, splat(1.f / 720));
  series = fma(series, r, splat(1.f / 120));
  series = fma(series, r, splat(1.f / 24));
  series = fma(series, r, splat(1.f / 6));
  series = fma(series, r, splat(0.5f));
  series = fma(series, r, splat(1.f));
  series = fma(series, r, splat(1.f));
  return series * shift_bits_left<23>(shifted);
}

// x * sigmoid(-minus_gate). The bound keeps the quotient clear of slow denormal numbers.
FG_INLINE Vec times_sigmoid(Vec x, Vec minus_gate) {
  return x / (splat(1.f) + exp(min(splat(60.f), minus_gate)));
}

// max(x, 0) - |x| * erfc(|x| / sqrt 2) / 2, with erfc from Abramowitz and Stegun, 7.1.26.
FG_INLINE Vec gelu(Vec x) {
  const Vec size = min(splat(10.f), max(splat(0.f) - x, x));
  const Vec t = splat(1.f) / fma(size, splat(0.3275911f * 0.70710678f), splat(1.f));
  Vec series = splat(0.5f * 1.061405429f);
  series = fma(series, t, splat(0.5f * -1.453152027f));
  series = fma(series, t, splat(0.5f * 1.421413741f));
  series = fma(series, t, splat(0.5f * -0.284496736f));
  series = fma(series, t, splat(0.5f * 0.254829592f));
  return max(splat(0.f), x) - size * series * t * exp(size * size * splat(-0.5f));
}

FG_INLINE Vec activate(Activation activation, Vec x) {
  constexpr float kMinusTwiceRoot = -1.5957691216f;  // tanh(u) = 2 sigmoid(2u) - 1; sqrt(2 / pi)
  switch (activation) {
    case Activation::kRelu:
      return max(splat(0.f), x);
    case Activation::kGelu:
      return gelu(x);
    case Activation::kGeluTanh:
      return times_sigmoid(
          x, x * fma(x * x, splat(kMinusTwiceRoot * 0.044715f), splat(kMinusTwiceRoot)));
    case Activation::kSilu:
      return times_sigmoid(x, splat(0.f) - x);
    case Activation::kNone:
      break;
  }
  return x;
}

}  // namespace fg::cpu::FG_ISA
