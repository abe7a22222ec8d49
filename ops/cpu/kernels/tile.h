// What the kernels of all precisions share: rows in tiles, and one pass of a tile over some panels.
//
// A format says how one precision is multiplied. It has:
//   kPrecision, kPassBlocks   the weights' precision, and how many blocks one pass covers
//   kRowBytes                 the size of one block of one packed row
//   kRows, kSums              the tallest tile, and how many vectors of sums fit in registers
//   pack_block(...)           writes one block of one row into its tile
//   multiply<Height, Width>   runs a TilePass
#pragma once

#include "cpu/kernels/math.h"

namespace fg::cpu::FG_ISA {

constexpr int kBlockVecs = kBlock / kPanel;

// A block's rows are cut into tiles of nearly equal height.
struct Tiling {
  FG_INLINE Tiling(int rows, int most) : rows(rows), tiles((rows + most - 1) / most) {}
  FG_INLINE int first(int tile) const { return rows * tile / tiles; }
  FG_INLINE int tile_of(int row) const { return ((row + 1) * tiles - 1) / rows; }
  FG_INLINE int tallest() const { return (rows + tiles - 1) / tiles; }
  int rows, tiles;
};

// One row's place in a tile, at one block of inputs.
struct TileSlot {
  std::byte* block;
  int row, height;
};

struct TilePass {
  const std::byte* rows;     // packed, from this pass's first block on
  const std::byte* weights;  // likewise, in the first panel
  int64_t panel_bytes;
  int blocks;
  float* sums;  // [Height, kColumnGroup]
  bool add;
  // The address of a later pass's weights to prefetch, and how far it moves for each line read. The
  // row tiles share the prefetching, so that memory stays busy during all of the arithmetic.
  uintptr_t ahead;
  int ahead_step;
};

}  // namespace fg::cpu::FG_ISA
