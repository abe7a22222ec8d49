// Products with integer weights. Each block of a row is rotated and rounded to int8 with a scale
// of its own. A block's sum is exact, and the blocks are added in order as floats.
#pragma once

#include "cpu/kernels/float_formats.h"

namespace fg::cpu::FG_ISA {

template <int Distance>
FG_INLINE Vec butterfly(Vec x) {
  float signs[kPanel];
  FG_UNROLL for (int i = 0; i < kPanel; ++i) signs[i] = i & Distance ? -1 : 1;
  return fma(x, load(signs), swap_lanes<Distance>(x));
}

FG_INLINE Vec rotate_lanes(Vec x) {
  return butterfly<8>(butterfly<4>(butterfly<2>(butterfly<1>(x))));
}

FG_INLINE void rotate_block(Vec (&x)[kBlockVecs]) {
  FG_UNROLL for (Vec& v : x) v = rotate_lanes(v);
  const Vec a = x[0] + x[1], b = x[0] - x[1], c = x[2] + x[3], d = x[2] - x[3];
  x[0] = a + c, x[1] = b + d, x[2] = a - c, x[3] = b - d;
}

FG_INLINE int32_t four_bytes(const std::byte* from) {
  int32_t four;
  __builtin_memcpy(&four, from, sizeof four);
  return four;
}

// The sizes that must round to at most 127: of each value, or also of the sum of each pair.
template <bool kLimitsPairs>
FG_INLINE Vec limited_sizes(Vec x) {
  const Vec sizes = max(splat(0) - x, x), pairs = x + swap_lanes<1>(x);
  return kLimitsPairs ? max(sizes, max(splat(0) - pairs, pairs)) : sizes;
}

// `Weights` says how to read kSteps operands from a line; they hold each weight plus kOffset. A
// block is summed in kParts parts, and if there are several, each has its own scale.
template <class Weights>
struct IntegerFormat {
  struct Header {
    float scale;
    int32_t starts[Weights::kParts];  // initial sums, which cancel the weights' offset
  };

  static constexpr Precision kPrecision = Weights::kPrecision;
  static constexpr int kPassBlocks = 8;
  static constexpr int kRowBytes = kBlock + sizeof(Header);
  static constexpr int kRows = kIntegerTileRows, kSums = kIntegerAccumulators;

  // A tile's block is [height][64] bytes, then [height] headers.
  static FG_INLINE void pack_block(Vec (&x)[kBlockVecs], const TileSlot& slot, RowTerms* terms) {
    rotate_block(x);
    Vec sizes = splat(1e-30f), squares = splat(0), errors = splat(0);
    FG_UNROLL for (const Vec& v : x) sizes = max(sizes, limited_sizes<Weights::kLimitsPairs>(v));
    const float scale = max_lanes(sizes) / 127;
    Vec totals[Weights::kParts] = {};
    FG_UNROLL for (int i = 0; i < kBlockVecs; ++i) {
      const Vec exact = x[i] * splat(1 / scale), shifter = splat(12582912.f);
      const Vec shifted = exact + shifter, rounded = shifted - shifter;
      store_low_bytes(slot.block + slot.row * kBlock + i * kPanel, shifted);
      Vec& total = totals[i * Weights::kParts / kBlockVecs];
      total = total + rounded;
      if (!terms) continue;
      squares = fma(exact, exact, squares);
      errors = fma(exact - rounded, exact - rounded, errors);
    }
    Header& header = reinterpret_cast<Header*>(slot.block + slot.height * kBlock)[slot.row];
    header.scale = scale;
    FG_UNROLL for (int part = 0; part < Weights::kParts; ++part) {
      const float sum = sum_lanes(totals[part]);
      header.starts[part] = sum == sum ? -Weights::kOffset * int32_t(sum) : 0;
    }
    if (!terms) return;
    terms->rotated_square += double(scale) * scale * sum_lanes(squares);
    terms->error_square += double(scale) * scale * sum_lanes(errors);
  }

  // Multiplies one line of each panel by the rows' inputs.
  template <int Height, int Width>
  static FG_INLINE void add_line(const std::byte* line, int64_t panel, const std::byte* inputs,
                                 Ints (&sums)[Height][Width]) {
    if constexpr (Weights::kSteps == 2 && Weights::kLimitsPairs) {
      FG_UNROLL for (int p = 0; p < Width; ++p) {
        const auto low = Weights::read(line + p * panel, 0),
                   high = Weights::read(line + p * panel, 1);
        FG_UNROLL for (int r = 0; r < Height; ++r) {
          const std::byte* own = inputs + r * kBlock;
          sums[r][p] = dot_twice(low, splat_ints(four_bytes(own)), high,
                                 splat_ints(four_bytes(own + 4)), sums[r][p]);
        }
      }
    } else {
      FG_UNROLL for (int s = 0; s < Weights::kSteps; ++s, inputs += 4) {
        decltype(Weights::read(line, 0)) columns[Width];
        FG_UNROLL for (int p = 0; p < Width; ++p) columns[p] = Weights::read(line + p * panel, s);
        FG_UNROLL for (int r = 0; r < Height; ++r) {
          const Ints x = splat_ints(four_bytes(inputs + r * kBlock));
          FG_UNROLL for (int p = 0; p < Width; ++p) sums[r][p] = dot(columns[p], x, sums[r][p]);
        }
      }
    }
  }

  template <int Height, int Width>
  static __attribute__((noinline)) void multiply(const TilePass& pass) {
    constexpr int kLines = kBlock / 4 / Weights::kSteps / Weights::kParts;
    const int64_t panel = pass.panel_bytes;
    const int step = pass.ahead_step;
    const std::byte *rows = pass.rows, *line = pass.weights;
    uintptr_t ahead = pass.ahead;
    float* const out = pass.sums;
    if (!pass.add) {
      FG_UNROLL for (int r = 0; r < Height; ++r) {
        FG_UNROLL for (int p = 0; p < Width; ++p)
            store(out + r * kColumnGroup + p * kPanel, splat(0));
      }
    }
    for (int block = pass.blocks; block > 0; --block, rows += Height * kRowBytes) {
      const auto* headers = reinterpret_cast<const Header*>(rows + Height * kBlock);
      const std::byte *const scales = line, *inputs = rows;
      if (Weights::kParts > 1) {
        FG_UNROLL for (int p = 0; p < Width; ++p) prefetch(ahead + p * panel);
        line += kLine, ahead += step;
      }
      FG_UNROLL for (int part = 0; part < Weights::kParts; ++part) {
        Ints sums[Height][Width];
        FG_UNROLL for (int r = 0; r < Height; ++r) {
          FG_UNROLL for (int p = 0; p < Width; ++p) sums[r][p] =
              splat_ints(headers[r].starts[part]);
        }
        _Pragma("GCC unroll 1") for (int i = 0; i < kLines; ++i, line += kLine, ahead += step) {
          FG_UNROLL for (int p = 0; p < Width; ++p) prefetch(ahead + p * panel);
          add_line<Height, Width>(line, panel, inputs, sums);
          inputs += 4 * Weights::kSteps;
        }
        FG_UNROLL for (int p = 0; p < Width; ++p) {
          const Vec own =
              Weights::kParts > 1 ? Bfloat16Weights::read(scales + p * panel, part) : Vec();
          FG_UNROLL for (int r = 0; r < Height; ++r) {
            const Vec scale = splat(headers[r].scale);
            float* to = out + r * kColumnGroup + p * kPanel;
            store(to,
                  fma(to_floats(sums[r][p]), Weights::kParts > 1 ? scale * own : scale, load(to)));
          }
        }
        // Without this barrier the compiler tries to keep `out` in registers too, and spills it.
        asm volatile("" ::: "memory");
      }
    }
  }
};

struct Int8Weights {
  static constexpr Precision kPrecision = Precision::kInt8;
  static constexpr int kSteps = 1, kParts = 1, kOffset = kBytesOffset;
  static constexpr bool kLimitsPairs = false;
  static FG_INLINE auto read(const std::byte* line, int) { return load_bytes(line); }
};

struct Int4Weights {
  static constexpr Precision kPrecision = Precision::kInt4;
  static constexpr int kSteps = 2, kParts = 2, kOffset = kLevelsOffset;
  static constexpr bool kLimitsPairs = false;
  static FG_INLINE auto read(const std::byte* line, int step) { return load_levels(line, step); }
};

// Without VNNI, x86 adds the products of two neighbouring inputs in 16 bits. If a row is rounded
// so that no such pair adds up to more than 128, that holds any two int8 weights, made unsigned, or
// four int4 levels. It takes a scale about 1.3 times as large, and saves a third of the multiplies.
#ifdef FG_ADDS_PAIRS_IN_16_BITS
struct CoarseInt8Weights : Int8Weights {
  static constexpr int kOffset = 128;
  static constexpr bool kLimitsPairs = true;
  static FG_INLINE auto read(const std::byte* line, int) { return load_unsigned(line); }
};

struct CoarseInt4Weights : Int4Weights {
  static constexpr bool kLimitsPairs = true;
};
#else
using CoarseInt8Weights = Int8Weights;
using CoarseInt4Weights = Int4Weights;
#endif

}  // namespace fg::cpu::FG_ISA
