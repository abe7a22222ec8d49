// One value for each of a panel's 16 columns. Packing works on them side by side.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/layout.h"

namespace fg::cpu {

using Lanes = std::array<float, kPanel>;

// The least scale, so that a column of zeros can be divided by its own.
constexpr float kTiny = 1e-30f;

inline Lanes largest_sizes(const float* values, int rows) {
  Lanes largest = {};
  for (int i = 0; i < rows; ++i) {
    for (int c = 0; c < kPanel; ++c)
      largest[c] = std::max(largest[c], std::abs(values[i * kPanel + c]));
  }
  return largest;
}

inline Lanes squared_norms(const float* values, int rows) {
  Lanes sums = {};
  for (int i = 0; i < rows; ++i) {
    for (int c = 0; c < kPanel; ++c) sums[c] += values[i * kPanel + c] * values[i * kPanel + c];
  }
  return sums;
}

}  // namespace fg::cpu
