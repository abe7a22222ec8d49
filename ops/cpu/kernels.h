// The CPU's inner loops. kernels/ is compiled once per instruction set, each time into one table.
// A kernel runs on one thread, allocates nothing, and sums in an order that no batch can change.
#pragma once

#include <cstdint>
#include <vector>

#include "backend/backend.h"

namespace fg::cpu {

// What a product with a centred matrix records about a row, besides its packed values.
struct RowTerms {
  float exact[kExactInputs];
  float times_mean;
  // Squared norms of the row, and for int8 also of the rotated row and of its rounding error.
  double square, rotated_square, error_square;
};

// Rows of a product that are packed and multiplied together.
struct RowBlock {
  int first, count;
  std::byte* packed;  // count * depth / kBlock * row_bytes
  RowTerms* terms;    // [count], for a centred matrix
};

struct ProductKernels {
  int row_bytes;  // per packed row and block of inputs; never more than its floats take
  // Normalises, scales and packs row block.first + index. `spare` is scratch space of [depth].
  void (*pack_row)(const Product& product, const RowBlock& block, int index, float* spare);
  // Computes output columns [group * kColumnGroup, +kColumnGroup). `sums` is scratch space of
  // [block.count, kColumnGroup].
  void (*multiply_group)(const Product& product, const RowBlock& block, int group, float* sums);
  // Computes one panel of one row, with the same bits as multiply_group gives.
  void (*multiply_panel)(const Product& product, const RowBlock& row, int panel, float* sums);
};

// Attention takes a sequence's keys in segments of this many. Changing it changes last bits.
constexpr int kSegmentKeys = 256;
constexpr int kMaxAttentionTile = 6, kMaxTaskQueries = 192;

// Queries of one group that read one key head. Query q is row q / n and head q % n of the n query
// heads that share it.
struct AttentionTask {
  int group, key_head, first_query, queries;
  // If this is set, the task covers only some segments, and leaves their sums in this array of
  // [segments, queries, sum_floats()] for merge_segments.
  float* segment_sums = nullptr;
  int first_segment = 0, end_segment = INT32_MAX;
};

// The size of one query's softmax over some keys.
constexpr int64_t sum_floats(const CacheShape& cache) { return kPanel + cache.padded_head(); }

// Room for a task's sums, for those of one more tile, and for its queries as bytes.
constexpr int64_t attention_scratch_floats(const CacheShape& cache, int queries) {
  return (queries + kMaxAttentionTile) * sum_floats(cache) + queries * cache.padded_head() / 4;
}

struct AttentionKernels {
  // Stores one key head of each row, which holds every head's key and then every head's value.
  void (*store_head)(const Rows& keys_values, const CacheShape& cache, int layer, int key_head,
                     const Slot* slots);
  void (*attend)(const Attention& attention, const AttentionTask& task, float* scratch);
  void (*merge_segments)(const Attention& attention, const AttentionTask& task);
};

// The kernels that multiply bytes, which AVX-512 has both with and without VNNI.
struct ByteKernels {
  ProductKernels int8, int4, coarse_int8, coarse_int4;
  AttentionKernels attention;
  float (*multiply_adds)(int count, const std::byte* four_lines);
};

struct Kernels {
  const ProductKernels& product(const Product& product) const {
    const MatrixLayout& layout = product.linear.matrix.layout;
    if (product.coarse_rows && is_integer(layout.precision)) {
      return layout.precision == Precision::kInt8 ? coarse_int8 : coarse_int4;
    }
    // A head's rows are never rounded to bfloat16: their few huge inputs would swamp the logits.
    return layout.centred && layout.precision == Precision::kBfloat16
               ? bfloat16_widening
               : products[int(layout.precision)];
  }

  const char* name;
  ProductKernels products[kPrecisions];
  ProductKernels bfloat16_widening, coarse_int8, coarse_int4;

  void (*normalise)(const Norm& norm, const float* in, int width, float* out);

  AttentionKernels attention[kCachePrecisions];

  // In the kernels below, `size` is a multiple of kPanel.
  float (*maximum)(const float* values, int size);
  // Sums exp((value - shift) * scale); keeps the terms if `terms` is not null.
  float (*sum_exp)(const float* values, int size, float shift, float scale, float* terms);
  void (*subtract_twice)(float* values, int size, float first, float second);
  // Adds scale * per_scale + fixed + |value| * 2^-21.
  void (*add_margins)(float* values, const float* scales, int size, float per_scale, float fixed);
  // The first index from `begin` on whose value is above the threshold or NaN, else size.
  int (*find_above)(const float* values, int begin, int size, float threshold);

  // These do `count` multiply-adds and nothing else, to measure how fast they can be.
  float (*multiply_adds)(int count, float factor);
  float (*byte_multiply_adds)(int count, const std::byte* four_lines);
};

// The tables that this processor can run, best first.
std::vector<const Kernels*> supported_kernels();

// The best of them, or the one that FAST_GENERATION_ISA names.
const Kernels& choose_kernels();

}  // namespace fg::cpu
