// Products with floating-point weights. An output is a chain of multiply-adds over one pass, and
// the passes are added in order; a tile's shape decides only which chains run side by side.
#pragma once

#include "cpu/kernels/tile.h"

namespace fg::cpu::FG_ISA {

// `Weights` says how to read kSteps vectors from a line, and how to multiply one by a row's value.
template <class Weights>
struct FloatFormat {
  static constexpr Precision kPrecision = Weights::kPrecision;
  // Two float32 panels of this depth, 16 KiB, stay in the first-level cache while all tiles pass.
  static constexpr int kPassBlocks = 2;
  static constexpr int kLanes = block_bytes(kPrecision) / kLine * Weights::kSteps;  // per block
  static constexpr int kRowBytes = kLanes * sizeof(float);
  static constexpr int kRows = kTileRows, kSums = kAccumulators;

  // A tile is [lanes / 16][height][16]: one pointer and constant offsets reach it all.
  static FG_INLINE void pack_block(Vec (&values)[kBlockVecs], const TileSlot& slot, RowTerms*) {
    float* to = reinterpret_cast<float*>(slot.block) + slot.row * kPanel;
    FG_UNROLL for (int i = 0; i < kLanes / kPanel; ++i) {
      store(to + i * slot.height * kPanel, Weights::lanes(values, i));
    }
  }

  template <int Height, int Width>
  static __attribute__((noinline)) void multiply(const TilePass& pass) {
    Vec sums[Height][Width];
    FG_UNROLL for (int r = 0; r < Height; ++r) {
      FG_UNROLL for (int p = 0; p < Width; ++p) sums[r][p] = splat(0);
    }
    const int64_t panel = pass.panel_bytes;
    const int step = pass.ahead_step;
    const float* rows = reinterpret_cast<const float*>(pass.rows);
    const std::byte* line = pass.weights;
    uintptr_t ahead = pass.ahead;
    for (int left = pass.blocks * kLanes; left > 0; left -= kPanel, rows += Height * kPanel) {
      _Pragma("GCC unroll 2") for (int i = 0; i < kPanel; i += Weights::kSteps) {
        FG_UNROLL for (int s = 0; s < Weights::kSteps; ++s) {
          Vec columns[Width];
          FG_UNROLL for (int p = 0; p < Width; ++p) {
            columns[p] = Weights::read(line + p * panel, s);
            if (s == 0) prefetch(ahead + p * panel);
          }
          FG_UNROLL for (int r = 0; r < Height; ++r) {
            const Vec x = splat(rows[r * kPanel + i + s]);
            FG_UNROLL for (int p = 0; p < Width; ++p) {
              sums[r][p] = Weights::apply(x, columns[p], sums[r][p]);
            }
          }
        }
        line += kLine;
        ahead += step;
      }
    }
    float* const out = pass.sums;
    const bool add = pass.add;
    FG_UNROLL for (int r = 0; r < Height; ++r) {
      FG_UNROLL for (int p = 0; p < Width; ++p) {
        float* to = out + r * kColumnGroup + p * kPanel;
        store(to, add ? load(to) + sums[r][p] : sums[r][p]);
      }
    }
  }
};

struct Float32Weights {
  static constexpr Precision kPrecision = Precision::kFloat32;
  static constexpr int kSteps = 1;
  static FG_INLINE Vec lanes(const Vec* values, int i) { return values[i]; }
  static FG_INLINE Vec read(const std::byte* line, int) {
    return load(reinterpret_cast<const float*>(line));
  }
  static FG_INLINE Vec apply(Vec x, Vec weights, Vec sum) { return fma(x, weights, sum); }
};

struct Float16Weights : Float32Weights {
  static constexpr Precision kPrecision = Precision::kFloat16;
  static constexpr int kSteps = 2;
  static FG_INLINE Vec read(const std::byte* line, int step) {
    return load_float16(line + step * kLine / 2);
  }
};

struct Bfloat16Weights : Float32Weights {
  static constexpr Precision kPrecision = Precision::kBfloat16;
  static constexpr int kSteps = 2;
  static FG_INLINE Vec read(const std::byte* line, int step) {
    const Vec pairs = Float32Weights::read(line, 0);
    return step == 0 ? shift_bits_left<16>(pairs) : keep_high_halves(pairs);
  }
};

#ifdef FG_HAS_BFLOAT16_DOT
// This does twice the arithmetic per instruction, but rounds the rows to bfloat16 as well.
struct Bfloat16Pairs : Float32Weights {
  static constexpr Precision kPrecision = Precision::kBfloat16;
  static FG_INLINE Vec lanes(const Vec* values, int i) {
    return to_bfloat16_pairs(values[2 * i], values[2 * i + 1]);
  }
  static FG_INLINE Vec apply(Vec x, Vec weights, Vec sum) { return dot_pairs(x, weights, sum); }
};
#endif

}  // namespace fg::cpu::FG_ISA
