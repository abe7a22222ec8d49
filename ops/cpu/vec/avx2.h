// Sixteen floats in two AVX2 registers. generic.h explains the interface.
#pragma once

#include "cpu/vec/x86.h"

namespace fg::cpu::avx2 {

constexpr int kAccumulators = 6;  // 12 of 16 registers
constexpr int kTileRows = 6;

struct Vec {
  __m256 low, high;
};

FG_INLINE Vec splat(float x) { return {_mm256_set1_ps(x), _mm256_set1_ps(x)}; }
FG_INLINE Vec load(const float* from) { return {_mm256_loadu_ps(from), _mm256_loadu_ps(from + 8)}; }

FG_INLINE void store(float* to, Vec a) {
  _mm256_storeu_ps(to, a.low);
  _mm256_storeu_ps(to + 8, a.high);
}

#define FG_LANEWISE(name, intrinsic) \
  FG_INLINE Vec name(Vec a, Vec b) { return {intrinsic(a.low, b.low), intrinsic(a.high, b.high)}; }
FG_LANEWISE(operator+, _mm256_add_ps)
FG_LANEWISE(operator-, _mm256_sub_ps)
FG_LANEWISE(operator*, _mm256_mul_ps)
FG_LANEWISE(operator/, _mm256_div_ps)
FG_LANEWISE(max, _mm256_max_ps)
FG_LANEWISE(min, _mm256_min_ps)
#undef FG_LANEWISE

FG_INLINE Vec fma(Vec a, Vec b, Vec c) {
  return {_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}

FG_INLINE Vec low_bits_to_exponent(Vec a) {
  return {_mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(a.low), 23)),
          _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(a.high), 23))};
}

FG_INLINE bool all_at_most(Vec a, Vec b) {
  return _mm256_movemask_ps(_mm256_and_ps(_mm256_cmp_ps(a.low, b.low, _CMP_LE_OQ),
                                          _mm256_cmp_ps(a.high, b.high, _CMP_LE_OQ))) == 0xFF;
}

}  // namespace fg::cpu::avx2
