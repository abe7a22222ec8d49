#include "cpu/int4_rounding.h"

#include <cstring>

#include "cpu/half.h"
#include "cpu/lanes.h"

namespace fg::cpu {
namespace {

// The inputs that share a scale: half a block.
constexpr int kGroup = kBlock / 2;

constexpr float midpoint(int level) { return (kInt4Levels[level - 1] + kInt4Levels[level]) / 2.f; }

// It has no branch and no table, so that it vectorises.
inline float nearest_level(float size) {
  int level = kInt4Levels[0];
  for (int j = 1; j < 8; ++j)
    level += -int(size > midpoint(j)) & (kInt4Levels[j] - kInt4Levels[j - 1]);
  return float(level);
}

// Writes the group that starts at input `first`: its scales, and the levels that are nearest to
// values * inverse.
void write_group(const float* values, const Lanes& inverse, const Lanes& scales, int first,
                 std::byte* panel) {
  uint32_t lines[kGroup / 8][kPanel] = {};
  for (int i = 0; i < kGroup; ++i) {
#pragma GCC unroll 1
    for (int c = 0; c < kPanel; ++c) {
      const float value = values[i * kPanel + c], size = std::abs(value) * inverse[c];
      uint32_t index = 8 * (value < 0);
      for (int j = 1; j < 8; ++j) index += size > midpoint(j);
      lines[i / 8][c] |= index << (i % 4 * 8 + i / 4 % 2 * 4);
    }
  }
  std::byte* block = panel + first / kBlock * block_bytes(Precision::kInt4);
  const int half = first / kGroup % 2;
  std::memcpy(block + (1 + 4 * half) * kLine, lines, sizeof lines);
  for (int c = 0; c < kPanel; ++c)
    reinterpret_cast<uint16_t*>(block)[2 * c + half] = to_bfloat16(scales[c]);
}

// Tries a few ranges for each column of a group, and writes the levels of the one that fits best.
void round_group(const float* values, int first, std::byte* panel) {
  const Lanes largest = largest_sizes(values, kGroup), energy = squared_norms(values, kGroup);
  Lanes best_fit = {}, best_inverse = {}, scales = {};
  for (const float reach : {0.92f, 1.f, 1.09f, 1.2f, 1.33f}) {
    Lanes inverse, products = {}, squares = {};
    for (int c = 0; c < kPanel; ++c) inverse[c] = 63 / std::max(largest[c] * reach, kTiny);
    for (int i = 0; i < kGroup; ++i) {
#pragma GCC unroll 1
      for (int c = 0; c < kPanel; ++c) {
        const float size = std::abs(values[i * kPanel + c]) * inverse[c];
        const float level = nearest_level(size);
        products[c] += level * size;
        squares[c] += level * level;
      }
    }
    for (int c = 0; c < kPanel; ++c) {
      const float fit = products[c] * products[c] / squares[c] * reach * reach;  // energy kept
      if (fit <= best_fit[c]) continue;
      best_fit[c] = fit;
      best_inverse[c] = inverse[c];
      // This scale makes the error orthogonal to the weights. Least squares would shrink them.
      scales[c] = energy[c] * inverse[c] / products[c];
    }
  }
  write_group(values, best_inverse, scales, first, panel);
}

// Adds shares[j] * errors[j] to one input's 16 weights, for j below `count`.
inline void add_errors(const float* shares, const float* errors, int count, float* weights) {
  Lanes sums;
  std::copy_n(weights, kPanel, sums.begin());
  for (int j = 0; j < count; ++j) {
#pragma GCC unroll 1
    for (int c = 0; c < kPanel; ++c) sums[c] += shares[j] * errors[j * kPanel + c];
  }
  std::copy(sums.begin(), sums.end(), weights);
}

// One way to round a group with error feedback.
struct Attempt {
  // `targets` are the group's weights plus their shares of the earlier groups' errors.
  Attempt(const float* weights, const float* targets, const Lanes& scales, int first,
          const ErrorFeedback& feedback) {
    Lanes inverse;
    for (int c = 0; c < kPanel; ++c) inverse[c] = 1 / scales[c];
    for (int i = 0; i < kGroup; ++i) {
      Lanes target;
      std::copy_n(targets + i * kPanel, kPanel, target.begin());
      const float* shares = feedback.shares(first + i) + first - feedback.first_source(first);
      add_errors(shares, errors, i, target.data());
      const float importance = feedback.importance(first + i);
#pragma GCC unroll 1
      for (int c = 0; c < kPanel; ++c) {
        const float level =
            std::copysign(nearest_level(std::abs(target[c]) * inverse[c]), target[c]);
        const float rounded = level * scales[c], miss = target[c] - rounded;
        levels[i * kPanel + c] = level;
        errors[i * kPanel + c] = weights[i * kPanel + c] - rounded;
        loss[c] += importance * miss * miss;
      }
    }
  }

  float levels[kGroup * kPanel], errors[kGroup * kPanel];
  Lanes loss = {};
};

// Tries many ranges for each column of a group, and writes the one that harms the outputs least.
// `values` holds the errors of the earlier groups, and gets this group's.
void round_group(float* values, int first, const ErrorFeedback& feedback, std::byte* panel) {
  constexpr int kRanges = 16;
  float* const weights = values + first * kPanel;
  const int source = feedback.first_source(first);
  float targets[kGroup * kPanel];
  std::copy_n(weights, kGroup * kPanel, targets);
  for (int i = 0; i < kGroup; ++i) {
    add_errors(feedback.shares(first + i), values + source * kPanel, first - source,
               targets + i * kPanel);
  }
  const Lanes largest = largest_sizes(targets, kGroup);
  Lanes best_scales = {}, least_loss = {};
  for (int range = 0; range < kRanges; ++range) {
    const float reach = 0.85f + 0.6f * float(range) / float(kRanges);
    Lanes scales;
    for (int c = 0; c < kPanel; ++c)
      scales[c] = from_bfloat16(to_bfloat16(std::max(largest[c] * reach / 63, kTiny)));
    const Attempt attempt(weights, targets, scales, first, feedback);
    for (int c = 0; c < kPanel; ++c) {
      if (range > 0 && !(attempt.loss[c] < least_loss[c])) continue;
      least_loss[c] = attempt.loss[c];
      best_scales[c] = scales[c];
    }
  }
  const Attempt best(weights, targets, best_scales, first, feedback);
  std::copy_n(best.errors, kGroup * kPanel, weights);
  Lanes ones;
  ones.fill(1);
  write_group(best.levels, ones, best_scales, first, panel);
}

}  // namespace

void write_int4(const float* values, int depth, std::byte* panel) {
  for (int i = 0; i < depth; i += kGroup) round_group(values + i * kPanel, i, panel);
}

void write_int4(float* values, int depth, const ErrorFeedback& feedback, std::byte* panel) {
  for (int i = 0; i < depth; i += kGroup) round_group(values, i, feedback, panel);
}

}  // namespace fg::cpu
