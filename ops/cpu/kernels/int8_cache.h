// Attention over an int8 cache, with integer dot products.
//
// Keys, values and queries are multiplied by a Hadamard matrix, which spreads their large channels
// over all, and are then rounded with a scale per head and token. In a page, a head's keys are
// [channel / 4][position][4] and its values [position / 4][channel][4], so that each line is one
// operand of a dot product. A query's weights are rounded to 7 bits, with a scale per block of
// keys.
#pragma once

#include "cpu/kernels/cached_keys.h"
#include "cpu/kernels/integer_formats.h"

namespace fg::cpu::FG_ISA {

struct Int8Cache {
  using KeyBytes = CoarseInt8Weights;  // keys are to a query what weights are to a row
  static constexpr int kTile =
      kIntegerAccumulators >= 24 ? 6 : (kIntegerAccumulators >= 4 ? 4 : kIntegerAccumulators);

  // `key` and `value` are padded with zeros, and are overwritten.
  static FG_INLINE void store_head(float* key, float* value, const HeadLayout& head,
                                   Device<float> page, int lane) {
    std::byte bytes[kMaxHeadSize];
    float* scale = floats_of(page, head.scales) + lane;
    const int padded = head.padded;
    scale[0] = round_head(key, padded, bytes);
    std::byte* to = bytes_of(page, head.keys) + 4 * lane;
    for (int c = 0; c < padded; c += 4) __builtin_memcpy(to + c * kPageTokens, bytes + c, 4);
    scale[kPageTokens] = round_head(value, padded, bytes);
    to = bytes_of(page, head.values) + lane / 4 * 4 * padded + lane % 4;
    _Pragma("GCC unroll 16") for (int c = 0; c < padded; ++c) to[4 * c] = bytes[c];
  }

  // Rounds the query into `bytes`, which has room for a padded head.
  static FG_INLINE void prepare(AttentionQuery& query, const HeadLayout& head, std::byte* bytes) {
    alignas(kLine) float channels[kMaxHeadSize];
    pad_head(static_cast<const float*>(query.channels), head, channels);
    query.scale *= round_head<KeyBytes::kLimitsPairs>(channels, head.padded, bytes);
    query.channels = bytes;
    int32_t sum = 0;
    for (int c = 0; KeyBytes::kOffset && c < head.padded; ++c) sum += int8_t(bytes[c]);
    query.start = -KeyBytes::kOffset * sum;
  }

  static FG_INLINE void finish(float* channels, const HeadLayout& head) {
    rotate_head(channels, head.padded);
  }

  template <int Height>
  static void score(const AttentionQuery* queries, const Keys& keys, Scores* scores) {
    constexpr int kWidth = tile_width(Height, kIntegerAccumulators);
    const HeadLayout& head = keys.head;
    const int64_t to_values = head.values - head.keys, padded = head.padded;
    const std::byte* channels[Height];
    FG_UNROLL for (int q = 0; q < Height; ++q) {
      channels[q] = static_cast<const std::byte*>(queries[q].channels);
    }
    const PageSpan* last = keys.span_of(keys.end - 1);
    for (const PageSpan* span = keys.span_of(keys.begin); span <= last; span += kWidth) {
      const int left = int(last - span);
      const std::byte* pages[kWidth];
      uintptr_t next_pages[kWidth];
      Ints sums[Height][kWidth];
      FG_UNROLL for (int p = 0; p < kWidth; ++p) {
        pages[p] = bytes_of(span[smaller(p, left)].page, head.keys);
        // Reading a page's keys takes too short a time to hide the wait for the very next page.
        next_pages[p] = reinterpret_cast<uintptr_t>(
            bytes_of(keys.page_after(span, p + kPagesAhead), head.keys));
        prefetch(next_pages[p] + 2 * to_values);
        prefetch(next_pages[p] + 2 * to_values + kLine);
        FG_UNROLL for (int q = 0; q < Height; ++q) sums[q][p] = splat_ints(queries[q].start);
      }
      _Pragma("GCC unroll 1") for (int64_t c = 0; c < padded; c += 4) {
        decltype(KeyBytes::read(nullptr, 0)) lines[kWidth];
        FG_UNROLL for (int p = 0; p < kWidth; ++p) {
          lines[p] = KeyBytes::read(pages[p] + c * kPageTokens, 0);
          prefetch(reinterpret_cast<uintptr_t>(pages[p] + c * kPageTokens) + to_values);
          prefetch(next_pages[p] + c * kPageTokens);
        }
        FG_UNROLL for (int q = 0; q < Height; ++q) {
          const Ints x = splat_ints(four_bytes(channels[q] + c));
          FG_UNROLL for (int p = 0; p < kWidth; ++p) sums[q][p] = dot(lines[p], x, sums[q][p]);
        }
      }
      FG_UNROLL for (int p = 0; p < kWidth; ++p) {
        if (p > left) break;
        const Vec scales = load(floats_of(span[p].page, head.scales));
        FG_UNROLL for (int q = 0; q < Height; ++q) {
          keys.store_lanes(span[p], to_floats(sums[q][p]) * scales, scores[q]);
        }
      }
    }
  }

  // Turns the scores into weights, and adds the weighted values to `sums`.
  template <int Height>
  static FG_INLINE void mix(const Tile<Height>& tile, Scores* scores, SoftmaxSum* sums) {
    alignas(kLine) Scores value_scales;
    Weights weights[Height];
    const int longest = tile.ends[tile.longest];
    for (int q = 0; q < Height; ++q) {
      tile.read_value_scales(q, value_scales);
      sums[q].total() = weigh(scores[q], value_scales, tile.ends[q] - tile.begin,
                              longest - tile.begin, sums[q], weights[q]);
    }
    // A query's weights past its last key are zero, so the tile can go as far as its longest.
    const int together = tile.shared == longest ? longest : tile.shared / kBlockKeys * kBlockKeys;
    mix_values<Height>(weights, tile.keys(tile.longest, tile.from, together), sums);
    for (int q = 0; q < Height; ++q) {
      mix_values<1>(weights + q, tile.keys(q, together, tile.ends[q]), sums + q);
    }
  }

 private:
  static constexpr int kBlockKeys = kKeyBlock, kPagesAhead = 4;

  // One query's weights over a segment, times the scales of the values.
  struct Weights {
    alignas(kLine) std::byte bytes[kSegmentKeys];
    float scales[kSegmentKeys / kBlockKeys];
  };

  // Adding this leaves a small number's nearest integer in the low bits of the sum.
  static FG_INLINE Vec shifter() { return splat(12582912.f); }

  // The rotation is orthogonal, and its own inverse. It takes 64 channels at a time, and then 16.
  static FG_INLINE void rotate_head(float* channels, int padded) {
    int c = 0;
    for (; c + kBlock <= padded; c += kBlock) {
      Vec x[kBlockVecs];
      FG_UNROLL for (int v = 0; v < kBlockVecs; ++v) x[v] = load(channels + c + v * kPanel);
      rotate_block(x);
      FG_UNROLL for (int v = 0; v < kBlockVecs; ++v) {
        store(channels + c + v * kPanel, x[v] * splat(0.125f));
      }
    }
    for (; c < padded; c += kPanel) {
      store(channels + c, rotate_lanes(load(channels + c)) * splat(0.25f));
    }
  }

  // Rotates a head and rounds it to bytes. Returns their scale.
  template <bool kLimitsPairs = false>
  static float round_head(float* channels, int padded, std::byte* bytes) {
    rotate_head(channels, padded);
    Vec sizes = splat(largest_magnitude(channels, padded));
    for (int c = 0; kLimitsPairs && c < padded; c += kPanel) {
      sizes = max(limited_sizes<true>(load(channels + c)), sizes);  // a NaN in `sizes` stays
    }
    const float scale = max_lanes(sizes) / 127;
    for (int c = 0; c < padded; c += kPanel) {
      store_low_bytes(bytes + c, fma(load(channels + c), splat(1 / scale), shifter()));
    }
    return scale;
  }

  // 2^x within one part in 10,000, for x up to 0. The floor keeps clear of slow denormal numbers.
  static FG_INLINE Vec rough_exp2(Vec x) {
    x = max(splat(-60.f), x);
    const Vec bias = shifter() + splat(127.f), shifted = x + bias, r = x - (shifted - bias);
    const Vec series = fma(fma(splat(0.0550089f), r, splat(0.2422110f)), r, splat(0.6932829f));
    return fma(series, r, splat(1.f)) * shift_bits_left<23>(shifted);
  }

  // Rounds the weights of `count` keys, and zeroes the rest up to `room`. Returns their total.
  static float weigh(const float* scores, const float* value_scales, int count, int room,
                     const SoftmaxSum& sum, Weights& weights) {
    constexpr int kVecs = kBlockKeys / kPanel;
    const Vec peak = splat(sum.peak()), scale = splat(sum.scale() * 1.44269504f);
    Vec total = splat(0);
    for (int first = 0; first < room; first += kBlockKeys) {
      Vec terms[kVecs], largest = splat(1e-30f);
      FG_UNROLL for (int v = 0; v < kVecs; ++v) {
        const int i = first + v * kPanel;
        terms[v] = splat(0);
        if (i >= count) continue;
        const Vec weight = rough_exp2((load(scores + i) - peak) * scale);
        total = total + weight;
        terms[v] = weight * load_some(value_scales + i, count - i);
        largest = max(largest, terms[v]);
      }
      const float unit = weights.scales[first / kBlockKeys] = max_lanes(largest) * (1.f / 127);
      FG_UNROLL for (int v = 0; v < kVecs; ++v) {
        store_low_bytes(weights.bytes + first + v * kPanel,
                        fma(terms[v], splat(1 / unit), shifter()));
      }
    }
    return sum_lanes(total);
  }

  // Continues channels [channel, +Width * 16) of each query's sum. The keys start at a block.
  template <int Height, int Width>
  static void mix_channels(const Weights* weights, const Keys& keys, int channel, SoftmaxSum* to) {
    const int64_t group_bytes = 4 * keys.head.padded;
    const int origin = keys.begin / kSegmentKeys * kSegmentKeys;
    const PageSpan* span = keys.span_of(keys.begin);
    for (int first = keys.begin; first < keys.end; first += kBlockKeys) {
      Ints sums[Height][Width];
      FG_UNROLL for (int q = 0; q < Height; ++q) {
        FG_UNROLL for (int p = 0; p < Width; ++p) sums[q][p] = splat_ints(0);
      }
      // Adds four positions, from `at` in the segment on. `mask` has the bytes of those that count.
      const auto add = [&](const std::byte* page, int64_t at, int32_t mask) FG_INLINE_LAMBDA {
        const std::byte* line = page + (at & (kPageTokens - 1)) / 4 * group_bytes;
        decltype(load_signed(line)) lines[Width];
        FG_UNROLL for (int p = 0; p < Width; ++p) lines[p] = load_signed(line + p * kLine);
        FG_UNROLL for (int q = 0; q < Height; ++q) {
          const Ints x = splat_ints(four_bytes(weights[q].bytes + at) & mask);
          FG_UNROLL for (int p = 0; p < Width; ++p) {
            sums[q][p] = dot_positive(lines[p], x, sums[q][p]);
          }
        }
      };
      const int block_end = smaller(first + kBlockKeys, keys.end);
      for (int position = first; position < block_end; position = span++->end) {
        const std::byte* page = bytes_of(span->page, keys.head.values) + 4 * channel;
        const int begin = position - origin, end = smaller(span->end, keys.end) - origin;
        if (begin % 4 == 0 && (end % 4 == 0 || span->end >= keys.end)) {
          _Pragma("GCC unroll 1") for (int64_t at = begin; at < end; at += 4) add(page, at, -1);
          continue;
        }
        _Pragma("GCC unroll 1") for (int at = begin / 4 * 4; at < end; at += 4) {
          const uint32_t from_begin = ~0u << 8 * larger(begin - at, 0);
          add(page, at, int32_t(from_begin & ~0u >> 8 * larger(at + 4 - end, 0)));
        }
      }
      FG_UNROLL for (int q = 0; q < Height; ++q) {
        const Vec scale = splat(weights[q].scales[(first - origin) / kBlockKeys]);
        FG_UNROLL for (int p = 0; p < Width; ++p) {
          float* sum = to[q].channels() + channel + p * kPanel;
          store(sum, fma(to_floats(sums[q][p]), scale, load(sum)));
        }
      }
    }
  }

  template <int Height>
  static FG_INLINE void mix_values(const Weights* weights, const Keys& keys, SoftmaxSum* sums) {
    constexpr int kWidth = tile_width(Height, kIntegerAccumulators);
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
