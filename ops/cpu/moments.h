// Measures what a model's matrices are multiplied by, so that int4 can be calibrated.
#pragma once

#include <unordered_map>
#include <vector>

#include "cpu/multiplier.h"

namespace fg::cpu {

// A matrix's moments are the sums of x[i] * x[j] over all rows x that it has multiplied. A deep
// matrix's inputs are cut into spans, and only pairs within a span are kept. So the moments are
// [depth][span] floats, in which column 0 is the first input of the row's span. One more float
// follows, which counts the rows.
constexpr int moment_span(int depth) {
  constexpr int kWidestSpan = 3072;
  return int(round_up(divide_up(depth, divide_up(depth, kWidestSpan)), kBlock));
}

constexpr int64_t moment_floats(int depth) { return int64_t(depth) * moment_span(depth) + 1; }

// The caller's arrays of moments, by the address of their matrix.
using MomentArrays = std::unordered_map<const void*, float*>;

class MomentRecorder {
 public:
  MomentRecorder(const Kernels& kernels, int threads, MomentArrays arrays)
      : kernels_(kernels), threads_(threads), multiplier_(kernels, threads), arrays_(arrays) {}

  // Adds the product's rows to its matrix's moments, if it has any.
  void add(const Product& product);

 private:
  // Adds the moments of `width` columns of rows_, from column `first` on.
  void add_span(int count, int depth, int first, int width, float* moments);

  const Kernels& kernels_;
  int threads_;
  Multiplier multiplier_;
  MomentArrays arrays_;
  std::vector<float> rows_, transposed_;
  Buffer panels_;
};

}  // namespace fg::cpu
