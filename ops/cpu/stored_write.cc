// Narrows weights to the stored layout. Loops run over a panel's 16 columns side by side.

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <optional>
#include <vector>

#include "cpu/hadamard.h"
#include "cpu/half.h"
#include "cpu/int4_rounding.h"
#include "cpu/lanes.h"
#include "cpu/stored.h"
#include "cpu/thread_pool.h"

namespace fg::cpu {
namespace {

// Statistics only steer the rounding, so a sample of the panels is enough.
constexpr int kSampledPanels = 64;

float median(std::vector<float> values) {
  std::nth_element(values.begin(), values.begin() + values.size() / 2, values.end());
  return values[values.size() / 2];
}

// Adding and taking away 1.5 * 2^23 rounds to an integer.
float nearest(float value) { return value + 12582912.f - 12582912.f; }

// It has no early exit, so that it vectorises. A full pass is cheap while the panel is in cache.
bool all_finite(const float* values, int count) {
  int others = 0;
  for (int i = 0; i < count; ++i) others |= !(std::abs(values[i]) <= FLT_MAX);
  return !others;
}

void raise(float& norm, const Lanes& squares) {
  norm = std::max(norm, std::sqrt(*std::max_element(squares.begin(), squares.end())));
}

void write_int8(float* values, int depth, std::byte* panel, float* scales, RoundingBounds& bounds) {
  Lanes inverse = largest_sizes(values, depth), errors = {};
  for (int c = 0; c < kPanel; ++c) {
    scales[c] = std::max(inverse[c] / 127, kTiny);
    inverse[c] = 1 / scales[c];
  }
  for (int i = 0; i < depth; ++i) {
    for (int c = 0; c < kPanel; ++c) {
      const float exact = values[i * kPanel + c] * inverse[c], rounded = nearest(exact);
      errors[c] += (exact - rounded) * (exact - rounded);
      values[i * kPanel + c] = rounded;
    }
  }
  raise(bounds.error, errors);
  raise(bounds.rounded, squared_norms(values, depth));
  for (int i = 0; i < depth; i += 4) {
    uint32_t line[kPanel] = {};
    for (int j = 0; j < 4; ++j) {
      for (int c = 0; c < kPanel; ++c)
        line[c] |= (int(values[(i + j) * kPanel + c]) & 0xFFu) << 8 * j;
    }
    std::memcpy(panel + i * kPanel, line, kLine);
  }
}

class Encoder {
 public:
  Encoder(const MatrixLayout& layout, const PanelReader& read, const InputStatistics& inputs,
          std::byte* stored, int threads)
      : layout_(layout),
        read_(read),
        stored_(stored),
        mean_(layout.depth),
        factors_(layout.depth, 1) {
    if (!layout.centred && !is_integer(layout.precision)) return;
    std::vector<float> loudness(layout.depth, 1);
    const float* gain = inputs.gain;
    for (int i = 0; gain && layout.centred && i < layout.inputs; ++i) {
      if (std::isfinite(gain[i])) loudness[i] = std::abs(gain[i]);
    }
    std::fill(loudness.begin() + layout.inputs, loudness.end(), 0.f);
    const std::vector<float> spread = measure();
    if (is_integer(layout.precision)) balance(spread, loudness);
    if (layout.centred) choose_exact_inputs(loudness);
    if (inputs.moments && layout.precision == Precision::kInt4) {
      feedback_.emplace(inputs.moments, floats(layout.input_scales), layout.inputs, layout.depth,
                        threads);
    }
  }

  // `values` is scratch space for one panel.
  void write_panel(int index, float* values, Encoded& result) const {
    const int depth = layout_.depth;
    std::byte* panel = stored_ + index * layout_.panel_bytes;
    if (layout_.precision == Precision::kFloat32) {
      read_(index, reinterpret_cast<float*>(panel));
      result.in_range &= all_finite(reinterpret_cast<float*>(panel), depth * kPanel);
      return;
    }
    read_(index, values);
    const Lanes squares = squared_norms(values, depth);
    result.in_range &= std::isfinite(std::accumulate(squares.begin(), squares.end(), 0.f));
    if (!result.in_range) return;
    raise(result.bounds.column, squares);
    if (layout_.centred) centre(index, values);
    for (int i = 0; i < depth; ++i) {
      for (int c = 0; c < kPanel; ++c) values[i * kPanel + c] *= factors_[i];
    }
    if (is_integer(layout_.precision)) hadamard<kPanel>(values, depth);

    auto* halves = reinterpret_cast<uint16_t*>(panel);
    if (layout_.precision == Precision::kFloat16) {
      for (const float size : largest_sizes(values, depth))
        result.in_range &= size <= kLargestFloat16;
      for (int i = 0; i < depth * kPanel; ++i) halves[i] = to_float16(values[i]);
    } else if (layout_.precision == Precision::kBfloat16) {
      for (int i = 0; i < depth * kPanel; i += 2 * kPanel) {
        for (int c = 0; c < kPanel; ++c) {
          halves[i + 2 * c] = to_bfloat16(values[i + c]);
          halves[i + 2 * c + 1] = to_bfloat16(values[i + kPanel + c]);
        }
      }
    } else if (layout_.precision == Precision::kInt8) {
      write_int8(values, depth, panel, floats(layout_.column_scales) + index * kPanel,
                 result.bounds);
    } else if (feedback_) {
      write_int4(values, depth, *feedback_, panel);
    } else {
      write_int4(values, depth, panel);
    }
  }

 private:
  float* floats(int64_t offset) const { return reinterpret_cast<float*>(stored_ + offset); }

  // Sets mean_ if the matrix is centred; returns each input's root mean square about it.
  std::vector<float> measure() {
    const int panels = int(divide_up(layout_.outputs, kPanel)),
              sampled = std::min(panels, kSampledPanels);
    const size_t size = size_t(layout_.depth) * kPanel;
    std::vector<float> values(size), sums(size), squares(size), spread(layout_.depth);
    double count = 0;
    for (int s = 0; s < sampled; ++s) {
      const int panel = int(int64_t(s) * panels / sampled);
      read_(panel, values.data());
      count += std::min(kPanel, layout_.outputs - panel * kPanel);
      for (size_t i = 0; i < size; ++i) sums[i] += values[i], squares[i] += values[i] * values[i];
    }
    for (int i = 0; i < layout_.depth; ++i) {
      const auto average = [&](const std::vector<float>& lanes) {
        return std::accumulate(&lanes[i * kPanel], &lanes[i * kPanel] + kPanel, 0.0) / count;
      };
      if (!std::isfinite(average(squares))) continue;  // write_panel reports it
      if (layout_.centred) mean_[i] = float(average(sums));
      spread[i] = float(std::sqrt(std::max(average(squares) - double(mean_[i]) * mean_[i], 0.0)));
    }
    return spread;
  }

  // Rounding errors grow with |x * s| * |w / s|, which is least at s = sqrt(|w| / |x|).
  void balance(const std::vector<float>& spread, const std::vector<float>& loudness) {
    const auto typical = [&](const std::vector<float>& sizes) {
      return std::max(median({sizes.begin(), sizes.begin() + layout_.inputs}), kTiny);
    };
    const float usual_spread = typical(spread), usual_loudness = typical(loudness);
    for (int i = 0; i < layout_.depth; ++i) {
      const float scale = std::sqrt(std::clamp(spread[i] / usual_spread, 0.05f, 20.f) /
                                    std::clamp(loudness[i] / usual_loudness, 0.1f, 20.f));
      floats(layout_.input_scales)[i] = scale;
      factors_[i] = 1 / (scale * kBlock);
    }
  }

  void choose_exact_inputs(const std::vector<float>& loudness) {
    exact_.resize(layout_.depth);
    std::iota(exact_.begin(), exact_.end(), 0);
    std::stable_sort(exact_.begin(), exact_.end(),
                     [&](uint32_t a, uint32_t b) { return loudness[a] > loudness[b]; });
    exact_.resize(kExactInputs);
    for (const uint32_t input : exact_) factors_[input] = 0;
    std::fill_n(stored_ + layout_.exact_inputs, kLine, std::byte());
    std::memcpy(stored_ + layout_.exact_inputs, exact_.data(), kExactInputs * sizeof(uint32_t));
    std::copy(mean_.begin(), mean_.end(), floats(layout_.mean));
  }

  void centre(int panel, float* values) const {
    for (int i = 0; i < layout_.depth; ++i) {
      for (int c = 0; c < kPanel; ++c) values[i * kPanel + c] -= mean_[i];
    }
    float* exact = floats(layout_.exact_weights) + int64_t(panel) * kExactInputs * kPanel;
    for (const uint32_t input : exact_) exact = std::copy_n(values + input * kPanel, kPanel, exact);
  }

  const MatrixLayout& layout_;
  const PanelReader& read_;
  std::byte* stored_;
  std::vector<float> mean_, factors_;  // per input: what is subtracted, then multiplied
  std::vector<uint32_t> exact_;
  std::optional<ErrorFeedback> feedback_;
};

}  // namespace

Encoded encode(const MatrixLayout& layout, const PanelReader& read, const InputStatistics& inputs,
               std::byte* stored, int threads) {
  const Encoder encoder(layout, read, inputs, stored, threads);
  std::vector<Encoded> results(threads);
  std::vector<std::vector<float>> room(threads, std::vector<float>(size_t(layout.depth) * kPanel));
  parallel_for(threads, round_up(layout.outputs, kColumnGroup) / kPanel,
               [&](int64_t panel, int thread) {
                 encoder.write_panel(int(panel), room[thread].data(), results[thread]);
               });
  Encoded all;
  for (const auto& [in_range, bounds] : results) {
    all.in_range &= in_range;
    all.bounds = {std::max(all.bounds.column, bounds.column),
                  std::max(all.bounds.rounded, bounds.rounded),
                  std::max(all.bounds.error, bounds.error)};
  }
  return all;
}

}  // namespace fg::cpu
