// Products with integer weights. Each block of a row is rotated and rounded to int8 with a scale
// of its own. A block's sum is exact, and the blocks are added in order as floats.
#pragma once

#include "cpu/kernels/tile.h"

namespace fg::cpu::FG_ISA {

template <int Distance>
FG_INLINE Vec butterfly(Vec x) {
  float signs[kPanel];
  FG_UNROLL for (int i = 0; i < kPanel; ++i) signs[i] = i & Distance ? -1 : 1;
  return fma(x, load(signs), swap_lanes<Distance>(x));
}

FG_INLINE void rotate_block(Vec (&x)[kBlockVecs]) {
  FG_UNROLL for (Vec& v : x) v = butterfly<8>(butterfly<4>(butterfly<2>(butterfly<1>(v))));
  const Vec a = x[0] + x[1], b = x[0] - x[1], c = x[2] + x[3], d = x[2] - x[3];
  x[0] = a + c, x[1] = b + d, x[2] = a - c, x[3] = b - d;
}

// Weights says how a line gives kSteps operands, which hold each weight plus kOffset.
template <class Weights>
struct IntegerFormat {
  struct Header {
    float scale;
    int32_t start;  // of the block's sums: takes the weights' offset out again
  };

  static constexpr Precision kPrecision = Weights::kPrecision;
  static constexpr int kPassBlocks = 8;
  static constexpr int kRowBytes = kBlock + sizeof(Header);
  static constexpr int kRows = kIntegerTileRows, kSums = kIntegerAccumulators;

  // A tile's block is [height][64] bytes, then [height] headers.
  static FG_INLINE void pack_block(Vec (&x)[kBlockVecs], const TileSlot& slot, RowTerms* terms) {
    rotate_block(x);
    Vec sizes = splat(1e-30f), total = splat(0), squares = splat(0), errors = splat(0);
    FG_UNROLL for (const Vec& v : x) sizes = max(sizes, max(splat(0) - v, v));
    const float scale = max_lanes(sizes) / 127;
    FG_UNROLL for (int i = 0; i < kBlockVecs; ++i) {
      const Vec exact = x[i] * splat(1 / scale), shifter = splat(12582912.f);
      const Vec shifted = exact + shifter, rounded = shifted - shifter;
      store_low_bytes(slot.block + slot.row * kBlock + i * kPanel, shifted);
      total = total + rounded;
      if (!terms) continue;
      squares = fma(exact, exact, squares);
      errors = fma(exact - rounded, exact - rounded, errors);
    }
    const float sum = sum_lanes(total);
    auto* headers = reinterpret_cast<Header*>(slot.block + slot.height * kBlock);
    headers[slot.row] = {scale, sum == sum ? -Weights::kOffset * int32_t(sum) : 0};
    if (!terms) return;
    terms->rotated_square += double(scale) * scale * sum_lanes(squares);
    terms->error_square += double(scale) * scale * sum_lanes(errors);
  }

  template <int Height, int Width>
  static __attribute__((noinline)) void multiply(const TilePass& pass) {
    constexpr int kLines = kBlock / 4 / Weights::kSteps;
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
      Ints sums[Height][Width];
      FG_UNROLL for (int r = 0; r < Height; ++r) {
        FG_UNROLL for (int p = 0; p < Width; ++p) sums[r][p] = splat_ints(headers[r].start);
      }
      _Pragma("GCC unroll 1") for (int i = 0; i < kLines; ++i, line += kLine, ahead += step) {
        FG_UNROLL for (int s = 0; s < Weights::kSteps; ++s) {
          decltype(Weights::read(line, 0)) columns[Width];
          FG_UNROLL for (int p = 0; p < Width; ++p) {
            columns[p] = Weights::read(line + p * panel, s);
            if (s == 0) prefetch(ahead + p * panel);
          }
          FG_UNROLL for (int r = 0; r < Height; ++r) {
            int32_t four;
            __builtin_memcpy(&four, rows + r * kBlock + (s * kLines + i) * 4, sizeof four);
            const Ints x = splat_ints(four);
            FG_UNROLL for (int p = 0; p < Width; ++p) sums[r][p] = dot(columns[p], x, sums[r][p]);
          }
        }
      }
      FG_UNROLL for (int p = 0; p < Width; ++p) {
        FG_UNROLL for (int r = 0; r < Height; ++r) {
          Vec scale = splat(headers[r].scale);
          if (Weights::kBlockScales)
            scale = scale * load(reinterpret_cast<const float*>(line + p * panel));
          float* to = out + r * kColumnGroup + p * kPanel;
          store(to, fma(to_floats(sums[r][p]), scale, load(to)));
        }
        if (Weights::kBlockScales) prefetch(ahead + p * panel);
      }
      if (Weights::kBlockScales) line += kLine, ahead += step;
    }
  }
};

struct Int8Weights {
  static constexpr Precision kPrecision = Precision::kInt8;
  static constexpr int kSteps = 1, kOffset = kBytesOffset;
  static constexpr bool kBlockScales = false;
  static FG_INLINE auto read(const std::byte* line, int) { return load_bytes(line); }
};

struct Int4Weights {
  static constexpr Precision kPrecision = Precision::kInt4;
  static constexpr int kSteps = 2, kOffset = kLevelsOffset;
  static constexpr bool kBlockScales = true;
  static FG_INLINE auto read(const std::byte* line, int step) { return load_levels(line, step); }
};

}  // namespace fg::cpu::FG_ISA
