#pragma once

#include "backend/layout.h"

namespace fg::cpu {

// Multiplies each block of values[depth][Lanes] by the Hadamard matrix. Doing so twice multiplies
// the values by 64.
template <int Lanes, class Real>
void hadamard(Real* values, int depth) {
  for (Real* block = values; block < values + int64_t(depth) * Lanes; block += kBlock * Lanes) {
    for (int half = Lanes; half < kBlock * Lanes; half *= 2) {
      for (Real* low = block; low < block + kBlock * Lanes; low += 2 * half) {
        for (int i = 0; i < half; ++i) {
          const Real a = low[i], b = low[half + i];
          low[i] = a + b;
          low[half + i] = a - b;
        }
      }
    }
  }
}

}  // namespace fg::cpu
