// Passes over one row: norms, and the parts of softmax and top-k.
#pragma once

#include "cpu/kernels/math.h"

namespace fg::cpu::FG_ISA {

inline void normalise(const Norm& norm, const float* in, int width, float* out) {
  float mean = 0;
  if (norm.subtract_mean) {
    Vec sum = splat(0);
    for (int i = 0; i < width; i += kPanel) sum = sum + load_some(in + i, width - i);
    mean = sum_lanes(sum) / float(width);
  }
  Vec squares = splat(0);
  for (int i = 0; i < width; i += kPanel) {
    const Vec centred = load_some(in + i, width - i, mean) - splat(mean);
    squares = fma(centred, centred, squares);
  }
  const Vec scale = splat(1 / __builtin_sqrtf(sum_lanes(squares) / float(width) + norm.epsilon));
  for (int i = 0; i < width; i += kPanel) {
    const int left = width - i;
    const Vec unit = (load_some(in + i, left) - splat(mean)) * scale;
    const Vec bias = norm.bias.address ? load_some(norm.bias.address + i, left) : splat(0);
    store_some(out + i, fma(unit, load_some(norm.weight.address + i, left), bias), 0, left);
  }
}

inline float maximum(const float* values, int size) {
  Vec best = splat(-kInfinity);
  for (int i = 0; i < size; i += kPanel) best = max(load(values + i), best);
  return max_lanes(best);
}

inline float sum_exp(const float* values, int size, float shift, float scale, float* terms) {
  Vec sum = splat(0);
  for (int i = 0; i < size; i += kPanel) {
    const Vec term = exp((load(values + i) - splat(shift)) * splat(scale));
    if (terms) store(terms + i, term);
    sum = sum + term;
  }
  return sum_lanes(sum);
}

inline void subtract_twice(float* values, int size, float first, float second) {
  for (int i = 0; i < size; i += kPanel) {
    store(values + i, load(values + i) - splat(first) - splat(second));
  }
}

inline void add_margins(float* values, const float* scales, int size, float per_scale,
                        float fixed) {
  for (int i = 0; i < size; i += kPanel) {
    const Vec value = load(values + i);
    const Vec margin = fma(load(scales + i), splat(per_scale), splat(fixed));
    // The cap keeps the margin finite, so a logit that a bias has made -inf stays -inf.
    const Vec magnitude = min(max(splat(0) - value, value), splat(3e38f));
    store(values + i, value + fma(magnitude, splat(0x1p-21f), margin));
  }
}

inline int find_above(const float* values, int begin, int size, float threshold) {
  for (int i = begin; i < size; ++i) {
    if (i % kPanel == 0) {
      while (all_at_most(load(values + i), splat(threshold))) {
        if ((i += kPanel) == size) return size;
      }
    }
    if (!(values[i] <= threshold)) return i;
  }
  return size;
}

}  // namespace fg::cpu::FG_ISA
