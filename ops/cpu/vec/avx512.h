// Sixteen floats in one AVX-512 register. generic.h explains the interface.
#pragma once

#include "cpu/vec/x86.h"

namespace fg::cpu::avx512 {

constexpr int kAccumulators = 24;  // of 32 registers
constexpr int kTileRows = 12;

struct Vec {
  __m512 all;
};

FG_INLINE Vec splat(float x) { return {_mm512_set1_ps(x)}; }
FG_INLINE Vec load(const float* from) { return {_mm512_loadu_ps(from)}; }
FG_INLINE void store(float* to, Vec a) { _mm512_storeu_ps(to, a.all); }
FG_INLINE Vec operator+(Vec a, Vec b) { return {_mm512_add_ps(a.all, b.all)}; }
FG_INLINE Vec operator-(Vec a, Vec b) { return {_mm512_sub_ps(a.all, b.all)}; }
FG_INLINE Vec operator*(Vec a, Vec b) { return {_mm512_mul_ps(a.all, b.all)}; }
FG_INLINE Vec operator/(Vec a, Vec b) { return {_mm512_div_ps(a.all, b.all)}; }
FG_INLINE Vec fma(Vec a, Vec b, Vec c) { return {_mm512_fmadd_ps(a.all, b.all, c.all)}; }
FG_INLINE Vec max(Vec a, Vec b) { return {_mm512_max_ps(a.all, b.all)}; }
FG_INLINE Vec min(Vec a, Vec b) { return {_mm512_min_ps(a.all, b.all)}; }

FG_INLINE Vec low_bits_to_exponent(Vec a) {
  return {_mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(a.all), 23))};
}

FG_INLINE bool all_at_most(Vec a, Vec b) {
  return _mm512_cmp_ps_mask(a.all, b.all, _CMP_LE_OQ) == 0xFFFF;
}

}  // namespace fg::cpu::avx512
