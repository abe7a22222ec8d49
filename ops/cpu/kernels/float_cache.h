// Attention over a cache of 32-bit or 16-bit floats. The arithmetic is float32.
//
// In a page, a head's keys are stored as [channel][position], so that a score is one chain of
// multiply-adds over the channels. Its values follow as [position][channel], so that an output is
// one chain over the positions. Queries that read the same pages run their chains side by side.
#pragma once

#include "cpu/kernels/cached_keys.h"
#include "cpu/kernels/rowwise.h"

namespace fg::cpu::FG_ISA {

struct Float32Lanes {
  using Value = float;
  static constexpr bool kScaled = false;
  static FG_INLINE Vec read(const Value* from) { return load(from); }
  static FG_INLINE void write(Value* to, Vec x) { store(to, x); }
};

// A key or a value that would overflow is scaled down.
struct Float16Lanes {
  using Value = uint16_t;
  static constexpr bool kScaled = true;
  static FG_INLINE Vec read(const Value* from) {
    return load_float16(reinterpret_cast<const std::byte*>(from));
  }
  static FG_INLINE void write(Value* to, Vec x) { store_float16(to, x); }
};

struct Bfloat16Lanes {
  using Value = uint16_t;
  static constexpr bool kScaled = false;
  static FG_INLINE Vec read(const Value* from) { return load_bfloat16(from); }
  static FG_INLINE void write(Value* to, Vec x) {
    float lanes[kPanel];
    uint32_t bits[kPanel];
    store(lanes, x);
    __builtin_memcpy(bits, lanes, sizeof bits);
    for (int i = 0; i < kPanel; ++i) to[i] = Value((bits[i] + 0x7FFF + (bits[i] >> 16 & 1)) >> 16);
  }
};

template <class Lanes>
struct FloatCache {
  using Value = typename Lanes::Value;
  static constexpr int kTile = kAccumulators < 6 ? kAccumulators : 6;

  // `key` and `value` are padded with zeros, and may be overwritten.
  static FG_INLINE void store_head(float* key, float* value, const HeadLayout& head,
                                   Device<float> page, int lane) {
    if (Lanes::kScaled) {
      float* scale = floats_of(page, head.scales) + lane;
      scale[0] = scale_down(key, head.padded);
      scale[kPageTokens] = scale_down(value, head.padded);
    }
    Value* keys = reinterpret_cast<Value*>(bytes_of(page, head.keys)) + lane;
    Value* values = reinterpret_cast<Value*>(bytes_of(page, head.values)) + lane * head.padded;
    for (int c = 0; c < head.padded; c += kPanel) {
      Value channels[kPanel];
      Lanes::write(channels, load(key + c));
      for (int i = 0; i < kPanel; ++i) keys[(c + i) * kPageTokens] = channels[i];
      Lanes::write(values + c, load(value + c));
    }
  }

  static FG_INLINE void prepare(AttentionQuery&, const HeadLayout&, std::byte*) {}
  static FG_INLINE void finish(float*, const HeadLayout&) {}

  template <int Height>
  static void score(const AttentionQuery* queries, const Keys& keys, Scores* scores) {
    constexpr int kWidth = tile_width(Height);
    const HeadLayout& head = keys.head;
    const int64_t to_values = head.values - head.keys, size = head.size;
    const float* channels[Height];
    FG_UNROLL for (int q = 0; q < Height; ++q) {
      channels[q] = static_cast<const float*>(queries[q].channels);
    }
    const PageSpan* last = keys.span_of(keys.end - 1);
    for (const PageSpan* span = keys.span_of(keys.begin); span <= last; span += kWidth) {
      const int left = int(last - span);
      const Value* pages[kWidth];
      uintptr_t next_pages[kWidth];
      Vec sums[Height][kWidth];
      FG_UNROLL for (int p = 0; p < kWidth; ++p) {
        pages[p] = reinterpret_cast<const Value*>(bytes_of(span[smaller(p, left)].page, head.keys));
        next_pages[p] =
            reinterpret_cast<uintptr_t>(bytes_of(keys.page_after(span, p + kWidth), head.keys));
        FG_UNROLL for (int q = 0; q < Height; ++q) sums[q][p] = splat(0);
      }
      for (int64_t c = 0; c < size; ++c) {
        Vec channel[kWidth];
        FG_UNROLL for (int p = 0; p < kWidth; ++p) {
          channel[p] = Lanes::read(pages[p] + c * kPageTokens);
          // Pages are not contiguous, so the hardware prefetcher would start on each too late.
          prefetch(reinterpret_cast<uintptr_t>(pages[p] + c * kPageTokens) + to_values);
          prefetch(next_pages[p] + c * kPageTokens * sizeof(Value));
        }
        FG_UNROLL for (int q = 0; q < Height; ++q) {
          const Vec x = splat(channels[q][c]);
          FG_UNROLL for (int p = 0; p < kWidth; ++p) sums[q][p] = fma(x, channel[p], sums[q][p]);
        }
      }
      FG_UNROLL for (int p = 0; p < kWidth; ++p) {
        if (p > left) break;
        const Vec scales = Lanes::kScaled ? load(floats_of(span[p].page, head.scales)) : Vec();
        FG_UNROLL for (int q = 0; q < Height; ++q) {
          keys.store_lanes(span[p], Lanes::kScaled ? sums[q][p] * scales : sums[q][p], scores[q]);
        }
      }
    }
  }

  // Turns the scores into weights, and adds the weighted values to `sums`.
  template <int Height>
  static FG_INLINE void mix(const Tile<Height>& tile, Scores* scores, SoftmaxSum* sums) {
    alignas(kLine) Scores value_scales;
    for (int q = 0; q < Height; ++q) {
      const int size = int(round_up(tile.ends[q] - tile.begin, kPanel));
      sums[q].total() = sum_exp(scores[q], size, sums[q].peak(), sums[q].scale(), scores[q]);
      if (!Lanes::kScaled) continue;
      tile.read_value_scales(q, value_scales);
      for (int i = 0; i < size; i += kPanel) {
        store(scores[q] + i, load(scores[q] + i) * load(value_scales + i));
      }
    }
    const int together = larger(tile.from, smaller(tile.shared, tile.ends[tile.shortest]));
    mix_values<Height>(scores, tile.keys(tile.shortest, tile.from, together), sums);
    for (int q = 0; q < Height; ++q) {
      mix_values<1>(scores + q, tile.keys(q, together, tile.ends[q]), sums + q);
    }
  }

 private:
  // Returns the scale that restores the values.
  static FG_INLINE float scale_down(float* values, int size) {
    const float scale = largest_magnitude(values, size) / 32768;
    if (scale <= 1) return 1;
    for (int i = 0; i < size; i += kPanel) store(values + i, load(values + i) / splat(scale));
    return scale;
  }

  // Continues channels [channel, +Width * 16) of each query's weighted sum.
  template <int Height, int Width>
  static void mix_channels(const Scores* weights, const Keys& keys, int channel, SoftmaxSum* to) {
    Vec sums[Height][Width];
    FG_UNROLL for (int q = 0; q < Height; ++q) {
      FG_UNROLL for (int p = 0; p < Width; ++p) {
        sums[q][p] = load(to[q].channels() + channel + p * kPanel);
      }
    }
    const int64_t padded = keys.head.padded;
    const int origin = keys.begin / kSegmentKeys * kSegmentKeys;
    int64_t at = keys.begin - origin;
    for (const PageSpan* span = keys.span_of(keys.begin); origin + at < keys.end; ++span) {
      const Value* value = reinterpret_cast<const Value*>(bytes_of(span->page, keys.head.values)) +
                           at % kPageTokens * padded + channel;
      for (const int end = smaller(span->end, keys.end) - origin; at < end; ++at, value += padded) {
        Vec parts[Width];
        FG_UNROLL for (int p = 0; p < Width; ++p) parts[p] = Lanes::read(value + p * kPanel);
        FG_UNROLL for (int q = 0; q < Height; ++q) {
          const Vec weight = splat(weights[q][at]);
          FG_UNROLL for (int p = 0; p < Width; ++p) sums[q][p] = fma(weight, parts[p], sums[q][p]);
        }
      }
    }
    FG_UNROLL for (int q = 0; q < Height; ++q) {
      FG_UNROLL for (int p = 0; p < Width; ++p) {
        store(to[q].channels() + channel + p * kPanel, sums[q][p]);
      }
    }
  }

  template <int Height>
  static FG_INLINE void mix_values(const Scores* weights, const Keys& keys, SoftmaxSum* sums) {
    constexpr int kWidth = tile_width(Height);
    if (keys.empty()) return;
    int channel = 0;
    for (; channel + kWidth * kPanel <= keys.head.padded; channel += kWidth * kPanel) {
      mix_channels<Height, kWidth>(weights, keys, channel, sums);
    }
    for (; channel < keys.head.padded; channel += kPanel) {
      mix_channels<Height, 1>(weights, keys, channel, sums);
    }
  }
};

}  // namespace fg::cpu::FG_ISA
