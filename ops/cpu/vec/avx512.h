// Sixteen floats in one AVX-512 register. generic.h explains the interface.
#pragma once

#include "cpu/vec/x86.h"

namespace fg::cpu::avx512 {

constexpr int kAccumulators = 24;  // of 32 registers
constexpr int kTileRows = 12;
constexpr int kIntegerAccumulators = 24, kIntegerTileRows = 12;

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

FG_INLINE __m512i bits(Vec a) { return _mm512_castps_si512(a.all); }

template <int Count>
FG_INLINE Vec shift_bits_left(Vec a) {
  return {_mm512_castsi512_ps(_mm512_slli_epi32(bits(a), Count))};
}

FG_INLINE Vec keep_high_halves(Vec a) {
  return {_mm512_castsi512_ps(_mm512_and_si512(bits(a), _mm512_set1_epi32(-65536)))};
}

template <int Distance>
FG_INLINE Vec swap_lanes(Vec a) {
  const __m512i lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
  return {_mm512_permutexvar_ps(_mm512_xor_si512(lanes, _mm512_set1_epi32(Distance)), a.all)};
}

FG_INLINE float first_lane(Vec a) { return _mm_cvtss_f32(_mm512_castps512_ps128(a.all)); }

FG_INLINE bool all_at_most(Vec a, Vec b) {
  return _mm512_cmp_ps_mask(a.all, b.all, _CMP_LE_OQ) == 0xFFFF;
}

FG_INLINE Vec load_float16(const std::byte* from) {
  return {_mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)))};
}

FG_INLINE void store_low_bytes(std::byte* to, Vec a) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(bits(a)));
}

// The rest needs BF16 or VNNI. kernels.cc puts other kernels in their place where those are
// missing.
#ifdef FG_AVX512_BF16
#define FG_HAS_BFLOAT16_DOT

FG_INLINE Vec to_bfloat16_pairs(Vec first, Vec second) {
  return {__m512(_mm512_cvtne2ps_pbh(second.all, first.all))};
}

FG_INLINE Vec dot_pairs(Vec a, Vec b, Vec sum) {
  return {_mm512_dpbf16_ps(sum.all, __m512bh(a.all), __m512bh(b.all))};
}
#endif

struct Ints {
  __m512i all;
};

// VNNI multiplies unsigned bytes by signed ones.
constexpr int kBytesOffset = 128, kLevelsOffset = 64;

FG_INLINE Ints splat_ints(int32_t x) { return {_mm512_set1_epi32(x)}; }
FG_INLINE Vec to_floats(Ints a) { return {_mm512_cvtepi32_ps(a.all)}; }

FG_INLINE Ints load_bytes(const std::byte* line) {
  return {_mm512_xor_si512(_mm512_loadu_si512(line), _mm512_set1_epi8(-128))};
}

FG_INLINE Ints load_levels(const std::byte* line, int half) {
  const __m512i both = _mm512_loadu_si512(line);
  const __m512i indices =
      _mm512_and_si512(half ? _mm512_srli_epi32(both, 4) : both, _mm512_set1_epi8(15));
  return {_mm512_shuffle_epi8(_mm512_broadcast_i32x4(offset_levels(kLevelsOffset)), indices)};
}

FG_INLINE Ints dot(Ints weights, Ints x, Ints sum) {
#ifdef FG_SIMDE
  return {_mm512_dpbusd_epi32(sum.all, weights.all, x.all)};
#else
  // Given the intrinsic, GCC 12 copies every sum to another register and back.
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.all) : "v"(weights.all), "v"(x.all));
  return sum;
#endif
}

}  // namespace fg::cpu::avx512
