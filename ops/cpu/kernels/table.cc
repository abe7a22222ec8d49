// Compiled once per instruction set, with FG_ISA as its name and FG_VEC_HEADER as its vectors.
// Nothing here may leave an out-of-line copy of a function that other files also use: the linker
// could give it to a processor that cannot run it.

#include "cpu/kernels.h"

#define FG_INLINE inline __attribute__((always_inline))
#define FG_INLINE_LAMBDA __attribute__((always_inline))
#define FG_UNROLL _Pragma("GCC unroll 24")
#define FG_QUOTE_(name) #name
#define FG_QUOTE(name) FG_QUOTE_(name)
#define FG_TABLE_(name) kernels_##name
#define FG_TABLE(name) FG_TABLE_(name)

#include FG_VEC_HEADER

#include "cpu/kernels/attention.h"
#include "cpu/kernels/product.h"
#include "cpu/kernels/rowwise.h"

namespace fg::cpu {

namespace FG_ISA {

inline float multiply_adds(int count, float factor) {
  Vec sums[kAccumulators], total = splat(0);
  FG_UNROLL for (int i = 0; i < kAccumulators; ++i) sums[i] = splat(factor + float(i));
  for (; count > 0; count -= kAccumulators * kPanel) {
    FG_UNROLL for (Vec& sum : sums) sum = fma(sum, splat(factor), splat(factor));
  }
  FG_UNROLL for (const Vec& sum : sums) total = total + sum;
  return sum_lanes(total);
}

// As in a product, several lines of weights share each load of inputs.
inline float byte_multiply_adds(int count, const std::byte* four_lines) {
  constexpr int kWidth = kIntegerAccumulators % 8 == 0 ? 4 : 2;
  decltype(load_levels(four_lines, 0)) weights[kWidth];
  FG_UNROLL for (int p = 0; p < kWidth; ++p) weights[p] = load_levels(four_lines + p * kLine, 0);
  Ints x = splat_ints(0), sums[kIntegerAccumulators];
  FG_UNROLL for (Ints& sum : sums) sum = splat_ints(0);
  for (; count > 0; count -= kIntegerAccumulators * kLine) {
    FG_UNROLL for (int i = 0; i < kIntegerAccumulators; i += kWidth) {
      asm volatile("" : "+m"(x));  // so that no product is computed once and reused
      FG_UNROLL for (int p = 0; p < kWidth; ++p) sums[i + p] = dot(weights[p], x, sums[i + p]);
    }
  }
  Vec total = splat(0);
  FG_UNROLL for (const Ints& sum : sums) total = total + to_floats(sum);
  return sum_lanes(total);
}

#ifdef FG_WITHOUT_VNNI
constexpr ByteKernels table() {
  return {product_kernels<IntegerFormat<Int8Weights>>(),
          product_kernels<IntegerFormat<Int4Weights>>(),
          product_kernels<IntegerFormat<CoarseInt8Weights>>(),
          product_kernels<IntegerFormat<CoarseInt4Weights>>(),
          attention_kernels<Int8Cache>(),
          byte_multiply_adds};
}
#else
constexpr Kernels table() {
  constexpr ProductKernels kWidening = product_kernels<FloatFormat<Bfloat16Weights>>();
  return {
      FG_QUOTE(FG_ISA),
      {
          product_kernels<FloatFormat<Float32Weights>>(),
#ifdef FG_HAS_BFLOAT16_DOT
          product_kernels<FloatFormat<Bfloat16Pairs>>(),
#else
          kWidening,
#endif
          product_kernels<FloatFormat<Float16Weights>>(),
          product_kernels<IntegerFormat<Int8Weights>>(),
          product_kernels<IntegerFormat<Int4Weights>>(),
      },
      kWidening,
      product_kernels<IntegerFormat<CoarseInt8Weights>>(),
      product_kernels<IntegerFormat<CoarseInt4Weights>>(),
      normalise,
      {
          attention_kernels<FloatCache<Float32Lanes>>(),
          attention_kernels<FloatCache<Bfloat16Lanes>>(),
          attention_kernels<FloatCache<Float16Lanes>>(),
          attention_kernels<Int8Cache>(),
      },
      maximum,
      sum_exp,
      subtract_twice,
      add_margins,
      find_above,
      multiply_adds,
      byte_multiply_adds,
  };
}
#endif

}  // namespace FG_ISA

extern const auto FG_TABLE(FG_ISA) = FG_ISA::table();

}  // namespace fg::cpu
