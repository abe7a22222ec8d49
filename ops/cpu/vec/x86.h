// The x86 intrinsics, or SIMDe's portable versions, which let any machine test these kernels.
#pragma once

#ifdef FG_SIMDE
#include "cpu/vec/simde.h"
#else
#include <immintrin.h>
#endif

#include "backend/layout.h"

namespace fg::cpu {

FG_INLINE __m128i offset_levels(int offset) {
  return _mm_add_epi8(_mm_loadu_si128(reinterpret_cast<const __m128i*>(kInt4Levels)),
                      _mm_set1_epi8(char(offset)));
}

}  // namespace fg::cpu
