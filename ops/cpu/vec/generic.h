// Sixteen floats in the compiler's portable vectors. Every instruction set offers this interface
// at this width, so sums are taken in the same order on all of them.
#pragma once

#include <cstdint>

namespace fg::cpu::generic {

// How many Vecs of sums fit in registers beside the operands, and the most rows that share them.
constexpr int kAccumulators = 2;
constexpr int kTileRows = 2;

using Floats = float __attribute__((vector_size(16), aligned(4), may_alias));
using Bits = uint32_t __attribute__((vector_size(16)));

struct Vec {
  Floats a, b, c, d;
};

template <class Operation>
FG_INLINE Vec lanewise(Vec x, Vec y, Operation operation) {
  return {operation(x.a, y.a), operation(x.b, y.b), operation(x.c, y.c), operation(x.d, y.d)};
}

FG_INLINE Vec splat(float x) {
  const Floats four = {x, x, x, x};
  return {four, four, four, four};
}

FG_INLINE Vec load(const float* from) {
  const Floats* parts = reinterpret_cast<const Floats*>(from);
  return {parts[0], parts[1], parts[2], parts[3]};
}

FG_INLINE void store(float* to, Vec x) {
  Floats* parts = reinterpret_cast<Floats*>(to);
  parts[0] = x.a, parts[1] = x.b, parts[2] = x.c, parts[3] = x.d;
}

#define FG_LANEWISE(name, expression)                                     \
  FG_INLINE Vec name(Vec x, Vec y) {                                      \
    return lanewise(x, y, [](Floats p, Floats q) { return expression; }); \
  }
FG_LANEWISE(operator+, p + q)
FG_LANEWISE(operator-, p - q)
FG_LANEWISE(operator*, (p * q))
FG_LANEWISE(operator/, p / q)
// Where either is NaN, these two give the second.
FG_LANEWISE(max, p > q ? p : q)
FG_LANEWISE(min, p < q ? p : q)
#undef FG_LANEWISE

FG_INLINE Vec fma(Vec x, Vec y, Vec z) { return x * y + z; }

// Shifts each lane's bits left by 23.
FG_INLINE Vec low_bits_to_exponent(Vec x) {
  return lanewise(x, x, [](Floats p, Floats) { return Floats(Bits(p) << 23); });
}

// False where a lane is NaN.
FG_INLINE bool all_at_most(Vec x, Vec y) {
  const auto all = (x.a <= y.a) & (x.b <= y.b) & (x.c <= y.c) & (x.d <= y.d);
  return (all[0] & all[1] & all[2] & all[3]) != 0;
}

}  // namespace fg::cpu::generic
