#pragma once

#include "backend/layout.h"

namespace fg::cpu {

// Multiplies each block of values[depth][Lanes] by the Hadamard matrix. Doing so twice multiplies
// the values by 64.
template <int Lanes>
void hadamard(float* values, int depth) {
  for (float* block = values; block < values + int64_t(depth) * Lanes; block += kBlock * Lanes) {
    for (int half = Lanes; half < kBlock * Lanes; half *= 2) {
      for (float* low = block; low < block + kBlock * Lanes; low += 2 * half) {
        for (int i = 0; i < half; ++i) {
          const float a = low[i], b = low[half + i];
          low[i] = a + b;
          low[half + i] = a - b;
        }
      }
    }
  }
}

}  // namespace fg::cpu
