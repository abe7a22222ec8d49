// Matrix products, for one row as for thousands.
//
// Each output is a chain of multiply-adds over kDepth inputs, and those partial sums are added in
// order. The tile's shape decides only which chains run side by side, never a result.
#pragma once

#include "cpu/kernels/math.h"
#include "cpu/kernels/rowwise.h"

namespace fg::cpu::FG_ISA {

// Two panels of this depth, 16 KiB, stay in the first-level cache while every row tile passes.
constexpr int kDepth = 128;

// A block's rows are cut into tiles of nearly equal height.
struct Tiling {
  FG_INLINE explicit Tiling(int rows) : rows(rows), tiles((rows + kTileRows - 1) / kTileRows) {}
  FG_INLINE int first(int tile) const { return rows * tile / tiles; }
  FG_INLINE int tallest() const { return (rows + tiles - 1) / tiles; }
  int rows, tiles;
};

// A tile is packed as [inputs / 16][height][16]: one pointer and constant offsets reach it all.
inline void pack_rows(const Product& product, const RowBlock& block) {
  const int width = product.in.width;
  const int64_t depth = round_up(width, kPanel);
  const Tiling tiling(block.count);
  for (int tile = 0; tile < tiling.tiles; ++tile) {
    const int first = tiling.first(tile), height = tiling.first(tile + 1) - first;
    for (int r = 0; r < height; ++r) {
      const float* row = product.in.data.address + (block.first + first + r) * product.in.stride;
      if (product.norm.weight.address) {
        normalise(product.norm, row, width, block.spare);
        row = block.spare;
      }
      float* to = block.packed + first * depth + r * kPanel;
      for (int i = 0; i < width; i += kPanel) {
        store(to + i * height, load_some(row + i, width - i) * splat(product.scale));
      }
    }
  }
}

struct TilePass {
  const float* rows;     // packed, from this pass's first input on
  const float* weights;  // likewise, in the first panel
  int64_t panel_floats;
  int depth;
  float* sums;  // [Height, kColumnGroup]
  bool add;
  // The weights of the next pass. The row tiles share the fetching, so that memory is kept busy
  // for as long as the arithmetic takes.
  uintptr_t ahead;
  int ahead_step;
};

template <int Height, int Width>
__attribute__((noinline)) void multiply_tile(const TilePass& pass) {
  Vec sums[Height][Width];
  FG_UNROLL for (int r = 0; r < Height; ++r) {
    FG_UNROLL for (int p = 0; p < Width; ++p) sums[r][p] = splat(0);
  }
  const int64_t panel = pass.panel_floats;
  const int step = pass.ahead_step;
  const float* rows = pass.rows;
  const float* weights = pass.weights;
  uintptr_t ahead = pass.ahead;
  for (int k = pass.depth; k > 0; k -= kPanel, rows += Height * kPanel) {
    _Pragma("GCC unroll 4") for (int i = 0; i < kPanel; ++i, weights += kPanel, ahead += step) {
      Vec columns[Width];
      FG_UNROLL for (int p = 0; p < Width; ++p) {
        columns[p] = load(weights + p * panel);
        prefetch(ahead + p * panel * sizeof(float));
      }
      FG_UNROLL for (int r = 0; r < Height; ++r) {
        const Vec x = splat(rows[r * kPanel + i]);
        FG_UNROLL for (int p = 0; p < Width; ++p) sums[r][p] = fma(x, columns[p], sums[r][p]);
      }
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

// The group's sums into block.spare, Width panels at a time.
template <int Tallest>
void sum_columns(const Matrix& matrix, const RowBlock& block, int group) {
  constexpr int kWidth = tile_width(Tallest), kLine = kPanel * sizeof(float);
  const Tiling tiling(block.count);
  const int depth = int(round_up(matrix.inputs, kPanel));
  TilePass pass;
  pass.panel_floats = int64_t(depth) * kPanel;
  pass.ahead_step = (kLine + tiling.tiles - 1) / tiling.tiles;
  for (int column = 0; column < kColumnGroup; column += kWidth * kPanel) {
    const float* panels = reinterpret_cast<const float*>(matrix.data.address) +
                          int64_t(group * kColumnGroup + column) * depth;
    for (int k = 0; k < depth; k += kDepth) {
      pass.weights = panels + k * kPanel;
      pass.depth = smaller(kDepth, depth - k);
      pass.add = k > 0;
      const int64_t next = k + kDepth < depth ? (k + kDepth) * kPanel : kWidth * pass.panel_floats;
      pass.ahead = reinterpret_cast<uintptr_t>(panels) + next * sizeof(float);
      for (int tile = 0, first = 0; tile < tiling.tiles; ++tile) {
        const int height = tiling.first(tile + 1) - first;
        pass.rows = block.packed + int64_t(first) * depth + k * height;
        pass.sums = block.spare + first * kColumnGroup + column;
        if (height == Tallest) {
          multiply_tile<Tallest, kWidth>(pass);
        } else if constexpr (Tallest > 1) {
          multiply_tile<Tallest - 1, kWidth>(pass);
        }
        pass.ahead += pass.depth * pass.ahead_step;
        first += height;
      }
    }
  }
}

// Bias, activation, gate and residual, while the sums are still in the first-level cache.
inline void finish_columns(const Product& product, const RowBlock& block, int group) {
  const int begin = group * kColumnGroup;
  const int columns = smaller(kColumnGroup, product.linear.matrix.outputs - begin);
  const int panels_per_result = product.gated ? 2 : 1;
  const float* bias = product.linear.bias.address;
  Vec biases[kColumnGroup / kPanel];
  for (int c = 0; c < columns; c += kPanel) {
    biases[c / kPanel] = bias ? load_some(bias + begin + c, columns - c) : splat(0);
  }
  for (int r = 0; r < block.count; ++r) {
    const float* sums = block.spare + r * kColumnGroup;
    float* out = product.out.data.address + (block.first + r) * product.out.stride +
                 begin / panels_per_result;
    for (int p = 0; p * kPanel < columns; p += panels_per_result, out += kPanel) {
      Vec result = activate(product.activation, load(sums + p * kPanel) + biases[p]);
      if (product.gated) result = result * (load(sums + (p + 1) * kPanel) + biases[p + 1]);
      store(out, product.add_to_out ? load(out) + result : result);
    }
  }
}

inline void multiply_columns(const Product& product, const RowBlock& block, int group) {
  with_constant<kTileRows>(Tiling(block.count).tallest(), [&](auto tallest) {
    sum_columns<decltype(tallest)::value>(product.linear.matrix, block, group);
  });
  finish_columns(product, block, group);
}

}  // namespace fg::cpu::FG_ISA
