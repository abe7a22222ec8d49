// The CPU's inner loops. kernels/ is compiled once per instruction set, each time into one table.
// A kernel runs on one thread, allocates nothing, and sums in an order that no batch can change.
#pragma once

#include <cstdint>
#include <vector>

#include "backend/backend.h"

namespace fg::cpu {

// The rows of a product that one thread works on, and its memory for them.
struct RowBlock {
  int first, count;
  float* packed;  // [count, inputs rounded up to kPanel], rearranged
  float* spare;   // the larger of [inputs rounded up] and [count, kColumnGroup]
};

// Queries of one group that read one key head. Query q is row q / n and head q % n of the n query
// heads that share it.
struct AttentionTask {
  int group, key_head, first_query, queries;
};

constexpr int kMaxAttentionTile = 6;

struct Kernels {
  const char* name;

  void (*normalise)(const Norm& norm, const float* in, int width, float* out);

  void (*pack_rows)(const Product& product, const RowBlock& block);
  // Output columns [group * kColumnGroup, +kColumnGroup) of the packed rows.
  void (*multiply_columns)(const Product& product, const RowBlock& block, int group);

  // scores: [kMaxAttentionTile, stride], with stride >= the most keys, rounded up to kPanel.
  void (*attend)(const Attention& attention, const AttentionTask& task, float* scores,
                 int64_t stride);

  // Over `size` values, a multiple of kPanel.
  float (*maximum)(const float* values, int size);
  // Sums exp((value - shift) * scale); keeps the terms if `terms` is not null.
  float (*sum_exp)(const float* values, int size, float shift, float scale, float* terms);
  void (*subtract_twice)(float* values, int size, float first, float second);
  // The first index from `begin` on whose value is above the threshold or NaN, else size.
  int (*find_above)(const float* values, int begin, int size, float threshold);
};

// The tables that this processor can run, best first.
std::vector<const Kernels*> supported_kernels();

// The best of them, or the one that FAST_GENERATION_ISA names.
const Kernels& choose_kernels();

}  // namespace fg::cpu
