// SIMDe's portable x86 intrinsics, and the few that its older releases lack.
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/fma.h>

#include <array>

#include "cpu/half.h"

namespace fg::cpu::portable {

template <class Lane, class Vector>
auto lanes(const Vector& vector) {
  return same_bits<std::array<Lane, sizeof(Vector) / sizeof(Lane)>>(vector);
}

template <class Result, class Lane, class Make>
Result build(const Make& make) {
  std::array<Lane, sizeof(Result) / sizeof(Lane)> all;
  for (size_t i = 0; i < all.size(); ++i) all[i] = Lane(make(i));
  return same_bits<Result>(all);
}

template <class Result, class Vector>
Result widen_float16(const Vector& a) {
  return build<Result, float>([&](size_t i) { return from_float16(lanes<uint16_t>(a)[i]); });
}

template <class Result, class Vector>
Result narrow_to_float16(const Vector& a, int /*rounding*/) {
  return build<Result, uint16_t>([&](size_t i) { return to_float16(lanes<float>(a)[i]); });
}

inline __m512i widen_uint16(const __m256i& a) {
  return build<__m512i, uint32_t>([&](size_t i) { return lanes<uint16_t>(a)[i]; });
}

template <class Result, class Lane>
Result convert_int32(const __m512i& a) {
  return build<Result, Lane>([&](size_t i) { return lanes<int32_t>(a)[i]; });
}

inline __m512 narrow_to_bfloat16(const __m512& high, const __m512& low) {
  return build<__m512, uint16_t>(
      [&](size_t i) { return to_bfloat16(lanes<float>(i < 16 ? low : high)[i % 16]); });
}

inline __m512 dot_bfloat16(const __m512& sum, const __m512& a, const __m512& b) {
  const auto x = lanes<uint16_t>(a), y = lanes<uint16_t>(b);
  const auto product = [&](size_t i) { return from_bfloat16(x[i]) * from_bfloat16(y[i]); };
  return build<__m512, float>(
      [&](size_t i) { return lanes<float>(sum)[i] + product(2 * i + 1) + product(2 * i); });
}

}  // namespace fg::cpu::portable

#undef _mm256_cvtph_ps
#undef _mm512_cvtph_ps
#undef _mm256_cvtps_ph
#undef _mm512_cvtps_ph
#undef _mm512_cvtepu16_epi32
#undef _mm512_madd_epi16  // SIMDe 0.7.4 gives this alias the wrong arguments
#undef _mm512_cvtepi32_ps
#undef _mm512_cvtepi32_epi8
#define _mm256_cvtph_ps portable::widen_float16<__m256>
#define _mm512_cvtph_ps portable::widen_float16<__m512>
#define _mm256_cvtps_ph portable::narrow_to_float16<__m128i>
#define _mm512_cvtps_ph portable::narrow_to_float16<__m256i>
#define _mm512_cvtepu16_epi32 portable::widen_uint16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_cvtepi32_ps portable::convert_int32<__m512, float>
#define _mm512_cvtepi32_epi8 portable::convert_int32<__m128i, uint8_t>
#define _mm512_cvtne2ps_pbh portable::narrow_to_bfloat16
#define _mm512_dpbf16_ps portable::dot_bfloat16
#define __m512bh __m512
#define __mmask64 simde__mmask64
