// Matrix products in any format, for one row as for thousands.
#pragma once

#include "cpu/kernels/float_formats.h"
#include "cpu/kernels/integer_formats.h"
#include "cpu/kernels/rowwise.h"

namespace fg::cpu::FG_ISA {

FG_INLINE const float* section(const Matrix& matrix, int64_t offset) {
  return reinterpret_cast<const float*>(matrix.data.address + offset);
}

// Takes out of a row what a centred matrix multiplies in float32.
inline void split_row(const Matrix& matrix, float* row, RowTerms& terms) {
  const MatrixLayout& layout = matrix.layout;
  Vec product = splat(0), squares = splat(0);
  for (int i = 0; i < layout.depth; i += kPanel) {
    product = fma(load(row + i), load(section(matrix, layout.mean) + i), product);
    squares = fma(load(row + i), load(row + i), squares);
  }
  terms = {{}, sum_lanes(product), sum_lanes(squares), 0, 0};
  const auto* exact = reinterpret_cast<const uint32_t*>(section(matrix, layout.exact_inputs));
  for (int e = 0; e < kExactInputs; ++e) {
    float& value = row[exact[e] % layout.depth];
    terms.exact[e] = value;
    value = 0;
  }
}

template <class Format>
void pack_row(const Product& product, const RowBlock& block, int index, float* spare) {
  const Matrix& matrix = product.linear.matrix;
  const MatrixLayout& layout = matrix.layout;
  const int width = layout.inputs;
  const float* row = product.in.data.address + (block.first + index) * product.in.stride;
  if (product.norm.weight.address) {
    normalise(product.norm, row, width, spare);
    row = spare;
  }
  RowTerms* terms = layout.centred ? block.terms + index : nullptr;
  if (terms || product.scale != 1 || width < layout.depth) {
    for (int i = 0; i < layout.depth; i += kPanel) {
      store(spare + i, i < width ? load_some(row + i, width - i) * splat(product.scale) : splat(0));
    }
    row = spare;
    if (terms) split_row(matrix, spare, *terms);
  }

  const Tiling tiling(block.count, Format::kRows);
  const int tile = tiling.tile_of(index), first = tiling.first(tile);
  TileSlot slot{block.packed + int64_t(first) * (layout.depth / kBlock) * Format::kRowBytes,
                index - first, tiling.first(tile + 1) - first};
  const float* scales = section(matrix, layout.input_scales);
  for (int i = 0; i < layout.depth; i += kBlock, slot.block += slot.height * Format::kRowBytes) {
    Vec values[kBlockVecs];
    FG_UNROLL for (int v = 0; v < kBlockVecs; ++v) {
      values[v] = load(row + i + v * kPanel);
      if (is_integer(Format::kPrecision)) values[v] = values[v] * load(scales + i + v * kPanel);
    }
    Format::pack_block(values, slot, terms);
  }
}

// sums[row][c] for the columns [first, first + count), Width panels at a time.
template <class Format, int Tallest, int Width>
void sum_columns(const Matrix& matrix, const RowBlock& block, int first, int count, float* sums) {
  constexpr int kBlockBytes = block_bytes(Format::kPrecision);
  const Tiling tiling(block.count, Format::kRows);
  const int blocks = matrix.layout.depth / kBlock;
  TilePass pass;
  pass.panel_bytes = matrix.layout.panel_bytes;
  pass.ahead_step = (kLine + tiling.tiles - 1) / tiling.tiles;
  for (int column = 0; column < count; column += Width * kPanel) {
    const std::byte* panels = matrix.data.address + (first + column) / kPanel * pass.panel_bytes;
    for (int b = 0; b < blocks; b += Format::kPassBlocks) {
      pass.weights = panels + b * kBlockBytes;
      pass.blocks = smaller(Format::kPassBlocks, blocks - b);
      pass.add = b > 0;
      const int later = b + pass.blocks;
      pass.ahead = reinterpret_cast<uintptr_t>(panels) +
                   (later < blocks ? later * kBlockBytes : Width * pass.panel_bytes);
      for (int tile = 0, top = 0; tile < tiling.tiles; ++tile) {
        const int height = tiling.first(tile + 1) - top;
        pass.rows = block.packed + (int64_t(top) * blocks + b * height) * Format::kRowBytes;
        pass.sums = sums + top * kColumnGroup + column;
        if (height == Tallest) {
          Format::template multiply<Tallest, Width>(pass);
        } else if constexpr (2 * Tallest > Format::kRows + 1) {  // shorter ones come alone
          Format::template multiply<Tallest - 1, Width>(pass);
        }
        pass.ahead += pass.blocks * (kBlockBytes / kLine) * pass.ahead_step;
        top += height;
      }
    }
  }
}

// Scales, bias, activation, gate and residual, while the sums are in the first-level cache.
inline void finish_columns(const Product& product, const RowBlock& block, int first, int count,
                           float* sums) {
  const Matrix& matrix = product.linear.matrix;
  const MatrixLayout& layout = matrix.layout;
  const float* bias = product.linear.bias.address;
  const int end = smaller(first + count, layout.outputs);
  for (int column = first; column < end; column += kPanel) {
    const Vec offset = bias ? load_some(bias + column, end - column) : splat(0);
    const Vec scale = layout.precision == Precision::kInt8
                          ? load(section(matrix, layout.column_scales) + column)
                          : splat(1);
    const float* exact = section(matrix, layout.exact_weights) + int64_t(column) * kExactInputs;
    const bool gate = product.gated && column / kPanel % 2 == 0;
    float* sum = sums + (column - first);
    float* out = product.out.data.address + block.first * product.out.stride +
                 (product.gated ? column / (2 * kPanel) * kPanel : column);
    for (int r = 0; r < block.count; ++r, sum += kColumnGroup, out += product.out.stride) {
      Vec result = fma(load(sum), scale, offset);
      if (layout.centred) {
        const RowTerms& terms = block.terms[r];
        FG_UNROLL for (int e = 0; e < kExactInputs; ++e) {
          result = fma(splat(terms.exact[e]), load(exact + e * kPanel), result);
        }
        result = result + splat(terms.times_mean);
      }
      result = product.gated && !gate ? result * load(sum - kPanel)
                                      : activate(product.activation, result);
      if (gate) {
        store(sum, result);
      } else {
        store(out, product.add_to_out ? load(out) + result : result);
      }
    }
  }
}

template <class Format>
void multiply_group(const Product& product, const RowBlock& block, int group, float* sums) {
  const Matrix& matrix = product.linear.matrix;
  const int first = group * kColumnGroup;
  if (matrix.layout.centred) {
    const float* exact =
        section(matrix, matrix.layout.exact_weights) + int64_t(first) * kExactInputs;
    for (int i = 0; i < kColumnGroup * kExactInputs; i += kPanel) {
      prefetch(reinterpret_cast<uintptr_t>(exact + i));
    }
  }
  with_constant<Format::kRows>(Tiling(block.count, Format::kRows).tallest(), [&](auto rows) {
    constexpr int kTallest = decltype(rows)::value;
    sum_columns<Format, kTallest, tile_width(kTallest, Format::kSums)>(matrix, block, first,
                                                                       kColumnGroup, sums);
  });
  finish_columns(product, block, first, kColumnGroup, sums);
}

template <class Format>
void multiply_panel(const Product& product, const RowBlock& row, int panel, float* sums) {
  sum_columns<Format, 1, 1>(product.linear.matrix, row, panel * kPanel, kPanel, sums);
  finish_columns(product, row, panel * kPanel, kPanel, sums);
}

template <class Format>
constexpr ProductKernels product_kernels() {
  return {Format::kRowBytes, pack_row<Format>, multiply_group<Format>, multiply_panel<Format>};
}

}  // namespace fg::cpu::FG_ISA
