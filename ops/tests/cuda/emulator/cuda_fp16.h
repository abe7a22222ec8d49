#pragma once

#include "cuda_runtime.h"

using __half = _Float16;

inline __half __ushort_as_half(uint16_t bits) { return emulator_same_bits<__half>(bits); }
inline float __half2float(__half value) { return float(value); }
inline __half __float2half_rn(float value) { return __half(value); }
