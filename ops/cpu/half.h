// The two 16-bit float formats, one value at a time, rounding to the nearest even.
#pragma once

#include <cstdint>
#include <cstring>

namespace fg::cpu {

template <class To, class From>
inline To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

inline uint16_t to_bfloat16(float value) {
  const uint32_t bits = same_bits<uint32_t>(value);
  return uint16_t((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

inline float from_bfloat16(uint16_t half) { return same_bits<float>(uint32_t(half) << 16); }

constexpr float kLargestFloat16 = 65504;

// The value must lie within +-kLargestFloat16.
inline uint16_t to_float16(float value) {
  const uint32_t sign = same_bits<uint32_t>(value) >> 16 & 0x8000;
  const uint32_t size = same_bits<uint32_t>(value) & 0x7FFFFFFF;
  // Below 2^-14 the spacing is 2^-24, which is that of the floats just above one half.
  const uint32_t small = same_bits<uint32_t>(same_bits<float>(size) + 0.5f) - 0x3F000000;
  const uint32_t normal = (size - (112u << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
  return uint16_t(sign | (size < (113u << 23) ? small : normal));
}

inline float from_float16(uint16_t half) {
  const uint32_t size = half & 0x7FFF;
  const float value =
      size < 0x400 ? float(size) * 0x1p-24f : same_bits<float>((size << 13) + (112u << 23));
  return half & 0x8000 ? -value : value;
}

}  // namespace fg::cpu
